"""The base model and phase 1: answer ranking, with masked losses, coreference and distillation."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vdpcr import ragged
from vdpcr.batching.collator import Batch
from vdpcr.batching.masking import Mask
from vdpcr.batching.spans import SpanCandidates
from vdpcr.batching.template import EncoderInput, RoundInputs, concatenate_rounds
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import RankingTrainingConfig
from vdpcr.data.mentions import Clusters
from vdpcr.features.store import FeatureStore
from vdpcr.history_rules import select_history
from vdpcr.models.layers import gather_rows
from vdpcr.models.model import Model
from vdpcr.models.optimization import compute_inference_token_budget
from vdpcr.training.losses import (
    compute_coreference_loss,
    compute_listnet_loss,
    compute_nsp_loss,
    compute_softmax_loss,
)
from vdpcr.training.negative_sampling import NegativeSampler, SampledRound
from vdpcr.training.objectives.base import Objective
from vdpcr.training.objectives.coreference import LabeledSpans
from vdpcr.training.round_sampling import RoundSampler


class CoreferenceSupervision(NamedTuple):
    labels: Mapping[int, Clusters]
    weight: float
    mention_weight: float


class Distillation(NamedTuple):
    teacher: Model
    weight: float


@dataclass
class MicroBatch:
    batch: Batch
    score_indices: Tensor
    """[rounds, options]: each option's index among the batch's scores."""
    log_q: Tensor
    """[rounds, options]."""
    loss_scales: dict[str, float]
    """Each loss's weight, divided by its count in the whole step."""
    labels: LabeledSpans | None
    teacher_inputs: tuple[list[Batch], Tensor] | None
    """The teacher's batches and score indices."""


