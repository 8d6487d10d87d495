"""Each optimizer setting, on a case whose expected value is derived in the test."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from tests.helpers import TRAINING_CONFIG
from vdpcr.training.loop import train
from vdpcr.training.objectives.base import Objective
from vdpcr.training.optimizer import compute_learning_rate

BASE_CONFIG = replace(TRAINING_CONFIG, batch_size=1, warmup=0, weight_decay=0, encoder_rate=0.1)
ENCODER_MATRIX = "backbone.text_encoder.layers.0.q_proj.weight"
ENCODER_BIAS = "backbone.text_encoder.layers.0.q_proj.bias"
ENCODER_NORM = "backbone.text_encoder.layers.0.output_norm.weight"


class ConstantGradientObjective(Objective):
    """Every weight has the gradient g, so AdamW subtracts `rate * g / (g + epsilon)` from it."""

    def __init__(self, model, store, gradient):
        super().__init__(model, store)
        self.gradient, self.history = gradient, []

    def __len__(self):
        return 1

    def prepare_step(self, *_):
        return [None]

    def compute_losses(self, _):
        self.record_weights()
        return {"sum": self.gradient * sum(weight.sum() for weight in self.model.parameters())}

    def record_weights(self):
        weights = self.model.named_parameters()
        self.history.append({name: weight.flatten()[0].item() for name, weight in weights})


@pytest.fixture
def train_from_ones(model, store):
    """Returns each parameter's value before the first step and after every step."""

    def run_training(gradient=1.0, **settings):
        for weight in model.parameters():
            torch.nn.init.ones_(weight)
        objective = ConstantGradientObjective(model, store, gradient)
        train(model, objective, replace(BASE_CONFIG, **settings), precision="float32")
        objective.record_weights()
        return objective.history

    return run_training


def test_learning_rate_warms_up_and_decays_to_floor():
    config = replace(TRAINING_CONFIG, floor_rate=0.2)
    rates = [compute_learning_rate(1, step, 100, config) for step in (1, 10, 11, 56, 90, 100)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0.2, 0.2])


def test_steps_follow_learning_rate_schedule(train_from_ones):
    # Nine of the schedule's ten steps run. Two are warmup, then the rate falls by an eighth of its
    # peak per step until it reaches the floor.
    history = train_from_ones(epochs=9, schedule_epochs=10, warmup=0.2, floor_rate=0.04)
    rates = -np.diff([weights[ENCODER_MATRIX] for weights in history])
    expected = [0.05, 0.1, 0.1, 0.0875, 0.075, 0.0625, 0.05, 0.04, 0.04]
    assert rates == pytest.approx(expected, abs=1e-5)


def test_head_rate_applies_to_span_head_only(train_from_ones):
    weights = train_from_ones(head_rate=0.3)[-1]
    expected = {name: 0.7 if name.startswith("span_head.") else 0.9 for name in weights}
    assert 0.7 in expected.values()
    assert weights == pytest.approx(expected, abs=1e-5)


def test_weight_decay_skips_biases_and_norms(train_from_ones):
    weights = train_from_ones(gradient=0.0, weight_decay=0.5)[-1]
    actual = [weights[name] for name in (ENCODER_MATRIX, ENCODER_BIAS, ENCODER_NORM)]
    assert actual == pytest.approx([1 - 0.1 * 0.5, 1, 1])


def test_gradient_equal_to_epsilon_halves_step(train_from_ones):
    assert train_from_ones(gradient=1e-6)[-1][ENCODER_MATRIX] == pytest.approx(0.95, abs=1e-5)
