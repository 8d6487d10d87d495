"""VD-BERT's generative stage: predict each token of the ground-truth answer, and its end."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from vdpcr.batching.collator import Batch
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.features.store import FeatureStore
from vdpcr.history_rules import select_history
from vdpcr.models.model import Model
from vdpcr.training.objectives.base import Objective
from vdpcr.training.round_sampling import RoundSampler


@dataclass
class MicroBatch:
    batch: Batch
    step_token_count: int


class GenerationObjective(Objective):
    """An example is a dialog, of which each epoch samples one round."""

    def __init__(
        self, model: Model, dialogs: TokenizedDialogs, store: FeatureStore | None, seed: int
    ) -> None:
        super().__init__(model, store, dialogs)
        self.dialogs, self.round_sampler = dialogs, RoundSampler(dialogs, seed)

    def __len__(self) -> int:
        return len(self.round_sampler)

    def prepare_step(
        self,
        example_indices: np.ndarray,
        epoch: int,
        rng: np.random.Generator,
        local_slice: slice = slice(None),
    ) -> list[MicroBatch]:
        dialogs, template, inputs = self.dialogs, self.model.template, []
        for dialog_index in example_indices.tolist():
            index = self.round_sampler.sample(dialog_index, epoch)
            history = select_history(self.model.history_rule, dialogs.get_round_key(index), {})
            ground_truth = dialogs.options[index][[dialogs.gt_indices[index]]]
            inputs += template.build_round_inputs(dialogs, index, history, ground_truth).inputs
        token_count = sum(len(item.candidates[0]) for item in inputs)
        return [
            MicroBatch(self.collator.collate(chunk, include_eos=True), token_count)
            for chunk in self.collator.split_batches(inputs[local_slice], self.max_batch_tokens)
        ]

    def compute_losses(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        return {"token": -self.model(micro_batch.batch).scores.sum() / micro_batch.step_token_count}
