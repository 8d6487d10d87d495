"""The CPU implementation of dropout."""

import pytest
import torch

from vdpcr.models.layers import apply_dropout


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_zeroes_at_rate_and_rescales(rate):
    torch.manual_seed(0)
    outputs = apply_dropout(torch.ones(100_001, 4), rate)
    assert outputs.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (outputs == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.005)
