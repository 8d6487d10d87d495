"""Phase 2: a listwise loss on a round's relevance labels, with a pruned history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from vdpcr.batching.collator import Batch
from vdpcr.batching.prefetch import move_to_device
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import ListLoss, Precision
from vdpcr.data.coreferent_rounds import CoreferentRounds
from vdpcr.data.dialogs import UNKNOWN_GT_INDEX
from vdpcr.features.store import FeatureStore
from vdpcr.history_rules import select_history
from vdpcr.models.layers import gather_rows
from vdpcr.models.model import Model
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.training.losses import LIST_LOSSES
from vdpcr.training.objectives.base import Objective

_SCALE_FIT_ROUND_COUNT = 20


@dataclass
class MicroBatch:
    """One round's options."""

    batches: list[Batch]
    score_indices: Tensor
    """[options]: each one's index among the scores of `batches`."""
    relevance: Tensor
    """[options]."""
    step_round_count: int


class DenseObjective(Objective):
    """An example is a round with relevance labels, with `list_size` of its options, or all."""

    def __init__(
        self,
        model: Model,
        dialog_sets: Sequence[TokenizedDialogs],
        store: FeatureStore | None,
        coreferent_rounds: CoreferentRounds,
        loss: ListLoss = "listnet",
        list_size: int | None = None,
    ) -> None:
        super().__init__(model, store, *dialog_sets)
        self.coreferent_rounds = coreferent_rounds
        self.compute_list_loss, self.list_size = LIST_LOSSES[loss], list_size
        self.rounds = [
            (dialogs, index)
            for dialogs in dialog_sets
            for index in dialogs.dense_round_indices.tolist()
        ]

    def __len__(self) -> int:
        return len(self.rounds)

    def prepare_step(
        self,
        example_indices: np.ndarray,
        epoch: int,
        rng: np.random.Generator,
        local_slice: slice = slice(None),
    ) -> list[MicroBatch]:
        rounds = [self.rounds[index] for index in example_indices.tolist()]
        orders = [rng.permutation(dialogs.options[index].argsort()) for dialogs, index in rounds]
        return [
            self._prepare_round(dialogs, index, order, len(rounds))
            for (dialogs, index), order in zip(
                rounds[local_slice], orders[local_slice], strict=True
            )
        ]

    def _prepare_round(
        self, dialogs: TokenizedDialogs, round_index: int, order: np.ndarray, step_round_count: int
    ) -> MicroBatch:
        """`order` is a random permutation, which fills the list and breaks ListMLE's ties."""
        relevance = dialogs.get_relevance(round_index).copy()
        if (gt_index := dialogs.gt_indices[round_index]) != UNKNOWN_GT_INDEX:
            relevance[gt_index] = 1
        selected = order[np.argsort(relevance[order] == 0, stable=True)][: self.list_size]
        key = dialogs.get_round_key(round_index)
        history = select_history(self.model.history_rule, key, self.coreferent_rounds)
        inputs, score_indices = self.model.template.build_round_inputs(
            dialogs, round_index, history, dialogs.options[round_index][selected]
        )
        # Only the last batch is not recomputed, so the batches are filled from the end.
        chunks = self.collator.split_batches(inputs[::-1], self.max_batch_tokens, balance=False)
        return MicroBatch(
            [self.collator.collate(chunk[::-1]) for chunk in chunks[::-1]],
            torch.from_numpy(score_indices),
            torch.from_numpy(relevance[selected]),
            step_round_count,
        )

    def compute_losses(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        # The loss needs every score before any gradient. Activation checkpointing keeps only the
        # last batch's activations, and recomputes the others, with the same dropout.
        *earlier_batches, last_batch = micro_batch.batches
        scores = [
            # The tensor argument tells `checkpoint` which device's random state to save.
            checkpoint(
                lambda _, batch: self.model(batch).scores,
                batch.input_ids,
                batch,
                use_reentrant=False,
            )
            for batch in earlier_batches
        ]
        scores.append(self.model(last_batch).scores)
        option_scores = gather_rows(torch.cat(scores), micro_batch.score_indices)
        loss = self.compute_list_loss(option_scores, micro_batch.relevance)
        return {"dense": loss / micro_batch.step_round_count}

    @torch.no_grad()
    def fit_scale(self, precision: Precision) -> None:
        """Multiply the model's scores by the factor that minimizes the loss. No rank changes.

        ListNet's optimum has scores within 1 of each other, and phase 1 leaves them many times as
        far apart. A short finetune would otherwise damage the backbone to shrink them.
        """
        device, factors = self.model.device, torch.logspace(-3, 0, 31)
        frozen = optimize_for_inference(self.model, precision, device)
        losses = torch.zeros(len(factors))
        example_indices = np.arange(min(len(self), _SCALE_FIT_ROUND_COUNT))
        for micro_batch in self.prepare_step(example_indices, 0, np.random.default_rng(0)):
            batches = move_to_device(micro_batch.batches, device)
            scores = torch.cat([frozen(batch).scores for batch in batches]).cpu()
            scores, relevance = scores[micro_batch.score_indices], micro_batch.relevance
            losses += torch.stack([self.compute_list_loss(k * scores, relevance) for k in factors])
        self.model.backbone.scale_scores(factors[losses.argmin()].item())
