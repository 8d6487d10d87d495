"""The time, peak memory and floating-point operations of a call."""

import ctypes
import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.memory import read_memory_gb
from vdpcr.models.backbones.vlm import Vlm
from vdpcr.models.heads import MlmHead
from vdpcr.models.layers import Linear, PrepackedLinear


class Measurement(NamedTuple):
    seconds: float
    peak_gb: float
    """Of the GPU or, on a CPU, of the whole process."""


def get_synchronized_time(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def release_memory() -> None:
    """Return freed memory to the system, so that it does not count in the next task's peak."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def measure_call(function: Callable[[], object], device: torch.device) -> Measurement:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    start = get_synchronized_time(device)
    function()
    seconds = get_synchronized_time(device) - start
    if device.type == "cuda":
        return Measurement(seconds, torch.cuda.max_memory_allocated() / 1e9)
    return Measurement(seconds, read_memory_gb("self/status", "VmHWM"))


@contextmanager
def count_flops(model: nn.Module) -> Iterator[list[int]]:
    """Yield a list that gets the FLOPs of each linear layer call, tripled in training.

    Attention is excluded, and so is the recomputation of activation checkpointing.
    """
    counts: list[int] = []

    def record_matmul(module: nn.Module, multiply_count: int) -> None:
        if torch._C._current_graph_task_id() == -1:  # Not within a backward pass.
            counts.append(2 * multiply_count * (3 if module.training else 1))

    def record_linear(module: nn.Module, inputs: Any, output: Tensor) -> None:
        record_matmul(module, inputs[0].shape[-1] * output.numel())

    def record_decoder(vocab_size: int, module: nn.Module, inputs: Any, output: Tensor) -> None:
        record_matmul(module, vocab_size * output.numel())

    def record_logits(module: Vlm, inputs: Any, output: Any) -> None:
        # The output embedding is frozen, so training has one backward matmul and not two.
        multiply_count = module.config.vocab_size * output.pooled_states.numel()
        record_matmul(module, multiply_count * 2 // 3 if module.training else multiply_count)

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, Linear | PrepackedLinear) or type(module) is nn.Linear:
                hooks.enter_context(module.register_forward_hook(record_linear))
            elif isinstance(module, MlmHead):
                # The matmul with the token embedding has no module. It follows every `transform`.
                hook = partial(record_decoder, len(module.bias))
                hooks.enter_context(module.transform.register_forward_hook(hook))
            elif isinstance(module, Vlm):
                hooks.enter_context(module.register_forward_hook(record_logits))
        yield counts


@torch.inference_mode()
def measure_matmul_gflops(device: torch.device, dtype: torch.dtype) -> float:
    """GFLOP/s of the fastest available kernel, on [tokens, 3072] x [3072, 768]."""
    token_count, repeat_count = (65536, 50) if device.type == "cuda" else (1024, 20)
    layer = PrepackedLinear(Linear(3072, 768), device, dtype)
    inputs = torch.randn(token_count, 3072, device=device, dtype=dtype)
    durations = []
    for _ in range(5):
        start = get_synchronized_time(device)
        for _ in range(repeat_count):
            layer(inputs)
        durations.append((get_synchronized_time(device) - start) / repeat_count)
    return 2 * token_count * 3072 * 768 / min(durations) / 1e9
