"""The listwise losses, and the lists that they are computed on."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch

from tests.helpers import GOLDEN, TRAINING_CONFIG, generate_dialogs, tokenize_dialogs
from vdpcr.training.loop import train
from vdpcr.training.losses import LIST_LOSSES, compute_listnet_loss
from vdpcr.training.objectives.dense import DenseObjective


@pytest.mark.parametrize("name", ["listnet", "listmle", "approx_ndcg", "kl"])
def test_loss_matches_released_code(name):
    case = json.loads((GOLDEN / "ranking_losses.json").read_text())
    scores, relevance = torch.tensor(case["scores"]), torch.tensor(case["relevance"])
    if name == "kl":  # ListNet minus a constant.
        loss = compute_listnet_loss(scores, relevance) - compute_listnet_loss(relevance, relevance)
    else:
        loss = LIST_LOSSES[name](scores, relevance)
    assert loss.shape == ()
    assert loss.item() == pytest.approx(case[name], abs=1e-4, rel=1e-4)


@pytest.mark.parametrize("loss", ["listnet", "listmle", "approx_ndcg"])
@pytest.mark.parametrize("model_fixture", ["model", "vd_bert"])
def test_training_reduces_loss(request, store, tmp_path, model_fixture, loss):
    model = request.getfixturevalue(model_fixture)
    dialogs = tokenize_dialogs(generate_dialogs(2, 2, option_count=6), model, tmp_path, dense=True)
    objective = DenseObjective(model, [dialogs], store, {}, loss)

    def compute_loss():
        micro_batches = objective.prepare_step(np.arange(2), 0, np.random.default_rng(0))
        return sum(objective.compute_losses(batch)["dense"].item() for batch in micro_batches)

    initial_loss = compute_loss()
    train(model, objective, msgspec.structs.replace(TRAINING_CONFIG, epochs=8, dropout=0.0))
    assert compute_loss() < initial_loss


def test_list_size_keeps_relevant_options_and_samples_others(vd_bert, store, tmp_path):
    content = generate_dialogs(1, 1, option_count=100)
    dialogs = tokenize_dialogs(content, vd_bert, tmp_path, dense=True)
    relevance = [0.5 * (option < 7 or option == dialogs.gt_indices[0]) for option in range(100)]
    rounds = dialogs.rounds.drop_columns("relevance").append_column("relevance", [[relevance]])
    objective = DenseObjective(vd_bert, [replace(dialogs, rounds=rounds)], store, {}, list_size=30)
    (first,), (second,) = (
        objective.prepare_step(np.arange(1), 0, np.random.default_rng(seed)) for seed in (0, 1)
    )
    assert len(first.relevance) == 30 and first.relevance.sum() == sum(relevance) + 0.5
    assert first.batches[0].input_ids.tolist() != second.batches[0].input_ids.tolist()
