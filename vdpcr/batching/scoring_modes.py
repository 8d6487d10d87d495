"""How each scoring mode arranges a batch's candidates after their contexts.

A segment is a context, or one of the token sequences that follow it. Segments are numbered within
their input, and the context has number 0.
"""

from collections.abc import Sequence

import numpy as np

from vdpcr import ragged
from vdpcr.batching.prefix_tree import (
    PrefixTree,
    TokenTargets,
    build_tree_attention,
    collate_targets,
)
from vdpcr.batching.self_attention import (
    SelfAttention,
    build_full_attention,
    build_shared_prefix_attention,
)

# This many copied keys and values take about as much memory as one token's activations.
_COPIED_KEYS_PER_TOKEN = 8


class PerCandidateScoring:
    """A context and its one candidate attend to each other, and are pooled at [CLS]."""

    shares_context = False

    def __init__(
        self, candidate_lists: Sequence[list[np.ndarray]], mask_id: int, include_eos: bool
    ) -> None:
        self.segments = candidate_lists
        """For each input, the segments after its context."""
        self.targets: TokenTargets | None = None

    @staticmethod
    def count_tokens(candidate_length: int, context_length: int, use_varlen_attention: bool) -> int:
        """What a candidate counts against a batch's token budget."""
        return candidate_length

    def compute_depths(self, segment_lengths: np.ndarray) -> np.ndarray:
        """[candidate tokens]: each one's position, relative to the end of its context."""
        return ragged.concatenate_ranges(0, segment_lengths)

    def build_attention(
        self,
        segment_lengths: np.ndarray,
        segment_numbers: np.ndarray,
        text_starts: np.ndarray,
        use_varlen_attention: bool,
    ) -> SelfAttention:
        lengths = np.add.reduceat(segment_lengths, np.flatnonzero(segment_numbers == 0))
        return build_full_attention(lengths, text_starts, use_varlen_attention)


class SharedContextScoring(PerCandidateScoring):
    """Each candidate attends to the context and to itself, and is pooled at its last token."""

    shares_context = True

    @staticmethod
    def count_tokens(candidate_length: int, context_length: int, use_varlen_attention: bool) -> int:
        # The variable-length kernel needs a copy of the context's keys and values per candidate.
        return candidate_length + use_varlen_attention * context_length // _COPIED_KEYS_PER_TOKEN

    def build_attention(
        self,
        segment_lengths: np.ndarray,
        segment_numbers: np.ndarray,
        text_starts: np.ndarray,
        use_varlen_attention: bool,
    ) -> SelfAttention:
        return build_shared_prefix_attention(segment_lengths, segment_numbers, use_varlen_attention)


class GenerativeScoring(PerCandidateScoring):
    """The candidates form a prefix tree, and are scored by log-likelihood."""

    shares_context = True

    def __init__(
        self, candidate_lists: Sequence[list[np.ndarray]], mask_id: int, include_eos: bool
    ) -> None:
        self._trees = [PrefixTree(tokens, mask_id, include_eos) for tokens in candidate_lists]
        self.segments = [[tree.input_ids] for tree in self._trees]
        self.targets = collate_targets(self._trees)

    @staticmethod
    def count_tokens(candidate_length: int, context_length: int, use_varlen_attention: bool) -> int:
        return 2 * candidate_length

    def compute_depths(self, segment_lengths: np.ndarray) -> np.ndarray:
        return np.concatenate([tree.depths for tree in self._trees])

    def build_attention(
        self,
        segment_lengths: np.ndarray,
        segment_numbers: np.ndarray,
        text_starts: np.ndarray,
        use_varlen_attention: bool,
    ) -> SelfAttention:
        return build_tree_attention(segment_lengths[segment_numbers == 0], self._trees)


SCORING_MODES = {
    "per_candidate": PerCandidateScoring,
    "shared": SharedContextScoring,
    "generative": GenerativeScoring,
}
