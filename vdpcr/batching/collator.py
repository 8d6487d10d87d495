"""From encoder inputs to batches that are packed without padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vdpcr import ragged
from vdpcr.batching.masking import Mask, MaskedTargets, apply_token_mask
from vdpcr.batching.prefix_tree import TokenTargets
from vdpcr.batching.scoring_modes import SCORING_MODES, PerCandidateScoring
from vdpcr.batching.self_attention import SelfAttention
from vdpcr.batching.template import Context, EncoderInput, Template
from vdpcr.config import RankingTrainingConfig
from vdpcr.features.store import MAX_REGIONS, FeatureStore


@dataclass
class Batch:
    """Each input is its image tokens, if the backbone has any, its context and its candidates."""

    input_ids: Tensor
    """[tokens], as are `token_type_ids` and `position_ids`."""
    token_type_ids: Tensor
    position_ids: Tensor
    attention: SelfAttention
    lengths: np.ndarray
    """[inputs]: the token count, image tokens included."""
    text_starts: np.ndarray
    """[inputs]: the index of the first text token."""
    prefix_lengths: np.ndarray
    """[inputs]: the text tokens that all attend to one another, so not shared candidates."""
    has_candidates: bool
    targets: TokenTargets | None = None
    """Under generative scoring."""
    masked_tokens: MaskedTargets | None = None
    images: Any = None
    """The image input, in the backbone's own form."""

    def get_text_indices(self, input_indices: np.ndarray, token_counts: np.ndarray) -> np.ndarray:
        """The indices of the first `token_counts` text tokens of these inputs, concatenated."""
        return ragged.concatenate_ranges(self.text_starts[input_indices], token_counts)


