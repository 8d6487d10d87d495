"""Comparing two models dialog by dialog."""

import numpy as np
import pytest
from scipy import stats

from vdpcr.metrics.ratio_metric import RatioMetric


def test_difference_interval_and_t_test_are_paired():
    rng, denominators = np.random.default_rng(0), np.ones((1, 200))
    baseline_values = rng.random((1, 200))
    improved_values = baseline_values + rng.normal(0.01, 0.01, 200)
    baseline = RatioMetric(baseline_values, denominators)
    improved = RatioMetric(improved_values, denominators)
    value, low, high = improved.estimate_difference(baseline)
    assert 0.007 < low < value < high < 0.013
    _, p_value = improved.run_paired_test(baseline)
    expected = stats.ttest_rel(improved_values[0], baseline_values[0]).pvalue
    assert p_value == pytest.approx(expected, abs=0)
