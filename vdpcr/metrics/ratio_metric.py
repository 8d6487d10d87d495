"""A metric with each dialog's contribution, so that models can be compared dialog by dialog."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from vdpcr.metrics.intervals import Estimate, divide_counts, run_bootstrap


@dataclass(frozen=True)
class RatioMetric:
    """The mean over seeds of sum(numerators) / sum(denominators). Both are [seeds, dialogs]."""

    numerators: np.ndarray
    denominators: np.ndarray

    def __bool__(self) -> bool:
        return bool(self.denominators.any())

    def estimate(self) -> Estimate:
        return _estimate_sum([self], [1])

    def estimate_difference(self, other: "RatioMetric") -> Estimate:
        """`self - other`, with both resampled on the same dialogs."""
        return _estimate_sum([self, other], [1, -1])

    def run_paired_test(self, other: "RatioMetric") -> tuple[float, float | None]:
        """`self - other`, and its two-sided p-value from a paired t-test over dialogs.

        The p-value is None if fewer than two dialogs contribute to either metric.
        """
        difference = float(self.compute_seed_values().mean() - other.compute_seed_values().mean())
        masks = [metric.denominators.any(axis=0) for metric in (self, other)]
        dialog_count = min(int(mask.sum()) for mask in masks)
        if dialog_count < 2:
            return difference, None
        dialog_mask = masks[0] | masks[1]
        differences = self._linearize(dialog_mask) - other._linearize(dialog_mask)
        if np.allclose(differences, 0):
            return difference, 1.0
        if np.allclose(differences, differences[0]):
            # Without variance the t statistic is undefined. This is the exact sign test.
            return difference, 2.0 ** (1 - dialog_count)
        return difference, float(stats.ttest_1samp(differences, 0).pvalue)

    def compute_seed_values(self) -> np.ndarray:
        """[seeds]."""
        return divide_counts(self.numerators.sum(axis=1), self.denominators.sum(axis=1))

    def _linearize(self, dialog_mask: np.ndarray) -> np.ndarray:
        """[selected dialogs]: values whose mean is the metric, by the delta method.

        With equal denominators they are the dialogs' own ratios. Otherwise the mean of those ratios
        is another statistic, such as macro F1, whose difference can have the opposite sign.
        """
        ratios = self.compute_seed_values()[:, None]
        denominators = self.denominators[:, dialog_mask]
        residuals = self.numerators[:, dialog_mask] - ratios * denominators
        scaled = divide_counts(dialog_mask.sum() * residuals, denominators.sum(1, keepdims=True))
        return (ratios + scaled).mean(axis=0)


def _estimate_sum(metrics: list[RatioMetric], signs: list[int]) -> Estimate:
    numerators = np.vstack([metric.numerators for metric in metrics])
    denominators = np.vstack([metric.denominators for metric in metrics])
    seed_counts = np.array([len(metric.numerators) for metric in metrics])
    weights = np.repeat(signs / seed_counts, seed_counts)
    totals = np.vstack([numerators, denominators]).T[denominators.any(axis=0)]
    return run_bootstrap(totals, lambda sums: weights @ divide_counts(*np.split(sums, 2)))
