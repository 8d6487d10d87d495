"""The device, the dtype and the allocator. Every call of a private torch API is in this file."""

import ctypes
import platform

import torch
from torch import Tensor

from vdpcr.config import Precision

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # From glibc's malloc.h.
_PREPACK_BATCH_SIZE_HINT = 1024


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resolve_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware supports it: emulated, it is slower than float32."""
    if precision == "auto":
        has_native_bfloat16 = (
            torch.cuda.is_bf16_supported(including_emulation=False)
            if device.type == "cuda"
            else torch.cpu._is_avx512_bf16_supported()
        )
        precision = "bfloat16" if has_native_bfloat16 else "float32"
    return getattr(torch, precision)


def configure_malloc(device: torch.device, training: bool = False) -> None:
    """On a CPU, make glibc reuse large freed blocks, for the rest of the process.

    By default it unmaps each large tensor, and the next one causes page faults. With `training`,
    blocks over 32 MiB are still unmapped: training fragments the heap, which would otherwise grow
    whenever no free block fits the token embedding's gradient.
    """
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_MMAP_MAX, 2**16 if training else 0)


def prepack_weight(weight: Tensor) -> Tensor:
    """With AVX-512, a linear layer's weight in oneDNN's blocked layout; otherwise `weight`."""
    if weight.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return torch.ops.mkldnn._reorder_linear_weight(weight, _PREPACK_BATCH_SIZE_HINT)
    return weight


def apply_prepacked_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool
) -> Tensor:
    """A linear layer whose weight is in oneDNN's layout, fused with GELU if `gelu`."""
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], approximation)


def run_flash_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    cu_seqlens: tuple[Tensor, Tensor],
    max_seqlens: tuple[int, int],
    dropout_rate: float,
    scale: float,
) -> Tensor:
    """Variable-length attention on [tokens, heads, head_size]. Each pair is (queries, keys).

    This is the kernel of `scaled_dot_product_attention`, whose public variable-length wrappers
    lack dropout or cost more than the kernel does.
    """
    return torch.ops.aten._flash_attention_forward(
        queries, keys, values, *cu_seqlens, *max_seqlens, dropout_rate, False, False, scale=scale
    )[0]
