"""A model directory's README.md, which the Hugging Face Hub shows as its card."""

from collections.abc import Mapping
from typing import Any

from huggingface_hub import ModelCardData

from vdpcr.metrics.summary import get_display_scale, get_metric_values
from vdpcr.models.model import Model

_COUNT_DESCRIPTIONS = {
    "rounds": "rounds of the tuning dialogs",
    "dense_rounds": "of them with relevance labels",
    "gold_pairs": "pronoun pairs of the validation dialogs",
}


def format_model_card(name: str, model: Model, data: str, metrics: Mapping[str, Any]) -> str:
    """`metrics` is the summary on the dialogs that selected the weights."""
    config = model.config
    inputs = f"features from `{config.extractor}`" if config.feature_size else "only text"
    paragraphs = [
        f"# {name}",
        f"A {model.backbone.title} of {config.num_hidden_layers} layers and hidden size "
        f"{config.hidden_size}, which reads {inputs}. Its scoring is `{config.scoring}` and its "
        f"history rule `{config.history}`."
        + " It has a span head." * bool(config.coreference_config)
        + " Open it with `vdpcr.load` or `vdpcr ask`.",
        "## Data",
        data,
        "## Validation",
        _format_validation(name, metrics) if metrics else "No metric was measured.",
    ]
    metadata = ModelCardData(library_name="vdpcr", language="en", tags=["visual-dialog"])
    return "\n\n".join([f"---\n{metadata.to_yaml()}\n---", *paragraphs]) + "\n"


def _format_validation(name: str, metrics: Mapping[str, Any]) -> str:
    counts = ", ".join(
        f"{metrics[key]:,} {unit}" for key, unit in _COUNT_DESCRIPTIONS.items() if metrics.get(key)
    )
    lines = [
        f"Measured on {counts}. The weights were selected on these, so they are not the model's "
        f"reported scores: those are in its run's `metrics/{name}.json`. Values are percentages, "
        "except for a mean rank.",
        "",
        "| metric | value | 95% interval |",
        "| --- | --- | --- |",
    ]
    for metric, value in get_metric_values(metrics).items():
        scale = get_display_scale(metric)
        bounds = (f"{scale * bound:.2f}" for bound in metrics.get("intervals", {}).get(metric, ()))
        lines.append(f"| {metric} | {scale * value:.2f} | {' to '.join(bounds)} |")
    return "\n".join(lines)
