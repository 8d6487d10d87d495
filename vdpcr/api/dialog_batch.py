"""Users' strings, normalized and stored as the tables that models read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vdpcr.api.arguments import is_string_list
from vdpcr.api.results import Resolution, Span
from vdpcr.data.dialogs import UNKNOWN_GT_INDEX, Dialogs, RoundKey
from vdpcr.data.mentions import PRONOUN_PATTERN, Clusters, Mention
from vdpcr.data.normalization import normalize_text
from vdpcr.errors import InputError

MAX_CHARACTERS = 10_000
_SURROGATE_PATTERN = re.compile(r"[\ud800-\udfff]")


class DialogBatch:
    """One dialog or many. A dialog's index serves as its image id."""

    def __init__(self, dialogs: Any) -> None:
        self.is_single = is_string_list(dialogs)
        self.originals: list[Sequence[str]] = [dialogs] if self.is_single else dialogs
        if not isinstance(dialogs, list | tuple) or not all(map(is_string_list, self.originals)):
            raise InputError(
                "A dialog is a list of strings: the caption, then questions and answers in turn. "
                "Give one, or a list of them."
            )
        normalized = [[_normalize(text) for text in dialog] for dialog in self.originals]
        self._char_offsets = [[offsets for _, offsets in dialog] for dialog in normalized]
        self._utterances = {i: [text for text, _ in dialog] for i, dialog in enumerate(normalized)}
        self.dialogs = Dialogs.from_utterances("the dialogs given", self._utterances)

    def __len__(self) -> int:
        return len(self.originals)

    def broadcast_argument(self, value: Any, is_single: bool, description: str) -> list[Any]:
        """A value for each dialog, from a single one for all, or from a list."""
        values = [value] * len(self) if is_single else list(value)
        if len(values) != len(self):
            raise InputError(f"{len(values)} {description} for {len(self)} dialogs. Give one each.")
        return values

    def unwrap_results(self, results: list[Any]) -> Any:
        return results[0] if self.is_single else results

    def get_question_keys(self) -> list[RoundKey]:
        """Of the question that ends each dialog."""
        for index, dialog in enumerate(self.originals):
            if len(dialog) % 2:
                raise InputError(
                    f"Dialog {index} has {len(dialog)} strings, so it does not end in a question. "
                    'Start with the caption, or "" if there is none.'
                )
        return [(index, len(dialog) // 2) for index, dialog in enumerate(self.originals)]

    def add_options(self, candidates: Mapping[RoundKey, Sequence[str]]) -> Dialogs:
        """A copy of `dialogs`, with equally many candidates for each of these questions."""
        texts = self.dialogs.texts["text"].to_pylist()
        options = [_normalize(text)[0] for answers in candidates.values() for text in answers]
        indices = len(texts) + np.arange(len(options), dtype=np.int32).reshape(len(candidates), -1)
        gt_indices = [UNKNOWN_GT_INDEX] * len(indices)
        tables = Dialogs.build("", texts + options, {}, [*candidates], indices, gt_indices)
        return replace(self.dialogs, texts=tables.texts, rounds=tables.rounds)

    def create_resolution(self, dialog_index: int, clusters: Clusters) -> Resolution:
        utterances = self._utterances[dialog_index]

        def convert_to_span(mention: Mention) -> Span:
            offsets = self._char_offsets[dialog_index][mention.utterance]
            start, end = offsets[mention.start], offsets[mention.end - 1] + 1
            text = self.originals[dialog_index][mention.utterance][start:end]
            return Span(text, mention.utterance, start, end)

        clusters_by_mention = {mention: cluster for cluster in clusters for mention in cluster}
        pronouns = [
            Mention(index, *match.span())
            for index, text in enumerate(utterances)
            for match in PRONOUN_PATTERN.finditer(text)
        ]
        return Resolution(
            [list(map(convert_to_span, cluster)) for cluster in clusters],
            {
                convert_to_span(pronoun): [
                    convert_to_span(mention)
                    for mention in clusters_by_mention.get(pronoun, [])
                    if mention < pronoun and not mention.is_pronoun(utterances)
                ]
                for pronoun in pronouns
            },
        )


def _normalize(text: str) -> tuple[str, list[int]]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"{text[:30]!r}… is over the limit of {MAX_CHARACTERS:,} characters. Shorten it."
        )
    if surrogate := _SURROGATE_PATTERN.search(text):
        raise InputError(
            f"{text[:30]!r} has the lone surrogate {surrogate[0]!r} at index {surrogate.start()}, "
            "which is not valid Unicode. Decode the text with its correct encoding."
        )
    return normalize_text(text)
