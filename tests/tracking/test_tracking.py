"""No stale result is reported, and nothing but a real change retrains a model.

Every test works on a copy of a finished project that has no `.snakemake` directory, and whose
modification times are in reverse order.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from safetensors.torch import load_file, save_file

from tests.helpers import ROOT, parse_planned_outputs, write_json
from vdpcr.config import DemoConfig
from vdpcr.data.demo import write_demo
from vdpcr.steps.demo_models import write_demo_encoder
from vdpcr.steps.init import WORKFLOW_PATHS
from vdpcr.tracking.digests import compute_digest

CONFIG = {
    "run": "t",
    "data_dir": "data",
    "encoder": "bert",
    "threads": 1,
    "scoring": "shared",
    "max_dialogs": {"test": 3},
    "tuning": {"dialogs": 4, "dense_dialogs": 1},
    "image_stream": {"width": 8, "heads": 1, "feed_forward": 8, "co_width": 8, "co_heads": 1},
    "base": {"epochs": 1, "validations": 1, "validation_rounds": 2},
    "score_shards": 1,
    "image_ablation_models": ["base"],
}
MODEL = "results/t/models/base"
TARGETS = ["image_ablation", "results/t/submissions/capped/base.json"]


def build_command(*config, options=(), targets=TARGETS):
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "--configfile", "c.yaml"]
    return [*command, *options, *(["--config", *config] if config else []), "--", *targets]


def run_workflow(project, *config, expected_status=0, **arguments):
    result = subprocess.run(
        build_command(*config, **arguments),
        cwd=project,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == expected_status, result.stdout[-4000:]
    return result.stdout


def list_planned_outputs(project, *config, **arguments):
    return parse_planned_outputs(run_workflow(project, *config, options=["-n"], **arguments))


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def get_weights_inode(project):
    return (project / MODEL / "model.safetensors").stat().st_ino


@pytest.fixture(scope="module")
def original_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    for path in (*WORKFLOW_PATHS, "vdpcr"):
        copy = shutil.copytree if (ROOT / path).is_dir() else shutil.copy
        copy(ROOT / path, directory / path)
    write_demo(directory / "data", DemoConfig(train=60, val=4, test=5))
    write_demo_encoder(directory / "bert")
    write_json(directory / "c.yaml", CONFIG)
    run_workflow(directory)
    return directory


@pytest.fixture
def project(original_project, tmp_path):
    copy = shutil.copytree(
        original_project, tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake")
    )
    now = time.time()
    for path in [*(copy / "results").rglob("*"), *(copy / "data").rglob("*")]:
        os.utime(path, (now, now - 3600 - (path.stat().st_mtime - now)))
    return copy


def test_copy_with_comment_edits_and_moved_data_is_up_to_date(project):
    replace_text(project / "vdpcr/training/losses.py", '"""The losses.', '# A comment.\n"""Losses.')
    replace_text(project / "workflow/scripts/train_model.py", "with Job", "# A comment.\nwith Job")
    assert list_planned_outputs(project) == set()
    (project / "data").rename(project / "moved")
    assert list_planned_outputs(project, "data_dir=moved") == set()


def test_replaced_input_with_older_mtime_is_stale(project):
    path = project / "data/visdial_1.0_val_dense_annotations.json"
    write_json(path, json.loads(path.read_text())[1:])
    os.utime(path, (0, 0))
    assert "tables/image_ablation.csv" in list_planned_outputs(project)

    inode = get_weights_inode(project)
    assert "is up to date, and is kept" in run_workflow(project, targets=[MODEL])
    assert get_weights_inode(project) == inode


def test_changed_local_encoder_is_stale(project):
    path = project / "bert/model.safetensors"
    save_file({name: weight + 1 for name, weight in load_file(path).items()}, path)
    os.utime(path, (0, 0))
    assert {"models/encoder", "models/base"} <= list_planned_outputs(project)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("training/losses.py", "-scores.log_softmax(dim=1)", "-2 * scores.log_softmax(dim=1)"),
        ("history_rules.py", "return range(round_id)", "return range(1, round_id)"),
    ],
)
def test_changed_training_code_requires_changed_code_option(project, file, old, new):
    replace_text(project / "vdpcr" / file, old, new)
    message = run_workflow(project, expected_status=1)
    assert f"vdpcr/{file}" in message and "changed_code=rebuild" in message
    assert "models/base" in list_planned_outputs(project, "changed_code=rebuild")
    assert "models/base" not in list_planned_outputs(project, "changed_code=keep")
    assert "models/base" not in list_planned_outputs(project)


def test_changed_report_code_rebuilds_only_report(project):
    replace_text(project / "vdpcr/reports/templates/table.md", "table.title", "table.title | upper")
    assert {path.partition(".")[0] for path in list_planned_outputs(project)} == {
        "tables/image_ablation"
    }


