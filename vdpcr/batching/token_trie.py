"""A causal model's sequences as a trie, so that each distinct prefix is encoded once."""

from collections.abc import Iterable

import numpy as np

from vdpcr.batching.attention_layouts import (
    AttentionGroups,
    BucketedLayout,
    IntervalMask,
    build_bucketed_layout,
)

ROOT = -1
_QUERIES_PER_GROUP = 64


class TrieBuilder:
    """Nodes are numbered in insertion order, so a parent precedes its children."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int | bytes], int] = {}
        """By (parent, label)."""

    def insert(self, labels: Iterable[int | bytes], parent: int = ROOT) -> list[int]:
        """The nodes of the path `labels` below `parent`."""
        path, nodes = [], self.nodes
        for label in labels:
            parent = nodes.setdefault((parent, label), len(nodes))
            path.append(parent)
        return path

    def build(self) -> "TokenTrie":
        parents = [parent for parent, _ in self.nodes]
        sizes = [1] * len(parents) + [0]  # The last entry is ROOT's.
        for node in reversed(range(len(parents))):
            sizes[parents[node]] += sizes[node]
        indices, depths = [0] * len(parents), [0] * len(parents) + [-1]
        next_child_indices = [0] * (len(parents) + 1)
        for node, parent in enumerate(parents):
            indices[node], depths[node] = next_child_indices[parent], depths[parent] + 1
            next_child_indices[parent] += sizes[node]
            next_child_indices[node] = indices[node] + 1
        token_indices = np.array(indices)
        order = token_indices.argsort()
        subtree_ends = (token_indices + sizes[:-1])[order]
        return TokenTrie(self.nodes, token_indices, np.array(depths[:-1])[order], subtree_ends)


class TokenTrie:
    """A batch's tokens are the nodes in depth-first order."""

    def __init__(
        self,
        nodes: dict[tuple[int, int | bytes], int],
        token_indices: np.ndarray,
        depths: np.ndarray,
        subtree_ends: np.ndarray,
    ) -> None:
        self.nodes, self.token_indices = nodes, token_indices
        """[nodes]: each node's index in the batch."""
        self.depths, self.subtree_ends = depths, subtree_ends
        """[tokens]: token `j` is a key for the tokens `j <= i < subtree_ends[j]`."""

    def __len__(self) -> int:
        return len(self.token_indices)

    def build_layout(self, query_indices: np.ndarray) -> BucketedLayout:
        """Each of these tokens, in ascending order, attends to its ancestors and itself."""
        groups = np.split(query_indices, range(0, len(query_indices), _QUERIES_PER_GROUP)[1:])
        keys = []
        for queries in groups:
            # A token is a key if the first query at or after it lies in its subtree.
            candidates = np.flatnonzero(self.subtree_ends[: queries[-1] + 1] > queries[0])
            is_key = queries[queries.searchsorted(candidates)] < self.subtree_ends[candidates]
            keys.append(candidates[is_key])
        query_lengths, key_lengths = (np.array([*map(len, side)]) for side in (groups, keys))
        mask = IntervalMask(query_indices, np.arange(len(self)), self.subtree_ends)
        return build_bucketed_layout(
            AttentionGroups(query_lengths, key_lengths, np.concatenate(keys), mask)
        )

    def match_tokens(self, other: "TokenTrie") -> np.ndarray:
        """[tokens]: the index in `other` of the token with the same prefix, or -1."""
        matches = {ROOT: ROOT}
        for (parent, label), node in self.nodes.items():
            if (match := other.nodes.get((matches.get(parent, ROOT - 1), label))) is not None:
                matches[node] = match
        del matches[ROOT]
        indices = np.full(len(self), -1)
        indices[self.token_indices[list(matches)]] = other.token_indices[list(matches.values())]
        return indices
