"""Averaging several models' scores."""

import numpy as np
import pytest

from vdpcr.data.scores import Scores
from vdpcr.errors import InputError
from vdpcr.inference.ensemble import average_scores


def test_ensemble_averages_probabilities_by_round():
    first = Scores([(1, 1), (1, 2)], np.log([[0.5, 0.5], [0.9, 0.1]]) + 3)
    second = Scores([(1, 2), (1, 1)], np.log([[0.5, 0.5], [0.2, 0.8]]))
    actual = np.exp(average_scores([first, second]).values)
    np.testing.assert_allclose(actual, [[0.35, 0.65], [0.7, 0.3]])
    subset = average_scores([first, Scores([(1, 2)], np.zeros((1, 2)))])
    assert subset.keys == [(1, 2)]
    np.testing.assert_allclose(np.exp(subset.values), [[0.7, 0.3]])
    with pytest.raises(InputError, match="same rounds"):
        average_scores([first, Scores([(1, 3)], np.zeros((1, 2)))])
