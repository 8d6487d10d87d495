"""The interface between a training stage and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.features.store import FeatureStore
from vdpcr.models.model import Model
from vdpcr.training.memory import compute_token_budget


class Objective(ABC):
    """The loop sets `max_batch_tokens` and `collator.use_varlen_attention` for its precision."""

    def __init__(
        self, model: Model, store: FeatureStore | None, *dialog_sets: TokenizedDialogs
    ) -> None:
        self.model = model
        self.collator = model.backbone.create_collator(store, *dialog_sets)
        self.max_batch_tokens = compute_token_budget(model)

    @abstractmethod
    def __len__(self) -> int:
        """The number of examples in an epoch."""

    @abstractmethod
    def prepare_step(
        self,
        example_indices: np.ndarray,
        epoch: int,
        rng: np.random.Generator,
        local_slice: slice = slice(None),
    ) -> Sequence[Any]:
        """The micro-batches of `example_indices[local_slice]`, each of which fits in memory.

        What is sampled for an example, and its weight in the loss, do not depend on `local_slice`.
        """

    @abstractmethod
    def compute_losses(self, micro_batch: Any) -> dict[str, Tensor]:
        """The micro-batch's contribution to each of the step's weighted losses."""
