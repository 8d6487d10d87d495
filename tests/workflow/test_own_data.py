"""A run on own dialogs with every kind of label, another system's results and a user's rule."""

import json
from pathlib import Path

import pytest

import vdpcr
from tests.helpers import parse_planned_outputs, run_snakemake, write_json, write_lines
from tests.own_dialogs import write_own_data
from vdpcr.data.scores import Scores
from vdpcr.steps.demo_models import write_demo_encoder

RULE = (
    "def first_and_coreferent(round_id, coreferent_rounds):\n    return [1, *coreferent_rounds]\n"
)
FINETUNE = "mb_jc_hp_first_and_coreferent"
TRAINING = {"epochs": 1, "validations": 1}
CONFIG = {
    "run": "mine",
    "threads": 1,
    "data_dir": "my data",
    "dialogs": {"train": "train.jsonl", "val": "val.jsonl"},
    "features": "none",
    "encoder": "encoder",
    "label_shards": 1,
    "score_shards": 1,
    "min_resolver_f1": 0,
    "span_head": {"hidden": 8, "hidden_on_heads": 8},
    "history_rules": ["my_rules.py:first_and_coreferent"],
    "systems": {"theirs": {"val": "theirs.jsonl"}},
    "models": {"both": {"ensemble": [FINETUNE, "theirs"]}},
    **dict.fromkeys(("base", "m_s", "m_l", "joint", "dense"), TRAINING),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    data = write_own_data(directory / "my data", has_clusters=True)
    write_demo_encoder(directory / "encoder")
    (directory / "my_rules.py").write_text(RULE)
    val = list(map(json.loads, (data / "val.jsonl").read_text().splitlines()))
    rows = [{"id": r["id"], "round_id": 3, "scores": r["rounds"][2]["relevance"]} for r in val]
    write_lines(data / "theirs.jsonl", rows)
    write_json(directory / "mine.yaml", CONFIG)
    targets = [f"results/mine/metrics/{name}.json" for name in ("mb_jc", "both", "theirs")]
    run_snakemake(directory, "--configfile", directory / "mine.yaml", "--", *targets)
    return directory


def plan_outputs(project, target, check=True, **overrides):
    path = write_json(project / "other.yaml", CONFIG | overrides)
    output = run_snakemake(project, "-n", "--configfile", path, "--", target, check=check)
    return parse_planned_outputs(output) if check else output


def test_metrics_cover_own_labels_and_other_system(project):
    metrics = {
        path.stem: json.loads(path.read_text()) for path in project.glob("results/*/metrics/*")
    }
    assert (metrics["mb_jc"]["val"]["rounds"], metrics["mb_jc"]["vispro_test"]["gold_pairs"]) == (
        8,
        12,
    )
    assert metrics["theirs"]["val"]["ndcg"] == 1 and metrics["both"]["val"]["rounds"] == 4
    scores = Scores.read(project / "results/mine/scores/mb_jc/val.parquet").values
    assert [len(row) for row in scores] == [3, 4, 3, 5] * 2


def test_card_names_own_files(project):
    card = (project / "results/mine/models/m_l/README.md").read_text()
    assert "dialogs of train.jsonl" in card and "VisDial" not in card and "VisPro" not in card


def test_each_job_has_benchmark(project):
    run = project / "results/mine"
    logs = {
        path.relative_to(run / "logs").with_suffix(".tsv") for path in run.glob("logs/**/*.log")
    }
    assert Path("train/base.tsv") in logs
    assert all("max_rss" in (run / "benchmarks" / name).read_text() for name in logs)


def test_model_with_user_rule_needs_that_rule(project):
    directory = project / "results/mine/models" / FINETUNE
    assert not list(directory.rglob("*.py"))
    with pytest.raises(vdpcr.InputError, match="never runs code"):
        vdpcr.load(directory)
    model = vdpcr.load(directory, history_rule=f"{project / 'my_rules.py'}:first_and_coreferent")
    assert model.rank(["a dog", "a", "b", "c", "d", "why"], ["yes"]).kept_rounds == [1]
    with pytest.raises(vdpcr.InputError, match="built-in history rule"):
        vdpcr.load(directory.with_name("base"), history_rule=lambda round_id: [0])


def test_variant_shares_upstream_jobs(project):
    models = {"slow": {"from": FINETUNE, "encoder_rate": 1e-6}}
    actual = plan_outputs(project, "results/mine/metrics/slow.json", models=models)
    assert actual == {"models/slow", "scores/slow/val.parquet", "metrics/slow.json"}


def test_edited_rule_retrains_only_its_finetune(project):
    (project / "my_rules.py").write_text(RULE.replace("[1,", "[2,"))
    actual = plan_outputs(project, "results/mine/metrics/both.json")
    (project / "my_rules.py").write_text(RULE)
    assert {path for path in actual if path.startswith("models/")} == {f"models/{FINETUNE}"}


def test_given_resolver_and_clusters_replace_phase_0(project):
    data = write_own_data(project / "unlabeled")
    for split in ("train", "val"):
        lines = (project / f"my data/{split}.jsonl").read_text().splitlines()
        write_lines(
            data / f"{split}.clusters.jsonl",
            [{"id": i} | json.loads(line) for i, line in enumerate(lines, 1)],
        )
    overrides = {"run": "other", "data_dir": "unlabeled", "systems": {}, "models": {}}
    message = plan_outputs(project, "results/other/metrics/mb_jc.json", check=False, **overrides)
    assert "mb_jc is unavailable: train.jsonl has no dialog with `clusters`" in message
    overrides["resolver"] = "results/mine/models/m_l"
    overrides["pruning_clusters"] = {split: f"{split}.clusters.jsonl" for split in ("train", "val")}
    path = write_json(project / "other.yaml", CONFIG | overrides)
    run_snakemake(project, "--configfile", path, "--", f"results/other/models/{FINETUNE}")
    models = {path.name for path in project.glob("results/other/models/*")}
    assert models == {"encoder", "resolver", "base", "mb_jc", FINETUNE}
    assert not (project / "results/other/models" / FINETUNE / "resolver").exists()
