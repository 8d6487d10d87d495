"""What all training stages share: their inputs, the initial model, and saving the result."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from vdpcr.batching.spans import SpanPruning
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.checkpoints.model_card import format_model_card
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.config import ImageStreamConfig, Precision, Scoring, SpanHeadConfig, TrainingConfig
from vdpcr.data.heads import SelectedHeads
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore
from vdpcr.history_rules import RuleReference
from vdpcr.io.provenance import Provenance
from vdpcr.io.reading import read_json
from vdpcr.models.backbones import BACKBONES
from vdpcr.models.config import CoreferenceConfig
from vdpcr.models.lora import add_lora_adapters
from vdpcr.models.model import Model
from vdpcr.runtime import get_default_device
from vdpcr.training.distributed import get_rank
from vdpcr.training.loop import ModelSelection, train
from vdpcr.training.objectives.base import Objective
from vdpcr.training.state import StateFile
from vdpcr.training.validation import ResolverValidation

_SAVED_ANSWER_COUNT = 500


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """The fields from `objective` to `image_stream` are those of the model's ModelSpec."""

    output: Path
    inputs: Mapping[str, Sequence[Path]]
    """By the roles of `JobPlanner.get_training_inputs`."""
    objective: str
    settings: Mapping[str, Any]
    backbone: str = "vilbert"
    scoring: Scoring | None = None
    history: str = "all"
    span_head: SpanHeadConfig | None = None
    image_stream: ImageStreamConfig | None = None
    seed: int = 0
    precision: Precision = "auto"
    data_description: str = ""
    """For the model card."""
    provenance: Provenance | None = None
    log_directory: Path | None = None
    state_directory: Path | None = None
    """This model's own directory for the state of unfinished training. It needs `provenance`."""
    save_minutes: float = 15
    activation_memory_gb: float | None = None
    min_resolver_f1: float = 0

    def get_input(self, role: str) -> Path | None:
        return next(iter(self.inputs.get(role, ())), None)

    def parse_settings[T: TrainingConfig](self, config_type: type[T]) -> T:
        fields = {key: self.settings[key] for key in config_type.__struct_fields__}
        return msgspec.convert(fields, config_type)

    def open_dialogs(self, role: str) -> list[TokenizedDialogs]:
        return [TokenizedDialogs.open(path) for path in self.inputs.get(role, ())]

    @cached_property
    def store(self) -> FeatureStore | None:
        return FeatureStore(path) if (path := self.get_input("features")) else None

    @cached_property
    def resolver_validation(self) -> ResolverValidation:
        (dialogs,), (documents,) = self.inputs["vispro_val"], self.inputs["vispro_val_documents"]
        return ResolverValidation(dialogs, documents, self.store)

    def create_model(self, can_rank: bool = True) -> Model:
        """The start model, with this job's backbone, scoring, history rule and span head.

        A span head that this job does not train is removed: it would not follow the backbone.
        """
        start = load_model(self.inputs["start"][0])
        config = BACKBONES[self.backbone].adapt_config(start.config, self.store, self.image_stream)
        if self.store:
            start.backbone.create_collator(self.store)  # Refuses other features than its own.
        coreference_config = self._create_coreference_config()
        torch.manual_seed(self.seed)
        model = start.copy_with_config(
            config,
            backbone=self.backbone,
            extractor=self.store.extractor if self.store else config.extractor,
            can_rank=can_rank,
            scoring=self.scoring or config.scoring,
            history=self.history,
            coreference_config=coreference_config,
        )
        if rule_path := self.get_input("history_rule"):
            model.custom_history_rule = RuleReference(self.history, rule_path).load_rule()
        if self.span_head:
            model.span_head.set_dropout(self.span_head.dropout)
            if self.span_head.mention_weight and not start.can_continue_span_head(
                coreference_config
            ):
                model.span_head.initialize_for_mention_loss()
        if lora_rank := self.settings.get("lora_rank"):
            add_lora_adapters(model.backbone, lora_rank)
        return model.to(get_default_device())

    def _create_coreference_config(self) -> CoreferenceConfig | None:
        if not (sizes := self.span_head):
            return None
        heads = read_json(path, SelectedHeads).heads if (path := self.get_input("heads")) else []
        pruning = SpanPruning(sizes.spans_per_token, sizes.max_antecedents)
        hidden_size = sizes.hidden_on_heads if heads else sizes.hidden
        return CoreferenceConfig(hidden_size, sizes.feature_size, heads, pruning)

    def train_and_save(self, objective: Objective, selection: ModelSelection | None) -> None:
        model, config, state_file = objective.model, self.parse_settings(TrainingConfig), None
        if self.state_directory and self.provenance:
            state_path = self.state_directory / f"{self.provenance.cache_key}.pt"
            state_file = StateFile(state_path, self.save_minutes)
        metrics = train(
            model,
            objective,
            config,
            selection,
            seed=self.seed,
            precision=self.precision,
            log_directory=self.log_directory,
            state_file=state_file,
            activation_memory_gb=self.activation_memory_gb,
        )
        if self.span_head and self.span_head.tune_threshold:
            tuned_metrics = self.resolver_validation.tune_threshold(model, self.precision)
            metrics = metrics if model.config.can_rank else tuned_metrics
        if metrics.get("f1", 1) < self.min_resolver_f1:
            raise InputError(
                f"{self.output.name}: pronoun F1 on VisPro val is {metrics['f1']:.3f}, below "
                f"min_resolver_f1 ({self.min_resolver_f1}), so it is not saved and labels nothing. "
                "Raise its epochs, head_rate or span_head.mention_weight."
            )
        if get_rank() == 0:
            self._save_model(model, metrics, len(objective), config.epochs)

    def _save_model(
        self, model: Model, metrics: Mapping[str, Any], example_count: int, epoch_count: int
    ) -> None:
        origin = self.provenance and self.provenance.origin
        data = (
            f"{self.data_description} It was trained from `{self.inputs['start'][0].name}` on "
            f"{example_count:,} examples an epoch. Epochs: {epoch_count}. Seed: {self.seed}."
        ) + f" Its weights descend from {origin}." * bool(origin)
        card = format_model_card(self.output.name, model, data, metrics)
        can_rank = model.config.can_rank
        answers = _list_frequent_answers(self.open_dialogs("dialogs")[0]) if can_rank else []
        save_model(model, self.output, card, answers, self.get_input("resolver"), self.provenance)
        if self.state_directory:
            shutil.rmtree(self.state_directory)


def _list_frequent_answers(dialogs: TokenizedDialogs) -> list[str]:
    text_indices = np.flatnonzero(dialogs.ground_truth_counts)
    order = np.argsort(-dialogs.ground_truth_counts[text_indices], stable=True)
    answers = dialogs.get_texts(text_indices[order[:_SAVED_ANSWER_COUNT]])
    return list(dict.fromkeys(map(str.strip, answers)))
