"""A masked language model's candidates as a prefix tree, so that each prefix is encoded once.

A prefix costs two tokens: its last token, which attends to the tokens before it, and a [MASK] at
the next position, which also attends to those and predicts what follows. The empty prefix has only
the [MASK].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vdpcr import ragged
from vdpcr.batching.attention_layouts import (
    UNBOUNDED,
    AttentionGroups,
    AttentionLayout,
    IntervalMask,
    build_bucketed_layout,
)
from vdpcr.batching.self_attention import SelfAttention

# This many tokens form one masked group. It is even, so that each group has a [MASK].
_TOKENS_PER_GROUP = 64


class PrefixTree:
    """The tree's tokens in depth-first order. The [MASK] tokens have the even indices."""

    def __init__(self, candidates: Sequence[np.ndarray], mask_id: int, include_eos: bool) -> None:
        """With `include_eos`, the final [SEP] is a target too. In an empty answer it always is."""
        self.targets = [
            tuple((tokens if include_eos or len(tokens) == 1 else tokens[:-1]).tolist())
            for tokens in candidates
        ]
        target_prefixes = [
            tokens[:count] for tokens in self.targets for count in range(len(tokens))
        ]
        prefixes = sorted(set(target_prefixes))
        prefix_indices = {prefix: index for index, prefix in enumerate(prefixes)}
        self.predictor_indices = np.array([prefix_indices[prefix] for prefix in target_prefixes])
        """[targets]: the [MASK] that predicts each token of each candidate."""

        self.input_ids = np.full(2 * len(prefixes) - 1, mask_id)
        self.input_ids[1::2] = [prefix[-1] for prefix in prefixes[1:]]
        self.depths = np.repeat([len(prefix) for prefix in prefixes], 2)[1:]
        self.depths[1::2] -= 1
        last_descendants = list(range(len(prefixes)))
        for index in reversed(range(1, len(prefixes))):
            parent = prefix_indices[prefixes[index][:-1]]
            last_descendants[parent] = max(last_descendants[parent], last_descendants[index])
        self.subtree_ends = np.arange(len(self.input_ids)) + 1
        """Token `j` is a key for the tokens `j <= i < subtree_ends[j]`."""
        self.subtree_ends[1::2] = 2 * np.array(last_descendants[1:], int) + 1


@dataclass
class TokenTargets:
    """The tokens of the candidates, whose log-probabilities are summed into scores."""

    predictor_indices: Tensor
    """[targets]: the pooled token that predicts each."""
    token_ids: Tensor
    """[targets]."""
    padded_indices: Tensor
    """[candidates, max_length]: each candidate's targets."""
    padding_mask: Tensor
    """[candidates, max_length]: False where `padded_indices` is padding."""

    @classmethod
    def create(cls, predictor_indices: np.ndarray, targets: Sequence[Any]) -> Self:
        """`targets` has each candidate's token ids."""
        lengths = np.array([len(tokens) for tokens in targets])
        starts = ragged.compute_offsets(lengths)[:-1]
        padded = ragged.pad_ranges(starts, lengths, int(lengths.max()))
        arrays = predictor_indices, np.concatenate(targets, dtype=np.int64), *padded
        return cls(*map(torch.from_numpy, arrays))

    @property
    def last_predictor_indices(self) -> Tensor:
        """[candidates]: the pooled token that predicts each one's last target."""
        return self.predictor_indices[self.padded_indices[:, -1]]


def collate_targets(trees: Sequence[PrefixTree]) -> TokenTargets:
    offsets = ragged.compute_offsets([len(tree.input_ids[::2]) for tree in trees])
    predictor_indices = np.concatenate(
        [tree.predictor_indices + offset for tree, offset in zip(trees, offsets, strict=False)]
    )
    return TokenTargets.create(predictor_indices, [t for tree in trees for t in tree.targets])


def build_tree_attention(prefix_lengths: np.ndarray, trees: Sequence[PrefixTree]) -> SelfAttention:
    """Contexts that attend to themselves, each followed by its tree. [MASK] tokens are pooled."""
    groups: list[tuple[np.ndarray, np.ndarray]] = []
    pooled_groups: list[tuple[np.ndarray, np.ndarray]] = []
    key_starts, key_ends, start = [], [], 0
    for length, tree in zip(prefix_lengths.tolist(), trees, strict=True):
        context = start + np.arange(length)
        nodes = start + length + np.arange(len(tree.input_ids))
        key_starts += [np.zeros_like(context), nodes]
        key_ends += [np.full_like(context, UNBOUNDED), nodes[0] + tree.subtree_ends]
        groups.append((context, context))
        for first in range(0, len(nodes), _TOKENS_PER_GROUP):
            queries = nodes[first : first + _TOKENS_PER_GROUP]
            ancestors = nodes[:first][tree.subtree_ends[:first] > first]
            keys = np.concatenate([context, ancestors, queries])
            groups.append((queries, keys))
            pooled_groups.append((queries[::2], keys))
        start = nodes[-1] + 1

    def build_masked_layout(groups: list[tuple[np.ndarray, np.ndarray]]) -> AttentionLayout:
        queries, keys = zip(*groups, strict=True)
        query_lengths, key_lengths = (np.array([*map(len, side)]) for side in (queries, keys))
        mask = IntervalMask(*map(np.concatenate, (queries, key_starts, key_ends)))
        # CUDA's variable-length kernels take no mask, so a GPU gets buckets too.
        return build_bucketed_layout(
            AttentionGroups(query_lengths, key_lengths, np.concatenate(keys), mask)
        )

    pooled_indices = np.concatenate([queries for queries, _ in pooled_groups])
    return SelfAttention(
        build_masked_layout(groups),
        torch.from_numpy(pooled_indices),
        build_masked_layout(pooled_groups),
    )
