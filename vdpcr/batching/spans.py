"""The span head's candidate spans, and their conversion to and from character ranges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from vdpcr import ragged
from vdpcr.batching.collator import Batch
from vdpcr.batching.template import EncoderInput
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data.mentions import Clusters, Mention

MAX_SPAN_WIDTH = 10


class SpanPruning(msgspec.Struct, frozen=True):
    """How many spans, and antecedents of each, are scored. The defaults are the paper's."""

    spans_per_token: float = 0.4
    max_antecedents: int = 50


class TokenMention(NamedTuple):
    cluster_id: int
    """From 1."""
    start: int
    end: int
    """Inclusive, as are all span ends here."""


class SpanCandidates:
    """Every span of up to MAX_SPAN_WIDTH tokens inside one utterance of an input, in text order.

    With `include_answer`, the input's candidate counts too; it must be the dialog's own answer.
    """

    def __init__(
        self, dialogs: TokenizedDialogs, item: EncoderInput, include_answer: bool = False
    ) -> None:
        context = item.context
        answer_indices = [context.utterance_indices[-1] + 1] * include_answer
        self._utterance_indices = context.utterance_indices + answer_indices
        texts = dialogs.get_utterance_indices(context.image_id)[self._utterance_indices]
        self._dialogs, self._text_indices = dialogs, texts
        self._char_starts = dialogs.get_tokens(texts, "starts")
        self._char_ends = dialogs.get_tokens(texts, "ends")
        starts = np.append(context.utterance_starts, len(context.input_ids))[: len(texts)]
        self._utterance_starts = starts
        self.token_count = item.token_count if include_answer else len(context.input_ids)

        tokens = np.arange(self.token_count)
        lengths = np.array([len(offsets) - 1 for offsets in self._char_starts])
        self._token_utterances = (starts.searchsorted(tokens, side="right") - 1).clip(min=0)
        remaining_counts = (starts + lengths)[self._token_utterances] - tokens
        self._is_text = (tokens >= starts[0]) & (remaining_counts > 0)
        # A token outside the utterances, such as [CLS] or [SEP], is a span of its own.
        span_counts = np.where(self._is_text, remaining_counts.clip(max=MAX_SPAN_WIDTH), 1)
        self._span_offsets = ragged.compute_offsets(span_counts)
        self.span_starts = np.repeat(tokens, span_counts)
        self.span_ends = ragged.concatenate_ranges(tokens, span_counts)
        speaker_ids = [index and 2 - index % 2 for index in self._utterance_indices]
        self.speaker_ids = np.array(speaker_ids)[self._token_utterances]
        """[tokens]: 0 in the caption, 1 in a question and 2 in an answer."""

    def locate_mentions(self, clusters: Clusters) -> list[TokenMention]:
        """The mentions that lie in this input."""
        mentions = []
        for cluster_id, cluster in enumerate(clusters, start=1):
            for utterance_index, start, end in cluster:
                if utterance_index in self._utterance_indices:
                    index = self._utterance_indices.index(utterance_index)
                    overlaps = (self._char_starts[index] < end) & (start < self._char_ends[index])
                    if tokens := (overlaps.nonzero()[0] + self._utterance_starts[index]).tolist():
                        mentions.append(TokenMention(cluster_id, tokens[0], tokens[-1]))
        return mentions

    def get_cluster_ids(self, clusters: Clusters) -> np.ndarray:
        """[spans]: each span's cluster, or 0."""
        cluster_ids = np.zeros(len(self.span_starts), np.int64)
        for cluster_id, start, end in self.locate_mentions(clusters):
            if end - start < MAX_SPAN_WIDTH:
                cluster_ids[self._span_offsets[start] + end - start] = cluster_id
        return cluster_ids

    def get_mention(self, span_index: int) -> Mention | None:
        """A span's character range; None for a span that is not text."""
        start, end = self.span_starts[span_index], self.span_ends[span_index]
        if not self._is_text[start]:
            return None
        index = self._token_utterances[start]
        offset = self._utterance_starts[index]
        char_start = int(self._char_starts[index][start - offset])
        char_end = int(self._char_ends[index][end - offset])
        # A byte-level token includes the space before it.
        text = self._utterances[index][char_start:char_end].lstrip()
        if not text:
            return None
        return Mention(self._utterance_indices[index], char_end - len(text), char_end)

    @cached_property
    def _utterances(self) -> list[str]:
        return self._dialogs.get_texts(self._text_indices)


