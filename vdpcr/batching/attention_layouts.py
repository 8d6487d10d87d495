"""Attention over sequences that are packed without padding: which keys each query attends to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vdpcr import ragged

# Groups whose lengths fall in the same multiple of this are padded to one shape.
_BUCKET_WIDTH = 24

UNBOUNDED = 2**62
"""A `key_end` that excludes no query."""


class IntervalMask(NamedTuple):
    """Query `i` attends to key `j` if `key_start[j] <= query_positions[i] < key_end[j]`."""

    query_positions: np.ndarray
    key_start: np.ndarray
    key_end: np.ndarray


class AttentionGroups(NamedTuple):
    """Consecutive groups of queries, each of which attends to its own keys."""

    query_lengths: np.ndarray
    key_lengths: np.ndarray
    key_indices: np.ndarray | None = None
    """Each group's keys, concatenated. By default the keys are consecutive too."""
    mask: IntervalMask | None = None
    """By default a query attends to all keys of its group."""


@dataclass
class VarlenLayout:
    """For CUDA's variable-length kernels. `cu_seqlens_*` are the groups' boundaries."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: int
    max_seqlen_k: int
    key_indices: Tensor | None


@dataclass
class BucketedLayout:
    """For batched matmuls: groups of similar length, padded for the attention alone.

    Each of the three index tensors is None where it would be the identity.
    """

    shapes: list[tuple[int, int, int]]
    """Each bucket's (groups, queries, keys)."""
    biases: list[Tensor | None]
    """Each bucket's additive mask: [groups, 1, queries or 1, keys]."""
    query_indices: Tensor | None
    key_indices: Tensor | None
    output_indices: Tensor | None
    """Each query's index among the padded queries."""


type AttentionLayout = VarlenLayout | BucketedLayout


def build_layout(groups: AttentionGroups, use_varlen_attention: bool) -> AttentionLayout:
    return build_varlen_layout(groups) if use_varlen_attention else build_bucketed_layout(groups)


def build_varlen_layout(groups: AttentionGroups) -> VarlenLayout:
    assert groups.mask is None, "the variable-length kernels take no mask"
    return VarlenLayout(
        torch.from_numpy(ragged.compute_offsets(groups.query_lengths)).int(),
        torch.from_numpy(ragged.compute_offsets(groups.key_lengths)).int(),
        int(groups.query_lengths.max()),
        int(groups.key_lengths.max()),
        None if groups.key_indices is None else torch.from_numpy(groups.key_indices),
    )


def build_bucketed_layout(groups: AttentionGroups) -> BucketedLayout:
    query_starts = ragged.compute_offsets(groups.query_lengths)
    key_starts = ragged.compute_offsets(groups.key_lengths)
    size_classes = np.column_stack([groups.query_lengths, groups.key_lengths]) // _BUCKET_WIDTH
    _, bucket_indices = np.unique(size_classes, axis=0, return_inverse=True)
    shapes, biases, bucket_queries, bucket_keys, query_masks = [], [], [], [], []
    for bucket_index in range(bucket_indices.max() + 1):
        members = np.flatnonzero(bucket_indices == bucket_index)
        query_lengths, key_lengths = groups.query_lengths[members], groups.key_lengths[members]
        queries, query_mask = ragged.pad_ranges(
            query_starts[members], query_lengths, query_lengths.max()
        )
        keys, key_mask = ragged.pad_ranges(key_starts[members], key_lengths, key_lengths.max())
        keys = keys if groups.key_indices is None else groups.key_indices[keys]
        is_visible = key_mask[:, None, :]
        if mask := groups.mask:
            positions = mask.query_positions[queries][:, :, None]
            is_visible = is_visible & (mask.key_start[keys[:, None]] <= positions)
            is_visible &= positions < mask.key_end[keys[:, None]]
        bias = np.where(is_visible, np.float32(0), np.float32(-np.inf))[:, None]
        biases.append(None if is_visible.all() else torch.from_numpy(bias))
        shapes.append((len(members), queries.shape[1], keys.shape[1]))
        bucket_queries.append(queries.ravel())
        bucket_keys.append(keys.ravel())
        query_masks.append(query_mask.ravel())
    query_indices, key_indices = np.concatenate(bucket_queries), np.concatenate(bucket_keys)
    unpadded = np.flatnonzero(np.concatenate(query_masks))
    output_indices = unpadded[query_indices[unpadded].argsort()]
    are_queries_in_order = len(query_indices) == len(unpadded) and _is_identity(query_indices)
    are_keys_in_order = groups.key_indices is None and _is_identity(key_indices)
    return BucketedLayout(
        shapes,
        biases,
        None if are_queries_in_order else torch.from_numpy(query_indices),
        None if are_keys_in_order else torch.from_numpy(key_indices),
        None if are_queries_in_order else torch.from_numpy(output_indices),
    )


def _is_identity(indices: np.ndarray) -> bool:
    return np.array_equal(indices, np.arange(len(indices)))
