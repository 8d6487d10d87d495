"""The coreference losses, against values that are derived by hand."""

import math

import pytest
import torch

from vdpcr.models.span_head import CoreferenceOutput
from vdpcr.training.losses import compute_antecedent_loss, compute_mention_loss


def test_antecedent_loss_matches_equation_3():
    pad, exp = -math.inf, math.exp
    scores = torch.tensor([[0, pad, pad, pad], [0, 1, pad, pad], [0, 2, -1, pad], [0, 0.5, 3, 1]])
    antecedents = torch.tensor([[0, 0, 0], [0, 1, 1], [0, 1, 2], [2, 1, 0]])
    output = CoreferenceOutput(torch.empty(0), torch.tensor([0, 2, 3, 5]), antecedents, scores)
    # Top spans 0, 2 and 3 corefer. Span 1 is in no cluster, and span 0 has no antecedent.
    likelihood = 1 / (1 + exp(1)) * exp(2) / (1 + exp(2) + exp(-1))
    likelihood *= (exp(0.5) + exp(1)) / (1 + exp(0.5) + exp(3) + exp(1))
    actual = compute_antecedent_loss(output, torch.tensor([1, 2, 0, 1, 2, 1]))
    assert actual.item() == pytest.approx(-math.log(likelihood))


def test_mention_loss_labels_clustered_spans_as_positive():
    # The probabilities of being a mention are 3/4, 9/10 and 1/5. The first two are in clusters.
    scores, unused = torch.tensor([3, 9, 1 / 4]).log(), torch.empty(0)
    output = CoreferenceOutput(scores, unused, unused, unused)
    actual = compute_mention_loss(output, torch.tensor([1, 2, 0]))
    assert actual.item() == pytest.approx(-math.log(3 / 4 * 9 / 10 * 4 / 5))