@dataclass
class SpanBatch:
    """The candidate spans of several dialogs, concatenated.

    Which spans survive pruning depends on the scores, but their number does not. So every shape is
    computed on the host, and the device is never synchronized for one.
    """

    token_indices: Tensor
    """[tokens]: the dialogs' tokens in the backbone's batch. Span starts and ends index these."""
    span_starts: Tensor
    """[spans], as are `span_ends` and `speaker_ids`."""
    span_ends: Tensor
    speaker_ids: Tensor
    padded_spans: Tensor
    """[dialogs, max spans]: span indices, with `span_mask` False at padding."""
    span_mask: Tensor
    padded_top_spans: Tensor
    """[dialogs, max top spans]: indices of the spans that survive pruning, with `top_span_mask`."""
    top_span_mask: Tensor
    top_span_cells: Tensor
    """[top spans]: the flat indices at which `top_span_mask` is True."""
    top_span_positions: Tensor
    """[top spans]: each one's index among its dialog's."""
    pair_cells: Tensor
    """[pairs]: the flat indices of [top spans, antecedent_count] that hold an antecedent."""
    antecedent_count: int
    top_span_offsets: np.ndarray
    """[dialogs + 1], as is `span_offsets`."""
    span_offsets: np.ndarray


def collate_spans(
    dialogs: Sequence[SpanCandidates],
    batch: Batch,
    pruning: SpanPruning,
    input_indices: np.ndarray | None = None,
) -> SpanBatch:
    """`dialogs` are those of the batch's `input_indices`, by default of all its inputs."""
    input_indices = np.arange(len(dialogs)) if input_indices is None else input_indices
    token_counts = np.array([dialog.token_count for dialog in dialogs])
    span_counts = np.array([len(dialog.span_starts) for dialog in dialogs])
    top_counts = np.maximum((pruning.spans_per_token * token_counts).astype(int), 1)
    token_offsets = np.repeat(ragged.compute_offsets(token_counts)[:-1], span_counts)
    span_starts = np.concatenate([dialog.span_starts for dialog in dialogs]) + token_offsets
    span_offsets, top_offsets = map(ragged.compute_offsets, (span_counts, top_counts))
    padded_spans, span_mask = ragged.pad_ranges(
        span_offsets[:-1], span_counts, int(span_counts.max())
    )
    padded_top_spans, top_mask = ragged.pad_ranges(top_offsets[:-1], top_counts, top_counts.max())
    top_positions = ragged.concatenate_ranges(0, top_counts)
    antecedent_count = min(pruning.max_antecedents, int(top_counts.max()))
    arrays = {
        "token_indices": batch.get_text_indices(input_indices, token_counts),
        "span_starts": span_starts,
        "span_ends": np.concatenate([dialog.span_ends for dialog in dialogs]) + token_offsets,
        "speaker_ids": np.concatenate([dialog.speaker_ids for dialog in dialogs])[span_starts],
        "padded_spans": padded_spans,
        "span_mask": span_mask,
        "padded_top_spans": padded_top_spans,
        "top_span_mask": top_mask,
        "top_span_cells": np.flatnonzero(top_mask),
        "top_span_positions": top_positions,
        "pair_cells": np.flatnonzero(np.arange(antecedent_count) < top_positions[:, None]),
    }
    return SpanBatch(
        **{name: torch.from_numpy(array) for name, array in arrays.items()},
        antecedent_count=antecedent_count,
        top_span_offsets=top_offsets,
        span_offsets=span_offsets,
    )
