"""Which of a round's options a step trains on."""

from typing import NamedTuple

import numpy as np

from vdpcr.data.dialogs import Dialogs


class SampledRound(NamedTuple):
    round_index: int
    options: np.ndarray
    """[1 + negatives] indices of `texts`, with the ground truth first."""
    log_q: np.ndarray
    """Each option's log-probability of being sampled as a negative, up to a constant.

    The sampled softmax subtracts it from the scores (the logQ correction).
    """


class NegativeSampler:
    """An option's weight is `(1 + n) ** power`, if it is the ground truth of `n` rounds.

    Frequent answers are the hardest negatives, and are short, so few are needed.
    """

    def __init__(self, dialogs: Dialogs, negative_count: int, power: float) -> None:
        self._dialogs = dialogs
        self._negative_count = min(negative_count, int(dialogs.option_counts.max()) - 1)
        self._weights = (1.0 + dialogs.ground_truth_counts) ** power if power else None

    def sample(self, round_index: int, rng: np.random.Generator) -> SampledRound:
        options, count = self._dialogs.options[round_index], self._negative_count
        gt_index = self._dialogs.gt_indices[round_index]
        negatives = np.sort(np.delete(options, gt_index))
        if self._weights is None or count >= len(negatives):
            sampled = np.concatenate([options[[gt_index]], rng.permutation(negatives)[:count]])
            # A round with too few options is padded, and an infinite log_q cancels the padding.
            padding = 0, 1 + count - len(sampled)
            log_q = np.pad(np.zeros(len(sampled)), padding, constant_values=np.inf)
            return SampledRound(round_index, np.pad(sampled, padding, "edge"), log_q)
        # Priority sampling (Duffield, Lund and Thorup, 2007) gives the inclusion probabilities.
        priorities = self._weights[negatives] / (1 - rng.random(len(negatives)))
        *selected, threshold_index = np.argsort(-priorities)[: count + 1]
        sampled = np.concatenate([options[[gt_index]], negatives[selected]])
        probabilities = np.minimum(1, self._weights[sampled] / priorities[threshold_index])
        return SampledRound(round_index, sampled, np.log(probabilities))