@dataclass(frozen=True)
class Collator:
    """Batches text. A backbone's subclass adds its image input and its masking."""

    template: Template
    store: FeatureStore | None
    use_varlen_attention: bool

    def split_batches(
        self, inputs: Sequence[EncoderInput], max_batch_tokens: int, balance: bool = True
    ) -> list[list[EncoderInput]]:
        """Consecutive lists within the token budget: of similar size if `balance`, else full."""
        sizes = self.count_input_tokens(inputs)
        batch_count = -(-sum(sizes) // max_batch_tokens)
        target_size = sum(sizes) / batch_count if balance else max_batch_tokens
        batches: list[list[EncoderInput]] = []
        token_count = max_batch_tokens
        for item, size in zip(inputs, sizes, strict=True):
            if token_count >= target_size or token_count + size > max_batch_tokens:
                batches.append([])
                token_count = 0
            batches[-1].append(item)
            token_count += size
        return batches

    def split_candidates(self, item: EncoderInput, max_batch_tokens: int) -> list[EncoderInput]:
        """Inputs within the token budget that each repeat the context, in candidate order.

        Candidates do not attend to one another, so their scores stay the same within rounding.
        """
        if len(item.candidates) < 2:
            return [item]
        capacity = max_batch_tokens - self._count_context_tokens(item.context)
        chunks: list[EncoderInput] = []
        free_count = 0
        for tokens, count in zip(item.candidates, self._count_candidate_tokens(item), strict=True):
            if count > free_count:
                chunks.append(EncoderInput(item.context, []))
                free_count = capacity
            chunks[-1].candidates.append(tokens)
            free_count -= count
        return chunks

    def count_input_tokens(self, inputs: Sequence[EncoderInput]) -> list[int]:
        """What each of these consecutive inputs counts against a batch's token budget."""
        return [
            self._count_context_tokens(item.context) + sum(self._count_candidate_tokens(item))
            for item in inputs
        ]

    def _count_context_tokens(self, context: Context) -> int:
        return len(context.input_ids) + (MAX_REGIONS + 1) * bool(self.store)

    def _count_candidate_tokens(self, item: EncoderInput) -> list[int]:
        count_tokens = SCORING_MODES[self.template.scoring].count_tokens
        context_length = len(item.context.input_ids)
        return [
            count_tokens(len(tokens), context_length, self.use_varlen_attention)
            for tokens in item.candidates
        ]

    def collate(self, inputs: Sequence[EncoderInput], include_eos: bool = False) -> Batch:
        """With `include_eos`, a generative model's scores include the end of each candidate."""
        return self.collate_text(inputs, include_eos, np.zeros(len(inputs), int))

    def collate_text(
        self, inputs: Sequence[EncoderInput], include_eos: bool, image_token_counts: np.ndarray
    ) -> Batch:
        """Each input's text follows `image_token_counts` placeholders, whose ids are all 0."""
        contexts, candidate_lists = zip(*inputs, strict=True)
        mode = SCORING_MODES[self.template.scoring] if candidate_lists[0] else PerCandidateScoring
        scoring = mode(candidate_lists, self.template.tokenizer.mask_id, include_eos)

        segments = [
            segment
            for context, suffixes in zip(contexts, scoring.segments, strict=True)
            for segment in (context.input_ids, *suffixes)
        ]
        segment_lengths = np.array([len(segment) for segment in segments])
        segment_counts = np.array([1 + len(suffixes) for suffixes in scoring.segments])
        segment_numbers = ragged.concatenate_ranges(0, segment_counts)
        is_context = segment_numbers == 0
        context_lengths = segment_lengths[is_context]
        text_lengths = np.add.reduceat(segment_lengths, np.flatnonzero(is_context))
        in_context = np.repeat(is_context, segment_lengths)

        # Each candidate has the positions and the token type that it would have alone.
        input_ids = np.concatenate(segments, dtype=np.int64)
        position_ids = np.repeat(context_lengths, text_lengths)
        position_ids[in_context] = ragged.concatenate_ranges(0, context_lengths)
        position_ids[~in_context] += scoring.compute_depths(segment_lengths[~is_context])
        token_type_ids = np.repeat([c.candidate_token_type for c in contexts], text_lengths)
        token_type_ids[in_context] = np.concatenate([c.token_type_ids for c in contexts])

        columns = [input_ids, token_type_ids, position_ids]
        if image_token_counts.any():
            insert_at = np.repeat(ragged.compute_offsets(text_lengths)[:-1], image_token_counts)
            columns = [np.insert(column, insert_at, 0) for column in columns]
        segment_lengths[is_context] += image_token_counts
        lengths = text_lengths + image_token_counts
        text_starts = ragged.compute_offsets(lengths)[:-1] + image_token_counts
        input_tensor, token_type_tensor, position_tensor = map(torch.from_numpy, columns)
        return Batch(
            input_tensor,
            token_type_tensor,
            position_tensor,
            scoring.build_attention(
                segment_lengths, segment_numbers, text_starts, self.use_varlen_attention
            ),
            lengths,
            text_starts,
            prefix_lengths=context_lengths if scoring.shares_context else text_lengths,
            has_candidates=bool(candidate_lists[0]),
            targets=scoring.targets,
        )

    def sample_masks(
        self,
        inputs: Sequence[EncoderInput],
        positive_indices: np.ndarray,
        config: RankingTrainingConfig,
        rng: np.random.Generator,
    ) -> dict[str, list[Mask]]:
        """By the name of each masked loss, a mask for each input.

        `positive_indices` are the inputs with a ground-truth answer. Masks are sampled for a whole
        step, so they do not depend on how it is split into micro-batches.
        """
        return {}

    def apply_masks(
        self, batch: Batch, inputs: Sequence[EncoderInput], masks: Mapping[str, Sequence[Mask]]
    ) -> None:
        """Mask `batch` in place, and add its targets, for which the backbone then gives losses."""
        if "token" in masks:
            batch.masked_tokens = apply_token_mask(
                batch.input_ids, batch.text_starts, masks["token"]
            )
