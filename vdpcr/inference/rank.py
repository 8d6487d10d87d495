"""Scoring each option of each round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from vdpcr import ragged
from vdpcr.batching.collator import Batch
from vdpcr.batching.prefetch import prefetch
from vdpcr.batching.template import EncoderInput, concatenate_rounds
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data.coreferent_rounds import CoreferentRounds
from vdpcr.data.scores import Scores
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore
from vdpcr.history_rules import select_history
from vdpcr.models.model import Model
from vdpcr.models.optimization import compute_inference_token_budget

# A job collates about this many options per round, to bound the memory of its inputs.
_OPTIONS_PER_JOB_ROUND = 100
# A shared context is encoded again for each chunk of its candidates. This size avoids that for
# VisDial's rounds, even where a CPU's batches are smaller.
_MIN_CHUNK_TOKENS = 2**13


class _Job(NamedTuple):
    """Shard `shard_index` of the batches of a group of rounds."""

    group_index: int
    shard_index: int
    shard_count: int


@dataclass
class _PreparedJob:
    batches: list[Batch]
    score_indices: np.ndarray | None
    """[rounds, options]: each option's index in its group's scores. Only the last shard has it."""


@torch.inference_mode()
def score_rounds(
    model: Model,
    dialogs: TokenizedDialogs,
    store: FeatureStore | None = None,
    coreferent_rounds: CoreferentRounds | None = None,
    round_indices: Sequence[int] | np.ndarray | None = None,
) -> Scores:
    """Score these rounds, by default all, under the model's history rule.

    A rule that uses coreference needs `coreferent_rounds`, from `find_coreferent_rounds`.
    """
    if not model.config.can_rank:
        raise InputError("This model is not trained to rank. Use base, mb_jc or another ranker.")
    indices = np.arange(len(dialogs.rounds)) if round_indices is None else np.asarray(round_indices)
    if not len(indices):
        raise InputError(f"{dialogs.source}: no round has answer options, so none can be ranked.")
    collator, template = model.backbone.create_collator(store, dialogs), model.template
    max_batch_tokens = compute_inference_token_budget(model)
    rounds_per_group = 64 if template.shares_context else 12
    groups = np.array_split(indices, math.ceil(len(indices) / rounds_per_group))
    jobs = []
    for group_index, group in enumerate(groups):
        option_count = dialogs.option_counts[group].sum()
        shard_count = math.ceil(option_count / (rounds_per_group * _OPTIONS_PER_JOB_ROUND))
        jobs += [_Job(group_index, index, shard_count) for index in range(shard_count)]

    @lru_cache(maxsize=1)
    def plan_batches(group_index: int) -> tuple[list[list[EncoderInput]], np.ndarray]:
        rounds = []
        for index in groups[group_index]:
            key, options = dialogs.get_round_key(index), dialogs.options[index]
            history = select_history(model.history_rule, key, coreferent_rounds or {})
            rounds.append(template.build_round_inputs(dialogs, index, history, options))
        inputs, score_indices = concatenate_rounds(rounds)
        chunk_tokens = max(max_batch_tokens, _MIN_CHUNK_TOKENS)
        chunks = [c for item in inputs for c in collator.split_candidates(item, chunk_tokens)]
        return collator.split_batches(chunks, max_batch_tokens), score_indices

    def prepare_job(job: _Job) -> _PreparedJob:
        plan, score_indices = plan_batches(job.group_index)
        start, end = (len(plan) * (job.shard_index + side) // job.shard_count for side in (0, 1))
        is_last = job.shard_index == job.shard_count - 1
        batches = [collator.collate(inputs) for inputs in plan[start:end]]
        return _PreparedJob(batches, score_indices if is_last else None)

    group_scores, batch_scores = [], []
    with tqdm(desc="rank", total=len(indices), unit="round", disable=None, leave=False) as progress:
        for prepared in prefetch(prepare_job, jobs, model.device):
            batch_scores += [model(batch).scores for batch in prepared.batches]
            if prepared.score_indices is not None:
                group_scores.append((torch.cat(batch_scores), prepared.score_indices))
                batch_scores = []
                progress.update(len(prepared.score_indices))
    # Scores stay on the device until here, so that it is never synchronized.
    arrays = [(scores.cpu().numpy(), rows) for scores, rows in group_scores]
    values = ragged.stack_rows([scores[row] for scores, rows in arrays for row in rows])
    if not np.isfinite(ragged.flatten_rows(values)).all():
        raise InputError("The model gives scores that are not finite. Train or convert it again.")
    return Scores([dialogs.get_round_key(index) for index in indices.tolist()], values)
