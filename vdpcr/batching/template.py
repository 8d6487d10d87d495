"""From a dialog's utterances to token sequences. Each backbone defines its own template."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vdpcr import ragged
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.config import Scoring
from vdpcr.data.dialogs import RoundKey, get_question_index, get_round_id
from vdpcr.errors import InputError


class Context(NamedTuple):
    """The text that precedes a candidate answer."""

    image_id: int
    utterance_indices: list[int]
    """The dialog's utterances that are present."""
    utterance_starts: np.ndarray
    """[utterances]: the index in `input_ids` of each one's first token."""
    input_ids: np.ndarray
    token_type_ids: np.ndarray
    candidate_token_type: int


class EncoderInput(NamedTuple):
    """A context with its candidates, each of which ends in [SEP].

    It has one candidate under `per_candidate` scoring, any number under the other modes, and none
    when its pronouns are resolved.
    """

    context: Context
    candidates: list[np.ndarray]

    @property
    def token_count(self) -> int:
        return len(self.context.input_ids) + sum(map(len, self.candidates))


class RoundInputs(NamedTuple):
    inputs: list[EncoderInput]
    score_indices: np.ndarray
    """[options], or [rounds, options]: each option's index among the candidates of `inputs`."""


class Template(ABC):
    shares_rounds = False
    """Whether a round's context is a prefix of the next, so that all rounds cost one pass."""

    def __init__(self, tokenizer: DialogTokenizer, max_length: int, scoring: Scoring) -> None:
        self.tokenizer, self.max_length, self.scoring = tokenizer, max_length, scoring
        self.shares_context = scoring != "per_candidate"
        self.is_generative = scoring == "generative"
        self.marker_ids = [tokenizer.cls_id, tokenizer.sep_id]
        """The tokens that delimit utterances, and are not text."""

    @property
    def excluded_ids(self) -> list[int]:
        """The tokens that a generated answer's text must not contain."""
        added_ids = self.tokenizer.backend.get_added_tokens_decoder()
        return [*self.marker_ids, self.tokenizer.mask_id, *added_ids]

    @abstractmethod
    def join_utterances(
        self, image_id: int, utterance_indices: list[int], texts: list[np.ndarray]
    ) -> Context:
        """The context of these utterances. Each of `texts` is token ids that end in [SEP]."""

    def build_dialog_input(
        self, dialogs: TokenizedDialogs, image_id: int, last_utterance: int | None = None
    ) -> EncoderInput:
        """A dialog up to `last_utterance`, by default all of it, with no candidate."""
        if last_utterance is None:
            last_utterance = len(dialogs.get_utterance_indices(image_id)) - 1
        history = range(get_round_id(last_utterance))
        context = self._truncate_history(dialogs, image_id, history, last_utterance, 0)
        return EncoderInput(context, [])

    def build_question_context(
        self,
        dialogs: TokenizedDialogs,
        key: RoundKey,
        history: Sequence[int],
        reserved_token_count: int,
    ) -> Context:
        """The rounds in `history` and a question, with tokens reserved for an answer."""
        question_index = get_question_index(key[1])
        return self._truncate_history(
            dialogs, key[0], history, question_index, reserved_token_count
        )

    def build_round_inputs(
        self,
        dialogs: TokenizedDialogs,
        round_index: int,
        history: Sequence[int],
        options: np.ndarray,
    ) -> RoundInputs:
        """The inputs that score `options`, which index `dialogs.texts`.

        Candidates are sorted into a canonical order, shortest first, and duplicates are scored
        once. So the model never sees the order of the options.
        """
        option_tokens = dialogs.get_tokens(options)
        sort_keys = [(len(tokens), tokens.tobytes()) for tokens in option_tokens]
        unique = dict(sorted(zip(sort_keys, option_tokens, strict=True), key=lambda pair: pair[0]))

        inputs: list[EncoderInput] = []
        key = dialogs.get_round_key(round_index)
        for candidate in unique.values():
            # Each candidate gets the longest history that fits with it, regardless of the others.
            if not inputs or len(inputs[-1].context.input_ids) + len(candidate) > self.max_length:
                context = self.build_question_context(dialogs, key, history, len(candidate))
                inputs.append(EncoderInput(context, []))
            inputs[-1].candidates.append(candidate)
        if not self.shares_context:
            inputs = [
                EncoderInput(context, [candidate])
                for context, candidates in inputs
                for candidate in candidates
            ]
        score_indices = {sort_key: index for index, sort_key in enumerate(unique)}
        return RoundInputs(inputs, np.array([score_indices[sort_key] for sort_key in sort_keys]))

    def _truncate_history(
        self,
        dialogs: TokenizedDialogs,
        image_id: int,
        history: Sequence[int],
        last_utterance: int,
        reserved_token_count: int,
    ) -> Context:
        """The rounds in `history`, then the round of `last_utterance` up to that utterance.

        The oldest rounds are dropped, and the caption last, until the reserved tokens fit.
        """
        text_indices = dialogs.get_utterance_indices(image_id)
        last_round = get_round_id(last_utterance)
        rounds = sorted({round_id for round_id in history if 0 < round_id < last_round})
        # Each round has a token, so at most `max_length` rounds can fit.
        drop_order = rounds[-self.max_length :] + [0] * (0 in history)

        def build_context(drop_count: int) -> Context:
            indices = [
                index
                for round_id in sorted([*drop_order[drop_count:], last_round])
                for index in (get_question_index(round_id), get_question_index(round_id) + 1)
                if 0 <= index <= last_utterance
            ]
            texts = dialogs.get_tokens(text_indices[indices])
            return self.join_utterances(image_id, indices, texts)

        def is_within_limit(context: Context) -> bool:
            return len(context.input_ids) + reserved_token_count <= self.max_length

        if is_within_limit(context := build_context(0)):
            return context
        drop_count = bisect_left(
            range(len(drop_order)), True, key=lambda count: is_within_limit(build_context(count))
        )
        if is_within_limit(context := build_context(drop_count)):
            return context
        raise InputError(
            f"{dialogs.source}, {dialogs.id_name} {dialogs.get_id(image_id)}, round {last_round}: "
            f"{len(context.input_ids) + reserved_token_count} tokens without any history, and the "
            f"limit is {self.max_length}. Shorten the text."
        )


def concatenate_rounds(rounds: Sequence[RoundInputs]) -> RoundInputs:
    """Several rounds' inputs as one list, with a row of `score_indices` for each."""
    offsets = ragged.compute_offsets([indices.max() + 1 for _, indices in rounds])
    rows = [indices + offset for (_, indices), offset in zip(rounds, offsets, strict=False)]
    return RoundInputs([item for inputs, _ in rounds for item in inputs], ragged.stack_rows(rows))
