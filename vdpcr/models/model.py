"""A backbone and, optionally, a span head."""

from dataclasses import dataclass
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vdpcr.batching.collator import Batch
from vdpcr.batching.spans import SpanBatch
from vdpcr.batching.template import Template
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.errors import InputError
from vdpcr.history_rules import HISTORY_RULES, HistoryRule
from vdpcr.models.backbones import BACKBONES
from vdpcr.models.config import CoreferenceConfig, ModelConfig
from vdpcr.models.layers import Dropout
from vdpcr.models.outputs import OutputSelection
from vdpcr.models.span_head import CoreferenceOutput, SpanHead


@dataclass
class ModelOutput:
    scores: Tensor | None
    """[candidates], if the batch has any."""
    log_likelihoods: Tensor | None
    coreference: CoreferenceOutput | None
    masked_losses: dict[str, Tensor]


class Model(nn.Module):
    def __init__(self, config: ModelConfig, tokenizer: DialogTokenizer) -> None:
        super().__init__()
        self.config, self.tokenizer = config, tokenizer
        self.custom_history_rule: HistoryRule | None = None
        self.backbone = BACKBONES[config.backbone](config, tokenizer)
        if coreference := config.coreference_config:
            input_size = len(coreference.heads) * config.head_size or config.hidden_size
            self.span_head = SpanHead(input_size, coreference)

    def forward(self, batch: Batch, spans: SpanBatch | None = None) -> ModelOutput:
        """Score the batch's candidates, if it has any, and link `spans`, if they are given."""
        coreference = self.config.coreference_config
        heads = coreference.heads if spans and coreference else []
        selection = OutputSelection(
            scores=batch.has_candidates, token_states=bool(spans) and not heads, heads=heads
        )
        output = self.backbone(batch, selection)
        span_input = output.head_outputs if heads else output.token_states
        links = self.span_head(span_input, spans) if spans else None
        return ModelOutput(output.scores, output.log_likelihoods, links, output.masked_losses)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def template(self) -> Template:
        return self.backbone.template

    @property
    def history_rule(self) -> HistoryRule:
        if rule := HISTORY_RULES.get(self.config.history, self.custom_history_rule):
            return rule
        raise InputError(
            f"This model was trained with the history rule {self.config.history!r}, which is its "
            "author's own code, and a model directory never runs code. Supply the rule, as "
            f"history_rule= or --history-rule FILE.py:{self.config.history}."
        )

    def copy_with_config(self, config: ModelConfig | None = None, **changes: Any) -> "Model":
        """A model with `config` and `changes`, which has this one's weights wherever they fit.

        Its other weights are initialized. So is a span head that is named in `changes`, unless it
        can be continued.
        """
        config = msgspec.structs.replace(config or self.config, **changes)
        model = create_empty_model(config, self.tokenizer)
        model.custom_history_rule = self.custom_history_rule
        resets_span_head = "coreference_config" in changes and not self.can_continue_span_head(
            config.coreference_config
        )
        shapes = {name: weight.shape for name, weight in model.state_dict().items()}
        copied = {
            name: weight
            for name, weight in self.state_dict().items()
            if shapes.get(name) == weight.shape
            and not (resets_span_head and name.startswith("span_head."))
        }
        new_modules = (name.rpartition(".")[0] for name in shapes if name not in copied)
        for module_name in dict.fromkeys(new_modules):
            model.get_submodule(module_name).reset_parameters()  # type: ignore[operator]
        model.load_state_dict(copied, strict=False)
        return model

    def can_continue_span_head(self, target: CoreferenceConfig | None) -> bool:
        """Whether this model is a resolver whose span head has the input and sizes of `target`."""
        if self.config.can_rank or not (source := self.config.coreference_config) or not target:
            return False
        fields = ("heads", "hidden_size", "feature_size")
        return all(getattr(source, field) == getattr(target, field) for field in fields)

    def set_backbone_dropout(self, rate: float) -> None:
        for module in self.backbone.modules():
            if isinstance(module, Dropout):
                module.training_rate = rate


class _SkipInitialization(TorchFunctionMode):
    """Sampling 250M values only to overwrite them takes seconds, as does the meta device."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def create_empty_model(config: ModelConfig, tokenizer: DialogTokenizer) -> Model:
    """A model whose weights are uninitialized, and take no memory until they are written."""
    with _SkipInitialization():
        return Model(config, tokenizer)
