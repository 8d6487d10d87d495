"""Self-attention of whole sequences, and of candidates that share a prefix."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vdpcr import ragged
from vdpcr.batching.attention_layouts import (
    UNBOUNDED,
    AttentionGroups,
    AttentionLayout,
    IntervalMask,
    build_layout,
)

# In bucketed attention, this many candidates of a shared prefix form one masked group. A fixed
# count keeps the cost linear in the number of candidates.
_CANDIDATES_PER_GROUP = 10


@dataclass
class SelfAttention:
    layout: AttentionLayout
    pooled_indices: Tensor
    """The tokens from which scores are read."""
    pooled_layout: AttentionLayout | None = None
    """`layout` with only those tokens as queries, for a backbone that prunes its last layer."""


def build_full_attention(
    lengths: np.ndarray, pooled_indices: np.ndarray, use_varlen_attention: bool
) -> SelfAttention:
    """Each token attends to its whole sequence. Each sequence has one pooled token."""
    return SelfAttention(
        build_layout(AttentionGroups(lengths, lengths), use_varlen_attention),
        torch.from_numpy(pooled_indices),
        build_layout(AttentionGroups(np.ones_like(lengths), lengths), use_varlen_attention),
    )


def build_shared_prefix_attention(
    segment_lengths: np.ndarray, segment_numbers: np.ndarray, use_varlen_attention: bool
) -> SelfAttention:
    """A prefix attends to itself, and a candidate to its prefix and itself.

    `segment_numbers` is 0 for a prefix, and counts its candidates from 1. Each candidate's last
    token is pooled.
    """
    offsets = ragged.compute_offsets(segment_lengths)
    token_numbers = np.repeat(segment_numbers, segment_lengths)
    group_size = 1 if use_varlen_attention else _CANDIDATES_PER_GROUP
    first_segments = np.flatnonzero(
        (segment_numbers == 0) | ((segment_numbers - 1) % group_size == 0)
    )
    is_candidate_group = segment_numbers[first_segments] > 0
    prefix_segments = first_segments - segment_numbers[first_segments]
    group_lengths = np.add.reduceat(segment_lengths, first_segments)
    # A group's keys are two ranges: its prefix, and its own tokens.
    key_starts = np.column_stack([offsets[prefix_segments], offsets[first_segments]])
    key_lengths = np.column_stack(
        [segment_lengths[prefix_segments] * is_candidate_group, group_lengths]
    )
    key_end = np.where(token_numbers, token_numbers + 1, UNBOUNDED)

    def build_group_layout(
        query_lengths: np.ndarray, queries: np.ndarray | slice, groups: np.ndarray | slice
    ) -> AttentionLayout:
        keys = ragged.concatenate_ranges(key_starts[groups].ravel(), key_lengths[groups].ravel())
        mask = IntervalMask(token_numbers[queries], token_numbers, key_end)
        selected = AttentionGroups(
            query_lengths[groups],
            key_lengths[groups].sum(axis=1),
            keys,
            None if use_varlen_attention else mask,
        )
        return build_layout(selected, use_varlen_attention)

    last_tokens = offsets[1:][segment_numbers > 0] - 1
    segment_counts = np.diff(first_segments, append=len(segment_numbers))
    return SelfAttention(
        build_group_layout(group_lengths, slice(None), slice(None)),
        torch.from_numpy(last_tokens),
        build_group_layout(segment_counts, last_tokens, is_candidate_group),
    )
