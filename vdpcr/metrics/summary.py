"""A summary of metrics: their values, the counts behind them, then `intervals`."""

from collections.abc import Mapping
from typing import Any

from vdpcr.metrics.ratio_metric import RatioMetric

METRIC_NAMES = ("ndcg", "mrr", "r1", "r5", "r10", "mean_rank", "precision", "recall", "f1")
_COUNT_NOTES = {
    "ignored_rows": "Rows outside --dialogs, which are ignored: {}",
    "missing_rounds": "Rounds without a row, so only NDCG is computed: {}",
}


def summarize_ratios(metrics: Mapping[str, RatioMetric], **counts: int) -> dict[str, Any]:
    """`intervals` omits each metric to which fewer than two dialogs contribute."""
    estimates = {name: metric.estimate() for name, metric in metrics.items()}
    intervals = {name: estimate.scale_interval() for name, estimate in estimates.items()}
    return {
        **{name: estimate.value for name, estimate in estimates.items()},
        **counts,
        "intervals": {name: list(bounds) for name, bounds in intervals.items() if bounds},
    }


def get_metric_values(summary: Mapping[str, Any]) -> dict[str, float]:
    """The metrics of `summary`, without its counts and intervals."""
    return {name: summary[name] for name in METRIC_NAMES if name in summary}


def get_display_scale(metric_name: str) -> int:
    """Fractions are shown as percentages."""
    return 1 if metric_name == "mean_rank" else 100


def format_summary(summary: Mapping[str, Any]) -> str:
    lines = [f"{'':17}  95% interval"] if summary["intervals"] else []
    for name, value in get_metric_values(summary).items():
        scale = get_display_scale(name)
        bounds = (f"{scale * bound:.2f}" for bound in summary["intervals"].get(name, ()))
        lines.append(f"{name:10} {scale * value:6.2f}  {' to '.join(bounds)}".rstrip())
    notes = (note.format(summary[key]) for key, note in _COUNT_NOTES.items() if summary.get(key))
    return "\n".join([*lines, *notes])
