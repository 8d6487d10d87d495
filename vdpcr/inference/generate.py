"""Free-form answers from a generative model, by beam search. One beam is greedy search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from vdpcr.batching.collator import Collator
from vdpcr.batching.prefetch import move_to_device
from vdpcr.batching.template import Context, EncoderInput
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data.coreferent_rounds import CoreferentRounds
from vdpcr.data.dialogs import RoundKey
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore
from vdpcr.history_rules import select_history
from vdpcr.models.layers import gather_rows
from vdpcr.models.model import Model
from vdpcr.models.optimization import compute_inference_token_budget
from vdpcr.models.outputs import OutputSelection

MAX_NEW_TOKENS, MAX_BEAMS = 20, 100


class _Beam(NamedTuple):
    log_probability: float
    token_ids: list[int]


@dataclass
class _BeamSearch:
    context: Context
    active_beams: list[_Beam] = field(default_factory=lambda: [_Beam(0, [])])
    best_finished: _Beam = field(default_factory=lambda: _Beam(-np.inf, []))

    def update_beams(self, beams: list[_Beam], eos_id: int) -> None:
        finished = [beam for beam in beams if beam.token_ids[-1] == eos_id]
        self.best_finished = max([self.best_finished, *finished])
        # Extending a beam only lowers its probability.
        threshold = self.best_finished.log_probability
        self.active_beams = [beam for beam in beams if beam.log_probability > threshold]


def check_beam_count(beam_count: int) -> None:
    if not 1 <= beam_count <= MAX_BEAMS:
        raise InputError(f"{beam_count} beams. Give 1 to {MAX_BEAMS}.")


@torch.inference_mode()
def generate_answers(
    model: Model,
    dialogs: TokenizedDialogs,
    keys: Sequence[RoundKey],
    store: FeatureStore | None = None,
    coreferent_rounds: CoreferentRounds | None = None,
    beam_count: int = 1,
) -> list[str]:
    """The most likely answer found for each question, of 1 to MAX_NEW_TOKENS tokens."""
    if not model.template.is_generative:
        raise InputError(
            "This model only ranks answers. Use a generative one, like vlm or vd_bert_gen."
        )
    check_beam_count(beam_count)
    collator = model.backbone.create_collator(store, dialogs)
    model.backbone.enable_prefix_cache()
    tokens_per_search = model.config.max_length + 2 * beam_count * MAX_NEW_TOKENS
    batch_size = max(1, compute_inference_token_budget(model) // tokens_per_search)
    answers = []
    for start in tqdm(range(0, len(keys), batch_size), "generate", disable=None, leave=False):
        searches = []
        for key in keys[start : start + batch_size]:
            history = select_history(model.history_rule, key, coreferent_rounds or {})
            context = model.template.build_question_context(
                dialogs, key, history, MAX_NEW_TOKENS + 1
            )
            searches.append(_BeamSearch(context))
        for allowed_mask in _build_allowed_masks(model):
            if not (unfinished := [search for search in searches if search.active_beams]):
                break
            _extend_beams(model, collator, unfinished, allowed_mask, beam_count)
        decode = model.tokenizer.backend.decode
        answers += [decode(search.best_finished.token_ids[:-1]).strip() for search in searches]
    return answers


def _build_allowed_masks(model: Model) -> list[Tensor]:
    """For each position in an answer, a [vocab_size] mask of the tokens that may be generated."""
    tokenizer = model.tokenizer
    token_ids = torch.arange(model.config.vocab_size, device=model.device)
    excluded_ids = token_ids.new_tensor(model.template.excluded_ids)
    is_text = ~torch.isin(token_ids, excluded_ids) & (token_ids < len(tokenizer))
    is_eos = token_ids == tokenizer.sep_id
    return [is_text, *[is_text | is_eos] * (MAX_NEW_TOKENS - 1), is_eos]


def _extend_beams(
    model: Model,
    collator: Collator,
    searches: list[_BeamSearch],
    allowed_mask: Tensor,
    beam_count: int,
) -> None:
    eos_id = model.tokenizer.sep_id
    inputs = [
        EncoderInput(
            search.context, [np.array([*beam.token_ids, eos_id]) for beam in search.active_beams]
        )
        for search in searches
    ]
    batch = move_to_device(collator.collate(inputs, include_eos=True), model.device)
    assert batch.targets is not None
    last_predictors = batch.targets.last_predictor_indices
    pooled_states = model.backbone(batch, OutputSelection(pooled_states=True)).pooled_states
    logits = model.backbone.compute_token_logits(gather_rows(pooled_states, last_predictors))
    log_probabilities = logits.float().log_softmax(dim=1).masked_fill(~allowed_mask, -np.inf)
    top = log_probabilities.topk(min(beam_count, len(allowed_mask)))
    continuations = zip(top.values.tolist(), top.indices.tolist(), strict=True)
    for search in searches:
        extended = [
            _Beam(beam.log_probability + log_probability, [*beam.token_ids, token_id])
            for beam in search.active_beams
            for log_probability, token_id in zip(*next(continuations), strict=True)
        ]
        search.update_beams(sorted(extended, reverse=True)[:beam_count], eos_id)