class RankingObjective(Objective):
    """An example is a dialog, with sampled negatives for one of its rounds per epoch.

    A backbone that shares rounds is trained on all of them.
    """

    def __init__(
        self,
        model: Model,
        dialogs: TokenizedDialogs,
        store: FeatureStore | None,
        config: RankingTrainingConfig,
        seed: int,
        coreference: CoreferenceSupervision | None = None,
        distillation: Distillation | None = None,
        lm_weight: float = 0,
    ) -> None:
        super().__init__(model, store, dialogs)
        self.dialogs, self.config, self.distillation = dialogs, config, distillation
        self.lm_weight = lm_weight
        self.round_sampler = RoundSampler(dialogs, seed)
        self.negative_sampler = NegativeSampler(dialogs, config.wrong_answers, config.favour_common)
        self.coreference = coreference if coreference and coreference.weight else None
        if distillation:
            self.teacher_collator = distillation.teacher.backbone.create_collator(store, dialogs)

    def __len__(self) -> int:
        return len(self.round_sampler)

    def prepare_step(
        self,
        example_indices: np.ndarray,
        epoch: int,
        rng: np.random.Generator,
        local_slice: slice = slice(None),
    ) -> list[MicroBatch]:
        rounds_by_dialog = [self._select_rounds(index, epoch) for index in example_indices.tolist()]
        samples = [self.negative_sampler.sample(i, rng) for i in chain(*rounds_by_dialog)]
        rounds = [self._build_inputs(self.model, sample) for sample in samples]
        step = concatenate_rounds(rounds)
        masks = self.collator.sample_masks(step.inputs, _find_positives(step), self.config, rng)
        loss_scales = self._compute_loss_scales(samples, len(example_indices), masks)

        round_offsets = ragged.compute_offsets([len(indices) for indices in rounds_by_dialog])
        input_offsets = ragged.compute_offsets([len(inputs) for inputs, _ in rounds])[round_offsets]
        local_dialogs = np.arange(len(example_indices))[local_slice]
        local_inputs = step.inputs[
            input_offsets[local_dialogs[0]] : input_offsets[local_dialogs[-1] + 1]
        ]
        batch_count = len(self.collator.split_batches(local_inputs, self.max_batch_tokens))
        micro_batches = []
        # A dialog stays in one micro-batch, since the softmax compares a round's options.
        for indices in np.array_split(local_dialogs, min(batch_count, len(local_dialogs))):
            bounds = [indices[0], indices[-1] + 1]
            round_slice, input_slice = slice(*round_offsets[bounds]), slice(*input_offsets[bounds])
            last_rounds = round_offsets[indices + 1] - 1 - round_slice.start
            micro_batch = self._collate(
                samples[round_slice], rounds[round_slice], last_rounds, loss_scales
            )
            local_masks = {name: input_masks[input_slice] for name, input_masks in masks.items()}
            self.collator.apply_masks(micro_batch.batch, step.inputs[input_slice], local_masks)
            micro_batches.append(micro_batch)
        return micro_batches

    def _select_rounds(self, dialog_index: int, epoch: int) -> list[int]:
        if self.model.template.shares_rounds:
            return self.round_sampler.get_rounds(dialog_index).tolist()
        return [self.round_sampler.sample(dialog_index, epoch)]

    def _compute_loss_scales(
        self, samples: list[SampledRound], dialog_count: int, masks: Mapping[str, list[Mask]]
    ) -> dict[str, float]:
        # The softmax loss has one term per round, and the NSP loss one per option.
        term_count = 1 if self.model.template.shares_context else len(samples[0].options)
        answers = self.dialogs.get_tokens(np.array([sample.options[0] for sample in samples]))
        loss_scales = {
            "answer": 1 / (len(samples) * term_count),
            "lm": self.lm_weight / sum(map(len, answers)),
            "pcr": self.coreference.weight / dialog_count if self.coreference else 0,
            "distillation": self.distillation.weight / len(samples) if self.distillation else 0,
        }
        for name, input_masks in masks.items():
            masked_count = sum(len(mask.indices) for mask in input_masks)
            loss_scales[name] = self.config.masked_weight / max(1, masked_count)
        return loss_scales

    def compute_losses(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        # The teacher runs first, so that its peak memory does not add to the saved activations.
        teacher_logits, labels = self._compute_teacher_logits(micro_batch), micro_batch.labels
        output = self.model(micro_batch.batch, labels.spans if labels else None)
        scores = gather_rows(output.scores, micro_batch.score_indices)
        shares_context = self.model.template.shares_context
        compute_answer_loss = compute_softmax_loss if shares_context else compute_nsp_loss
        losses = {"answer": compute_answer_loss(scores - micro_batch.log_q), **output.masked_losses}
        if self.lm_weight:
            losses["lm"] = -output.log_likelihoods[micro_batch.score_indices[:, 0]].sum()
        if labels and self.coreference:
            losses["pcr"] = compute_coreference_loss(
                output.coreference, labels.cluster_ids, self.coreference.mention_weight
            )
        if teacher_logits is not None:
            losses["distillation"] = compute_listnet_loss(scores, teacher_logits)
        return {name: loss * micro_batch.loss_scales[name] for name, loss in losses.items()}

    def _build_inputs(self, model: Model, sample: SampledRound) -> RoundInputs:
        key = self.dialogs.get_round_key(sample.round_index)
        history = select_history(model.history_rule, key, {})
        return model.template.build_round_inputs(
            self.dialogs, sample.round_index, history, sample.options
        )

    def _collate(
        self,
        samples: list[SampledRound],
        rounds: list[RoundInputs],
        last_rounds: np.ndarray,
        loss_scales: dict[str, float],
    ) -> MicroBatch:
        combined = concatenate_rounds(rounds)
        batch = self.collator.collate(combined.inputs)
        return MicroBatch(
            batch,
            torch.from_numpy(combined.score_indices),
            torch.from_numpy(np.array([sample.log_q for sample in samples], np.float32)),
            loss_scales,
            self._collate_labels(batch, combined.inputs, _find_positives(combined)[last_rounds]),
            self._collate_teacher_inputs(samples),
        )

    def _collate_labels(
        self, batch: Batch, inputs: list[EncoderInput], input_indices: np.ndarray
    ) -> LabeledSpans | None:
        """`input_indices` has, for each dialog, the input with its last round's ground truth."""
        if not self.coreference:
            return None
        labeled = []
        for item in (inputs[index] for index in input_indices):
            image_id, answer_index = item.context.image_id, item.context.utterance_indices[-1] + 1
            is_answered = answer_index < len(self.dialogs.get_utterance_indices(image_id))
            include_answer = is_answered and not self.model.template.shares_context
            candidates = SpanCandidates(self.dialogs, item, include_answer)
            labeled.append((candidates, self.coreference.labels[image_id]))
        return LabeledSpans.collate(labeled, batch, self.model.span_head.pruning, input_indices)

    def _collate_teacher_inputs(
        self, samples: list[SampledRound]
    ) -> tuple[list[Batch], Tensor] | None:
        if not self.distillation:
            return None
        teacher, collator = self.distillation.teacher, self.teacher_collator
        inputs, score_indices = concatenate_rounds(
            [self._build_inputs(teacher, s) for s in samples]
        )
        chunks = collator.split_batches(inputs, compute_inference_token_budget(teacher))
        return [collator.collate(chunk) for chunk in chunks], torch.from_numpy(score_indices)

    def _compute_teacher_logits(self, micro_batch: MicroBatch) -> Tensor | None:
        """[rounds, options], or None without distillation."""
        if not (micro_batch.teacher_inputs and self.distillation):
            return None
        (batches, score_indices), teacher = micro_batch.teacher_inputs, self.distillation.teacher
        with torch.no_grad(), torch.autocast(self.model.device.type, enabled=False):
            return torch.cat([teacher(batch).scores for batch in batches])[score_indices]


def _find_positives(rounds: RoundInputs) -> np.ndarray:
    """[rounds]: the index of the input that has each round's ground truth."""
    candidate_ends = np.cumsum([len(item.candidates) for item in rounds.inputs])
    return candidate_ends.searchsorted(rounds.score_indices[:, 0], side="right")