def test_new_catalog_entry_makes_no_result_stale(project):
    definition = "            yield from (mb_j, mb_jc)\n"
    new_definition = '            yield replace(mb_jc, name=f"mb_jc_copy{suffix}")\n'
    replace_text(project / "vdpcr/experiments/models.py", definition, definition + new_definition)
    assert list_planned_outputs(project) == set()
    outputs = list_planned_outputs(project, targets=["results/t/models/mb_jc_copy"])
    assert "models/mb_jc_copy" in outputs and "models/base" not in outputs


def test_deleted_model_still_counts_for_staleness_and_captions(project):
    shutil.rmtree(project / MODEL)
    assert "models/base" in list_planned_outputs(project, "base={epochs: 2}")
    table = project / "results/t/tables/image_ablation.md"
    expected = table.read_text()
    table.unlink()
    run_workflow(project, targets=["image_ablation"])
    assert table.read_text() == expected and not (project / MODEL).exists()


def test_changed_test_split_cap_retrains_nothing(project):
    files = list_planned_outputs(project, "max_dialogs={test: 2}")
    assert "submissions/capped/base.json" in files and "models/base" not in files


def test_capped_submission_is_refused_at_uncapped_path(project):
    message = run_workflow(project, targets=["results/t/submissions/base.json"], expected_status=1)
    assert "leaves 3 of the 5 test dialogs" in message
    assert not (project / "results/t/submissions/base.json").exists()


def test_changed_setting_retrains_and_updates_provenance(project):
    output = run_workflow(project, "seeds=[7]", "joint={epochs: 50}", targets=["image_ablation"])
    assert "seed was 0 and is 7" in output
    model, table = (
        json.loads((project / path).read_text())
        for path in (f"{MODEL}/provenance.json", "results/t/tables/image_ablation.provenance.json")
    )
    assert model["seeds"] == table["seeds"] == [7]
    assert table["settings"]["base"] == model["settings"]["settings"]
    assert "joint" not in table["settings"]
    assert (
        "trained here from the encoder bert"
        in (project / "results/t/tables/image_ablation.md").read_text()
    )
    assert not list((project / "results/t/backups/models").iterdir())


def test_model_card_has_counts_intervals_data_and_encoder(original_project):
    card = (original_project / MODEL / "README.md").read_text()
    train_count = len(
        json.loads((original_project / "results/t/data/splits.json").read_text())["train"]
    )
    assert f"{train_count} dialogs of VisDial v1.0 (train)" in card
    assert "the encoder bert" in card and "2 rounds of the tuning dialogs" in card
    assert "| 95% interval |" in card


def test_model_survives_failed_replacement(project):
    expected = compute_digest(project / MODEL)
    run_workflow(
        project, "base={encoder_rate: 1e30, epochs: 3}", targets=[MODEL], expected_status=1
    )
    assert compute_digest(project / MODEL) == expected
    assert "models/base" not in list_planned_outputs(project)


def test_killed_training_keeps_model_and_refuses_resume_after_code_change(project):
    expected, config = compute_digest(project / MODEL), ["base={epochs: 9999}", "save_minutes=0"]
    command = build_command(*config, targets=[MODEL])
    with subprocess.Popen(command, cwd=project, start_new_session=True) as process:
        while process.poll() is None and not list(project.glob("results/t/state/base/*.pt")):
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGKILL)
    assert compute_digest(project / MODEL) == expected

    shutil.rmtree(project / MODEL)
    shutil.rmtree(project / "results/t/backups")
    shutil.rmtree(project / "results/t/records")
    shutil.rmtree(project / ".snakemake")
    replace_text(project / "vdpcr/training/losses.py", "-scores.log_softmax(dim=1)", "0 * scores")
    message = run_workflow(project, *config, targets=[MODEL], expected_status=1)
    assert "state/base was saved before a change to vdpcr/training/losses.py" in message


def test_results_without_records_are_kept_only_on_request(project):
    shutil.rmtree(project / "results/t/records")
    inode = get_weights_inode(project)
    assert "earlier version of vdpcr" in run_workflow(project, targets=[MODEL], expected_status=1)
    run_workflow(project, "changed_code=keep", targets=[MODEL])
    assert list_planned_outputs(project, targets=[MODEL]) == set()
    message = run_workflow(
        project, "changed_code=keep", "seeds=[7]", targets=[MODEL], expected_status=1
    )
    assert "cannot be kept: seed was 0 and is 7" in message
    assert get_weights_inode(project) == inode


def test_forcerun_retrains(project):
    output = run_workflow(project, options=["--forcerun", "train_model"], targets=[MODEL])
    assert "is kept" not in output and (project / "results/t/logs/train/base.log").read_text()
