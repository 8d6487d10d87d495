"""The interface of a backbone. No caller depends on which one it has."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor, nn

from vdpcr.batching.collator import Batch, Collator
from vdpcr.batching.template import Template
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.config import ImageStreamConfig
from vdpcr.errors import InputError
from vdpcr.features.extractors import PUBLISHED, are_extractors_compatible
from vdpcr.features.store import FeatureStore
from vdpcr.models.config import ModelConfig
from vdpcr.models.outputs import EncoderOutput, OutputSelection


class Backbone(nn.Module, ABC):
    """A network with its input template, image input, masking and pooling."""

    title: str

    def __init__(self, config: ModelConfig, tokenizer: DialogTokenizer) -> None:
        super().__init__()
        self.config, self.tokenizer = config, tokenizer

    @classmethod
    @abstractmethod
    def adapt_config(
        cls, start: ModelConfig, store: FeatureStore | None, image_stream: ImageStreamConfig | None
    ) -> ModelConfig:
        """The config with which this backbone is trained from `start`, on the images in `store`."""

    @abstractmethod
    def _create_template(self) -> Template: ...

    @abstractmethod
    def _create_collator(
        self, store: FeatureStore | None, use_varlen_attention: bool
    ) -> Collator: ...

    @abstractmethod
    def forward(self, batch: Batch, selection: OutputSelection) -> EncoderOutput: ...

    @abstractmethod
    def compute_token_logits(self, hidden_states: Tensor) -> Tensor:
        """[tokens, hidden_size] of the last layer to [tokens, vocab_size]."""

    @abstractmethod
    def scale_scores(self, factor: float) -> None:
        """Multiply the output of the head that gives the scores, if it has one, by `factor`."""

    @abstractmethod
    def supports_varlen_attention(self, device: torch.device, dtype: torch.dtype) -> bool: ...

    def enable_prefix_cache(self) -> None:
        """Let a frozen model reuse the prefixes of its previous batch, if they are reusable."""

    def list_head_parameters(self) -> list[nn.Parameter]:
        """Those that are trained at `head_rate`."""
        return []

    @property
    def block_count(self) -> int:
        """The BERT blocks whose activations take as much memory as this backbone's."""
        return self.config.num_hidden_layers

    @cached_property
    def template(self) -> Template:
        return self._create_template()

    def create_collator(
        self, store: FeatureStore | None, *dialog_sets: TokenizedDialogs
    ) -> Collator:
        """Raises InputError unless the features and the dialogs are valid inputs for this model."""
        store = store if self.config.feature_size else None
        if self.config.feature_size:
            self._check_store(store)
        for dialogs in dialog_sets:
            dialogs.check_tokenizer(self.tokenizer)
            if store:
                store.check_image_ids(dialogs.image_ids.tolist(), dialogs.source)
        parameter = next(self.parameters())
        use_varlen_attention = self.supports_varlen_attention(parameter.device, parameter.dtype)
        return self._create_collator(store, use_varlen_attention)

    def _check_store(self, store: FeatureStore | None) -> None:
        config = self.config
        if store is None:
            raise InputError("This model reads images, but has no feature store. Give one.")
        if not are_extractors_compatible(config.extractor, store.extractor):
            raise InputError(
                f"{store.path}: features from {store.extractor}, but the model was trained on "
                f"features from {config.extractor}. Use those."
            )
        if config.extractor == PUBLISHED and not store.has_boxes:
            raise InputError(
                f"{store.path}: no boxes, but the model is a converted checkpoint that was "
                "trained with them. Import features that have boxes."
            )
        if store.feature_size != config.feature_size:
            raise InputError(
                f"{store.path}: regions have {store.feature_size} values, but the model reads "
                f"{config.feature_size}. Use the features that it was trained on."
            )
