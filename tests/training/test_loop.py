"""The training loop: model selection, logging, seeds and divergence."""

import math

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import JOINT_CONFIG, TRAINING_CONFIG, generate_dialogs, tokenize_dialogs
from vdpcr.errors import InputError
from vdpcr.training.loop import ModelSelection, train
from vdpcr.training.objectives.dense import DenseObjective
from vdpcr.training.objectives.ranking import RankingObjective


@pytest.fixture
def dialogs(model, tmp_path):
    return tokenize_dialogs(generate_dialogs(dialog_count=8), model, tmp_path, dense=True)


def compute_step_loss(objective):
    micro_batches = objective.prepare_step(np.arange(4), 0, np.random.default_rng(0))
    return sum(sum(objective.compute_losses(item).values()) for item in micro_batches).item()


def test_train_reduces_loss_logs_and_keeps_best_weights(model, dialogs, store, tmp_path):
    objective = DenseObjective(model, [dialogs], store, {})
    initial_loss, metric_values, biases = compute_step_loss(objective), iter([0.1, 0.3, 0.2]), []

    def compute_metrics(frozen):
        biases.append(frozen.backbone.nsp_head.text_pooler.bias.clone())
        return {"mrr": next(metric_values)}

    config = replace(TRAINING_CONFIG, epochs=6, validations=3, dropout=0.0)
    selection, log_directory = ModelSelection("mrr", compute_metrics), tmp_path / "tensorboard"
    best_metrics = train(
        model, objective, config, selection, precision="float32", log_directory=log_directory
    )
    assert best_metrics == {"mrr": 0.3}
    assert compute_step_loss(objective) < initial_loss
    final_bias = model.backbone.nsp_head.text_pooler.bias
    assert [torch.equal(bias, final_bias) for bias in biases] == [False, True, False]
    events = EventAccumulator(str(log_directory)).Reload()
    assert [event.step for event in events.Scalars("validation/mrr")] == [4, 8, 12]
    assert "loss/dense" in events.Tags()["scalars"]


def test_bfloat16_training_autocasts_and_reduces_loss(model, dialogs, store):
    objective, output_dtypes = DenseObjective(model, [dialogs], store, {}), set()
    initial_loss = compute_step_loss(objective)
    with model.backbone.text_encoder.layers[0].q_proj.register_forward_hook(
        lambda _module, _inputs, output: output_dtypes.add(output.dtype)
    ):
        config = replace(TRAINING_CONFIG, epochs=6, dropout=0.0)
        train(model, objective, config, precision="bfloat16")
    assert output_dtypes == {torch.bfloat16}
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert compute_step_loss(objective) < initial_loss


def test_seed_determines_weights(model, dialogs, store):
    def train_copy(seed):
        copy = model.copy_with_config()
        objective = RankingObjective(copy, dialogs, store, JOINT_CONFIG, seed)
        train(copy, objective, JOINT_CONFIG, seed=seed)
        return copy.backbone.nsp_head.text_pooler.weight

    expected = train_copy(1)
    assert torch.equal(train_copy(1), expected)
    assert not torch.equal(train_copy(2), expected)


def test_non_finite_loss_raises(model, dialogs, store):
    model.backbone.nsp_head.classifier.bias.data.fill_(math.nan)
    with pytest.raises(InputError, match="not finite"):
        train(model, DenseObjective(model, [dialogs], store, {}), TRAINING_CONFIG)
