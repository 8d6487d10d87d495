"""Training in two processes, against training in one."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import ROOT


@pytest.fixture(scope="module")
def output_directory(golden_directory, store, tmp_path_factory):
    """Has STAGE_N for each stage: the model trained by N processes, or the initial one for 0."""
    directory = tmp_path_factory.mktemp("distributed")
    command = [sys.executable, "-m", "tests.training.run_distributed"]
    command += [golden_directory, store.path, directory]
    subprocess.run(command, cwd=ROOT, check=True, timeout=600)
    return directory


def load_matrices(model_directory):
    """Biases are excluded: a softmax ignores some, and Adam amplifies their rounding errors."""
    weights = load_file(model_directory / "model.safetensors").values()
    return torch.cat([weight.flatten() for weight in weights if weight.ndim > 1])


@pytest.mark.parametrize("stage", ["joint", "shared", "resolver", "dense", "generative"])
def test_weights_match_single_process(output_directory, stage):
    initial, expected, actual = (
        load_matrices(output_directory / f"{stage}_{world_size}") for world_size in (0, 1, 2)
    )
    assert (actual - expected).norm() < 1e-3 * (expected - initial).norm()


def test_validation_scores_each_round_once(output_directory):
    first_shard, second_shard, expected = (
        json.loads((output_directory / f"rounds_{name}.json").read_text())
        for name in ("0_of_2", "1_of_2", "0_of_1")
    )
    assert first_shard and second_shard
    assert first_shard + second_shard == expected
    cards = [(output_directory / f"joint_{size}/README.md").read_text() for size in (1, 2)]
    assert "| mrr |" in cards[0] and cards[0].replace("joint_1", "joint_2") == cards[1]


def test_sigterm_saves_resumable_state(output_directory):
    assert "Stopped by SIGTERM" in (output_directory / "sigterm_error.txt").read_text()
    expected, actual = (
        (output_directory / f"{stage}_2/model.safetensors").read_bytes()
        for stage in ("joint", "resumed")
    )
    assert actual == expected
