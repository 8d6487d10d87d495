"""Phase 0: the coreference loss on whole dialogs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vdpcr.batching.collator import Batch
from vdpcr.batching.spans import SpanBatch, SpanCandidates, SpanPruning, collate_spans
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data.mentions import Clusters
from vdpcr.features.store import FeatureStore
from vdpcr.models.model import Model
from vdpcr.training.losses import compute_coreference_loss
from vdpcr.training.objectives.base import Objective


@dataclass
class LabeledSpans:
    spans: SpanBatch
    cluster_ids: Tensor
    """[spans]."""

    @classmethod
    def collate(
        cls,
        dialogs: Sequence[tuple[SpanCandidates, Clusters]],
        batch: Batch,
        pruning: SpanPruning,
        input_indices: np.ndarray | None = None,
    ) -> Self:
        cluster_ids = [candidates.get_cluster_ids(clusters) for candidates, clusters in dialogs]
        spans = collate_spans(
            [candidates for candidates, _ in dialogs], batch, pruning, input_indices
        )
        return cls(spans, torch.from_numpy(np.concatenate(cluster_ids)))


@dataclass
class MicroBatch:
    batch: Batch
    labels: LabeledSpans
    step_dialog_count: int


class CoreferenceObjective(Objective):
    """An example is a dialog, with its entry in `labels`."""

    def __init__(
        self,
        model: Model,
        dialog_sets: Sequence[TokenizedDialogs],
        labels: Mapping[int, Clusters],
        store: FeatureStore | None,
        mention_weight: float,
    ) -> None:
        super().__init__(model, store, *dialog_sets)
        self.labels, self.mention_weight = labels, mention_weight
        self.dialogs_by_image = {
            image_id: dialogs for dialogs in dialog_sets for image_id in dialogs.image_ids.tolist()
        }
        self.image_ids = np.array(sorted(self.dialogs_by_image))

    def __len__(self) -> int:
        return len(self.image_ids)

    def prepare_step(
        self,
        example_indices: np.ndarray,
        epoch: int,
        rng: np.random.Generator,
        local_slice: slice = slice(None),
    ) -> list[MicroBatch]:
        inputs = [
            self.model.template.build_dialog_input(self.dialogs_by_image[image_id], image_id)
            for image_id in self.image_ids[example_indices[local_slice]].tolist()
        ]
        micro_batches = []
        # Half of the budget is reserved for the span pairs.
        for chunk in self.collator.split_batches(inputs, max(1, self.max_batch_tokens // 2)):
            labeled = []
            for item in chunk:
                image_id = item.context.image_id
                candidates = SpanCandidates(self.dialogs_by_image[image_id], item)
                labeled.append((candidates, self.labels[image_id]))
            batch = self.collator.collate(chunk)
            labels = LabeledSpans.collate(labeled, batch, self.model.span_head.pruning)
            micro_batches.append(MicroBatch(batch, labels, len(example_indices)))
        return micro_batches

    def compute_losses(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        labels = micro_batch.labels
        output = self.model(micro_batch.batch, labels.spans).coreference
        loss = compute_coreference_loss(output, labels.cluster_ids, self.mention_weight)
        return {"pcr": loss / micro_batch.step_dialog_count}
