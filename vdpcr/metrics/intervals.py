"""Metrics with 95% intervals, from a bootstrap over dialogs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLE_COUNT = 2000
_MAX_BATCH_VALUES = 2**20


class Estimate(NamedTuple):
    """`low` and `high` are None if fewer than two dialogs contribute to `value`."""

    value: float
    low: float | None = None
    high: float | None = None

    def scale_interval(self, factor: float = 1) -> tuple[float, float] | None:
        if self.low is None or self.high is None:
            return None
        return factor * self.low, factor * self.high


def run_bootstrap(totals: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    """`statistic` maps the column sums of `totals`, [dialogs, columns], to a value.

    It is vectorized: it gets [columns], or [columns, resamples].
    """
    value, count = float(statistic(totals.sum(axis=0))), len(totals)
    if count < 2:
        return Estimate(value)

    def compute_statistic(indices: np.ndarray, axis: int) -> np.ndarray:
        # A matmul with each dialog's multiplicity is several times as fast as a gather.
        multiplicities = np.apply_along_axis(np.bincount, axis, indices, minlength=count)
        return statistic((multiplicities @ totals).T)

    interval = stats.bootstrap(
        (np.arange(count),),
        compute_statistic,
        n_resamples=RESAMPLE_COUNT,
        batch=max(1, _MAX_BATCH_VALUES // count),
        method="percentile",
        rng=0,
    ).confidence_interval
    return Estimate(value, float(interval.low), float(interval.high))


def divide_counts(numerators: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`numerators / counts`, which is 0 where a count is 0."""
    return numerators / np.maximum(counts, 1)
