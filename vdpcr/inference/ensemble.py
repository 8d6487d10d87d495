"""Averaging several models' scores."""

from collections.abc import Sequence

import numpy as np

from vdpcr import ragged
from vdpcr.data.dialogs import RoundKey
from vdpcr.data.scores import Scores
from vdpcr.errors import InputError


def average_scores(members: Sequence[Scores]) -> Scores:
    """The logarithm of the mean of each model's softmax over a round's options.

    As logarithms, unlikely options do not round to a tie. The result has the rounds of the member
    with the fewest, as when some members score only the rounds with relevance labels.
    """
    keys = min((member.keys for member in members), key=len)
    member_rows = [dict(zip(member.keys, member.values, strict=True)) for member in members]
    if not all(rows.keys() >= set(keys) for rows in member_rows):
        raise InputError("An ensemble's members must score the same rounds. Score them again.")

    def average_round(key: RoundKey) -> np.ndarray:
        scores = np.array([rows[key] for rows in member_rows], np.float64)
        log_probabilities = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        return np.logaddexp.reduce(log_probabilities, axis=0) - np.log(len(members))

    return Scores(keys, ragged.stack_rows([average_round(key) for key in keys]))
