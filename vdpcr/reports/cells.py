"""From metrics to the cells of a table."""

import hashlib

from vdpcr.metrics.ratio_metric import RatioMetric
from vdpcr.metrics.summary import get_display_scale
from vdpcr.reports.table import SIGNIFICANT_MARK, Cell

SIGNIFICANCE_LEVEL = 0.01
TEST_NOTE = f"(paired t-test over dialogs, p < {SIGNIFICANCE_LEVEL})."
PRONOUN_METRICS = ("precision", "recall", "f1")
HEADINGS = {
    "precision": "P",
    "recall": "R",
    "f1": "F1",
    "ndcg": "NDCG",
    "mrr": "MRR",
    "r1": "R@1",
    "r5": "R@5",
    "r10": "R@10",
    "mean_rank": "Mean rank",
}


def build_metric_cell(
    metric: RatioMetric | None, quoted: str = "", name: str = "", mark: str = ""
) -> Cell:
    """With the metric's `name`, the cell can be the best of its column."""
    if not metric:
        return Cell(quoted=quoted)
    cell = Cell.from_estimate(metric.estimate(), quoted, mark, get_display_scale(name))
    group = name
    if name and name not in PRONOUN_METRICS:
        # The denominators of a ranking metric are each dialog's count of scored rounds.
        group += hashlib.sha256(metric.denominators[0].tobytes()).hexdigest()
    return cell._replace(comparison_group=group, is_lower_better=name == "mean_rank")


def build_difference_cell(
    metric: RatioMetric | None, baseline: RatioMetric | None, quoted: str = ""
) -> Cell:
    """`metric - baseline`, marked if it is significant."""
    if not (metric and baseline):
        return Cell(quoted=quoted)
    mark = SIGNIFICANT_MARK * is_significant(metric.run_paired_test(baseline)[1])
    return Cell.from_estimate(metric.estimate_difference(baseline), quoted, mark)


def build_spread_cell(metric: RatioMetric | None) -> Cell:
    """The sample standard deviation over seeds, in percent."""
    if not metric or len(values := metric.compute_seed_values()) < 2:
        return Cell()
    return Cell(100 * float(values.std(ddof=1)))


def is_significant(p_value: float | None) -> bool:
    return p_value is not None and p_value < SIGNIFICANCE_LEVEL
