"""`vdpcr train`, on a tiny demo run."""

import shlex
import shutil
import subprocess
import sys

import pytest

from tests.helpers import parse_planned_outputs, read_tree, run_snakemake, write_json
from vdpcr.steps.init import copy_workflow

CONFIG = {
    "run": "t",
    "demo": {"train": 60, "val": 4, "test": 5},
    "seeds": [0, 7],
    "threads": 1,
    "gpu": False,
    "scoring": "shared",
    "tuning": {"dialogs": 4, "dense_dialogs": 1},
    "image_stream": {"width": 8, "heads": 1, "feed_forward": 8, "co_width": 8, "co_heads": 1},
    "base": {"epochs": 1, "validations": 1, "validation_rounds": 2},
}
CONFIG_NAME = "my config.yaml"
MODEL = "results/t/models/base"


def run_train(project, *arguments, expected_status=0):
    """Returns stderr."""
    command = [sys.executable, "-m", "vdpcr", "train", *arguments, "--config", CONFIG_NAME]
    process = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert process.returncode == expected_status, process.stderr
    return process.stderr


def get_error_message(project, *arguments):
    message = run_train(project, *arguments, expected_status=1)
    assert message.startswith("error: ") and message.count("error: ") == 1
    assert "Traceback" not in message
    return message


def run_workflow(project, *arguments):
    options = ["--snakefile", project / "Snakefile", "--configfile", project / CONFIG_NAME]
    return run_snakemake(project, *options, *arguments)


def read_weights(model_directory):
    return (model_directory / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def untrained_project(tmp_path_factory):
    """It has the inputs of `base`, built by the command that `vdpcr train` prints."""
    directory = tmp_path_factory.mktemp("project")
    copy_workflow(directory)
    write_json(directory / CONFIG_NAME, CONFIG)
    command = shlex.split(get_error_message(directory, "base").splitlines()[-1])
    process = subprocess.run(
        [sys.executable, "-m", *command], cwd=directory, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-4000:]
    return directory


@pytest.fixture(scope="module")
def trained_project(untrained_project, tmp_path_factory):
    """Snakemake has trained `base` in it."""
    directory = shutil.copytree(untrained_project, tmp_path_factory.mktemp("trained") / "project")
    run_workflow(directory, "--", MODEL)
    return directory


def test_missing_inputs_are_listed_in_snakemake_command(untrained_project):
    message = get_error_message(untrained_project, "m_s", "--seed", "7")
    options, _, targets = message.splitlines()[-1].partition(" -- ")
    assert shlex.split(options) == ["snakemake", "--cores", "all", "--configfile", CONFIG_NAME]
    assert sorted(targets.split()) == [
        "results/t/data/tokens/vispro_train",
        "results/t/data/tokens/vispro_val",
        "results/t/seed_7/models/base",
    ]
    assert "m_s has 3 missing inputs" in message


def test_model_matches_snakemake_job_and_is_up_to_date(
    untrained_project, trained_project, tmp_path
):
    project = shutil.copytree(untrained_project, tmp_path / "project")
    run_train(project, "base")
    assert read_weights(project / MODEL) == read_weights(trained_project / MODEL)
    scores = "scores/base/val.0_of_4.parquet"
    outputs = parse_planned_outputs(run_workflow(project, "-n", "--", MODEL, f"results/t/{scores}"))
    assert outputs == {"data/tokens/val", scores}


def test_existing_model_is_replaced_only_with_force(trained_project, tmp_path):
    project = shutil.copytree(trained_project, tmp_path / "project")
    write_json(project / CONFIG_NAME, CONFIG | {"base": CONFIG["base"] | {"epochs": 2}})
    assert "--force" in get_error_message(project, "base")
    assert read_tree(project / "results") == read_tree(trained_project / "results")

    run_train(project, "base", "--force")
    assert read_weights(project / MODEL) != read_weights(trained_project / MODEL)
    assert "Nothing to be done" in run_workflow(project, "-n", "--", MODEL)


def test_output_option_leaves_run_unchanged(trained_project, tmp_path):
    project = shutil.copytree(trained_project, tmp_path / "project")
    run_train(project, "base", "--seed", "7", "-o", tmp_path / "model")
    assert read_weights(tmp_path / "model") != read_weights(project / MODEL)
    assert read_tree(project / "results") == read_tree(trained_project / "results")
    assert not (project / "results/t/seed_7").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["mb_jcc"], "Unknown model 'mb_jcc'. Did you mean mb_jc? The valid names are base, "),
        (["fusion"], "fusion is not trained"),
        (["base", "--seed", "9"], "--seed 9 is not one of the config's `seeds`, [0, 7]"),
    ],
)
def test_invalid_argument_prints_one_line(tmp_path, arguments, expected):
    write_json(tmp_path / CONFIG_NAME, CONFIG)
    (line,) = get_error_message(tmp_path, *arguments).splitlines()
    assert expected in line


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"base: {epochs: 1", f"{CONFIG_NAME}: not valid YAML"),
        (b"run: \xff", f"{CONFIG_NAME}: not valid YAML"),
        (b"run: 2026-13-01", f"{CONFIG_NAME}: not valid YAML"),
        (b"- run", f"{CONFIG_NAME}: a config is a mapping"),
        (b"sead: 1", "'sead' was unexpected"),
        (b"base: 1", "base: 1 is not of type 'object'"),
    ],
)
def test_malformed_config_prints_one_message(tmp_path, content, expected):
    (tmp_path / CONFIG_NAME).write_bytes(content)
    assert expected in get_error_message(tmp_path, "base")
