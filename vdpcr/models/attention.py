"""Multi-head attention over packed sequences."""

from collections.abc import Iterable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from vdpcr.batching.attention_layouts import AttentionLayout, BucketedLayout, VarlenLayout
from vdpcr.models.layers import apply_dropout, gather_rows
from vdpcr.runtime import run_flash_attention

# The largest head size for which every supported GPU has a FlashAttention backward pass.
_MAX_VARLEN_HEAD_SIZE = 192


def can_run_flash_attention(
    head_sizes: Iterable[int], device: torch.device, dtype: torch.dtype
) -> bool:
    """True in bfloat16 on Ampere or a later GPU. All other cases use bucketed attention.

    Torch's variable-length kernel for float32 is no substitute: up to torch 2.13 its forward and
    backward passes use different dropout masks.
    """
    return (
        device.type == "cuda"
        and dtype == torch.bfloat16
        and max(head_sizes) <= _MAX_VARLEN_HEAD_SIZE
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def compute_attention(
    queries: Tensor, keys_values: Tensor, layout: AttentionLayout, dropout_rate: float
) -> Tensor:
    """[queries, heads, head_size] and [keys, 2, key heads, head_size] to the shape of `queries`.

    In a bucketed layout, consecutive heads may share a key head (grouped-query attention).
    """
    keys_values = gather_rows(keys_values, layout.key_indices)
    if isinstance(layout, VarlenLayout):
        return _compute_varlen_attention(queries, keys_values, layout, dropout_rate)
    return _compute_bucketed_attention(queries, keys_values, layout, dropout_rate)


def compute_attention_weights(queries: Tensor, keys: Tensor, bias: Tensor | None = None) -> Tensor:
    """[..., queries, head_size] and [..., keys, head_size] to [..., queries, keys]."""
    logits = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    return (logits if bias is None else logits.add_(bias.to(logits.dtype))).softmax(dim=-1)


def compute_window_bias(query_positions: Tensor, key_positions: Tensor, window: int) -> Tensor:
    """[..., queries] and [..., keys] to [..., queries, keys]: -inf at a distance over `window`."""
    distances = (query_positions[..., :, None] - key_positions[..., None, :]).abs()
    return torch.where(distances <= window, 0.0, -torch.inf)


def restrict_to_window(
    layout: AttentionLayout, query_positions: Tensor, key_positions: Tensor, window: int
) -> BucketedLayout:
    """`layout`, in which a query attends only to keys within `window` positions of its own."""
    assert isinstance(layout, BucketedLayout), "the variable-length kernels take no mask"
    biases: list[Tensor | None] = []
    for bias, (queries, keys) in zip(
        layout.biases,
        _split_buckets(query_positions, gather_rows(key_positions, layout.key_indices), layout),
        strict=True,
    ):
        window_bias = compute_window_bias(queries, keys, window)[:, None]
        biases.append(window_bias if bias is None else window_bias + bias)
    return replace(layout, biases=biases)


def _split_buckets(
    queries: Tensor, gathered_keys: Tensor, layout: BucketedLayout
) -> list[tuple[Tensor, Tensor]]:
    """For each bucket, its [groups, queries, ...] and [groups, keys, ...]."""
    shapes = layout.shapes
    query_chunks = gather_rows(queries, layout.query_indices).split([n * q for n, q, _ in shapes])
    key_chunks = gathered_keys.split([n * k for n, _, k in shapes])
    return [
        (query_chunk.unflatten(0, (count, -1)), key_chunk.unflatten(0, (count, -1)))
        for (count, _, _), query_chunk, key_chunk in zip(
            shapes, query_chunks, key_chunks, strict=True
        )
    ]


def _compute_bucketed_attention(
    queries: Tensor, keys_values: Tensor, layout: BucketedLayout, dropout_rate: float
) -> Tensor:
    # At these lengths two matmuls beat the CPU's fused kernel, which also lacks dropout.
    outputs = []
    buckets = _split_buckets(queries, keys_values, layout)
    for bias, (bucket_queries, bucket_keys_values) in zip(layout.biases, buckets, strict=True):
        keys, values = bucket_keys_values.permute(2, 0, 3, 1, 4).contiguous()
        head_queries = bucket_queries.transpose(1, 2)
        shape = head_queries.shape
        if (group_size := shape[1] // keys.shape[1]) > 1:  # A group's heads become more queries.
            head_queries = head_queries.reshape(*keys.shape[:2], -1, shape[-1])
            bias = bias if bias is None or bias.shape[2] == 1 else bias.repeat(1, 1, group_size, 1)
        weights = apply_dropout(compute_attention_weights(head_queries, keys, bias), dropout_rate)
        outputs.append((weights @ values).view(shape).transpose(1, 2).flatten(0, 1))
    padded_outputs = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    return gather_rows(padded_outputs, layout.output_indices)


def _compute_varlen_attention(
    queries: Tensor, keys_values: Tensor, layout: VarlenLayout, dropout_rate: float
) -> Tensor:
    head_size = queries.shape[-1]
    if padding := -head_size % 8:  # The kernel needs a multiple of 8.
        queries, keys_values = F.pad(queries, (0, padding)), F.pad(keys_values, (0, padding))
    keys, values = keys_values.unbind(1)
    outputs = run_flash_attention(
        queries,
        keys,
        values,
        (layout.cu_seqlens_q, layout.cu_seqlens_k),
        (layout.max_seqlen_q, layout.max_seqlen_k),
        dropout_rate,
        scale=head_size**-0.5,
    )
    return outputs[..., :head_size] if padding else outputs
