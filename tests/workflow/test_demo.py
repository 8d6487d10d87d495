"""The whole pipeline on the demo, and the command line on its results."""

import csv
import doctest
import json
import re
import shlex
import shutil

import h5py
import numpy as np
import pytest

from tests.helpers import ROOT, parse_planned_outputs, run_snakemake, run_vdpcr
from vdpcr.data.scores import Scores, read_ranks
from vdpcr.data.visdial import read_visdial
from vdpcr.metrics.ranking import compute_ranking_metrics
from vdpcr.steps.evaluate import evaluate_ranks, merge_scores
from vdpcr.steps.predict import Predictor
from vdpcr.tracking.digests import compute_digest

RULES = ["crf_cap", "crf", "cap", "all"]
FINETUNES = [f"mb_jc_hp_{rule}" for rule in RULES]
# The default target, without most of the test submissions.
TARGETS = ["main", *(f"table{number}" for number in range(1, 7)), "pronouns", "tradeoff"]
TARGETS += ["image_ablation"]
TARGETS += [*(f"figure{number}" for number in (5, 7, 8, 9)), "vd_bert_ablation", "vd_bert_settings"]
TARGETS += ["results/demo/submissions/fusion.json", "results/demo/metrics/mb_jc_shared.json"]
TARGETS += [f"results/demo/metrics/vlm_{name}.json" for name in ("zero_shot", "jc", "jc_hp_crf")]


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """results/demo, in a working directory whose name has a space."""
    directory = tmp_path_factory.mktemp("a demo")
    run_snakemake(directory, *TARGETS)
    return directory / "results/demo"


@pytest.fixture(scope="module")
def val_files(demo_run):
    raw = demo_run / "raw"
    return raw / "visdial_1.0_val.zip", raw / "visdial_1.0_val_dense_annotations.json"


def read_metrics(demo_run, model):
    return json.loads((demo_run / f"metrics/{model}.json").read_text())


@pytest.mark.parametrize(
    "model", ["base", "mb_j", "mb_jc", "mb_jc_shared", *FINETUNES, "mb_jc_hp_ensemble"]
)
def test_models_outperform_answer_frequency_baseline(demo_run, val_files, model):
    train = read_visdial(demo_run / "raw/visdial_1.0_train.zip")
    dialogs = read_visdial(*val_files)
    answers = train.get_texts(train.options[np.arange(len(train.options)), train.gt_indices])
    counts = [[answers.count(text) for text in dialogs.get_texts(row)] for row in dialogs.options]
    ranked_rounds = Scores(list(dialogs.round_indices), np.array(counts)).compute_ranks(dialogs)
    baseline = compute_ranking_metrics(ranked_rounds, dialogs)
    actual = read_metrics(demo_run, model)["val"]
    assert actual["mrr"] > baseline["mrr"] and actual["ndcg"] > baseline["ndcg"]


@pytest.mark.parametrize("model", ["base", "mb_jc", "mb_jc_shared", "mb_jc_hp_crf_cap"])
def test_models_lose_accuracy_when_images_are_swapped(demo_run, val_files, model, tmp_path):
    swapped_path = shutil.copy(demo_run / "data/regions.h5", tmp_path)
    with h5py.File(swapped_path, "a") as store:
        store["image_id"][:] = np.roll(store["image_id"], 1)
    mrr_values = []
    for store in (demo_run / "data/regions.h5", tmp_path / "regions.h5"):
        predictor = Predictor(demo_run / "models" / model, store)
        predictor.rank_file(val_files[0], tmp_path / "ranks.json")
        mrr_values.append(evaluate_ranks(tmp_path / "ranks.json", *val_files)["mrr"])
    assert mrr_values[1] < 0.8 * mrr_values[0]


def read_table(demo_run, name):
    return list(csv.DictReader((demo_run / f"tables/{name}.csv").read_text("utf-8").splitlines()))


def test_tables_have_intervals_and_synthetic_label(demo_run):
    names = [path.stem for path in (demo_run / "tables").glob("*.csv")]
    assert len(names) == 10
    for name in names:
        rows = read_table(demo_run, name)
        assert any(value for row in rows for key, value in row.items() if " low" in key)
        for extension in ("csv", "md", "tex", "html"):
            assert "SYNTHETIC" in (demo_run / f"tables/{name}.{extension}").read_text("utf-8")


def test_tables_match_metrics(demo_run):
    rows = [row for row in read_table(demo_run, "table5") if row["Base model"] == "MB-JC"]
    expected_ndcg = read_metrics(demo_run, "mb_jc_hp_ensemble")["val"]["ndcg"]
    assert {row["Rule"]: row["NDCG"] for row in rows}["ensemble"] == f"{100 * expected_ndcg:.2f}"
    rows = read_table(demo_run, "table1")
    expected_f1 = read_metrics(demo_run, "m_s")["vispro_test"]["f1"]
    assert {row["Model"]: row["F1"] for row in rows}["MB"] == f"{100 * expected_f1:.2f}"


def test_snakemake_report_has_every_table_and_figure(demo_run):
    run_snakemake(demo_run.parent.parent, *TARGETS, "--report", "report.html")
    page = (demo_run.parent.parent / "report.html").read_text("utf-8")
    paths = [*(demo_run / "figures").glob("*.png"), *demo_run.glob("*/*.html")]
    assert len(paths) == 14 and all(path.name in page for path in paths)


def test_image_ablation_shows_lower_mrr(demo_run):
    (row,) = (row for row in read_table(demo_run, "image_ablation") if row["Metric"] == "MRR")
    assert float(row["Difference high"]) < 0


def test_model_card_discloses_training_on_val(demo_run):
    cards = [
        (demo_run / f"models/mb_jc_hp_cap{suffix}/README.md").read_text()
        for suffix in ("", "_trainval")
    ]
    assert ["It was trained on val" in card for card in cards] == [False, True]


def test_resolvers_reach_high_f1(demo_run):
    assert min(read_metrics(demo_run, model)["vispro_test"]["f1"] for model in ("m_s", "m_l")) > 0.8


def test_submission_ranks_last_round_of_every_test_dialog(demo_run):
    dialogs = read_visdial(demo_run / "raw/visdial_1.0_test.zip")
    ranked_rounds = read_ranks(demo_run / "submissions/mb_jc_hp_ensemble.json", dialogs)
    last_rounds = {
        (image_id, len(dialogs.get_utterance_indices(image_id)) // 2)
        for image_id in dialogs.image_ids.tolist()
    }
    assert {(row.image_id, row.round_id) for row in ranked_rounds} == last_rounds


def test_run_writes_logs_and_input_digests(demo_run):
    assert list((demo_run / "tensorboard/mb_jc").glob("events.*"))
    assert "validation" in (demo_run / "logs/train/mb_jc.log").read_text()
    assert len(json.loads((demo_run / "inputs.json").read_text())) == 9


def test_models_and_tables_record_provenance(demo_run):
    model = json.loads((demo_run / "models/mb_jc/provenance.json").read_text())
    assert model["settings"]["settings"]["pcr_weight"] == 0.3 and model["seeds"] == [0]
    assert model["inputs"]["results/demo/models/base"] == compute_digest(demo_run / "models/base")
    assert model["versions"]["numpy"] == np.__version__
    assert bool(model["commit"]) == (ROOT / ".git").exists()
    table = json.loads((demo_run / "tables/table3.provenance.json").read_text())
    assert table["settings"]["joint"] == model["settings"]["settings"]
    assert compute_digest(demo_run / "scores/mb_jc/val.parquet") in table["inputs"].values()
    assert not list((demo_run / "state").iterdir())


def test_shards_score_every_round_once(demo_run, tmp_path):
    predictor = Predictor(demo_run / "models/mb_jc_shared", demo_run / "data/regions.h5", "float32")
    split = demo_run / "data/tokens/val"
    shards = [tmp_path / f"{index}.parquet" for index in range(3)]
    for shard_index, path in enumerate(shards):
        predictor.write_scores(split, None, False, path, shard_index, len(shards))
    merge_scores(shards, tmp_path / "merged.parquet")
    merged = Scores.read(tmp_path / "merged.parquet")
    expected = Scores.read(demo_run / "scores/mb_jc_shared/val.parquet")
    assert merged.keys == expected.keys
    np.testing.assert_allclose(merged.values, expected.values, atol=1e-3)


DENSE_MODELS = {name + suffix for name in FINETUNES for suffix in ("", "_trainval")}


@pytest.mark.parametrize(
    ("override", "expected_models"),
    [
        ("threads=2", set()),
        ("processes=2", set()),
        ("dense={epochs: 2}", DENSE_MODELS),
        ("heads={top_k: 2}", {"mb_jc", *DENSE_MODELS}),
        ("span_head={hidden_on_heads: 8}", {"mb_jc", *DENSE_MODELS}),
        ("m_l={epochs: 9}", {"m_l", "mb_j", "mb_jc", *DENSE_MODELS}),
        ("dense_val_rounds=all", set()),
        ("seeds=[0, 1]", set()),
        ("min_resolver_f1=0.2", set()),
    ],
)
def test_changed_setting_retrains_only_dependent_models(demo_run, override, expected_models):
    output = run_snakemake(demo_run.parent.parent, "-n", "--config", override, "--", "main")
    files = parse_planned_outputs(output)
    models = {file.removeprefix("models/") for file in files if file.startswith("models/")}
    assert models == expected_models
    assert not any(file.startswith("data/") for file in files)


def test_second_run_does_nothing(demo_run):
    assert "Nothing to be done" in run_snakemake(demo_run.parent.parent, *TARGETS)


def test_readme_examples(demo_run, monkeypatch):
    monkeypatch.chdir(demo_run.parent.parent)
    text = (ROOT / "README.md").read_text("utf-8").replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, "README", None, 0)
    failure_count, example_count = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert example_count > 3 and not failure_count
    (command,) = re.findall(r"^vdpcr (ask results/demo.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert "A1: " in run_vdpcr(*shlex.split(command))


def test_vlm_learns_to_rank_and_resolve(demo_run):
    untrained, joint, finetune = (
        read_metrics(demo_run, f"vlm_{name}") for name in ("zero_shot", "jc", "jc_hp_crf")
    )
    assert min(joint["val"]["ndcg"], finetune["val"]["ndcg"]) > 3 * untrained["val"]["ndcg"]
    assert joint["vispro_test"]["f1"] > 0.5
    with h5py.File(demo_run / "data/regions_vlm.h5") as store:
        assert store["features"].dtype == np.float16


def test_command_line_matches_workflow(demo_run, val_files, tmp_path):
    store, ranks, clusters = (tmp_path / name for name in ("s.h5", "ranks.json", "c.jsonlines"))
    run_vdpcr("features", "import", demo_run / "raw/visdial_image_feats.lmdb", "-o", store)

    # The model directory contains its resolver, so it is relocatable.
    model = shutil.copytree(demo_run / "models/mb_jc_hp_crf", tmp_path / "model")
    run_vdpcr("rank", model, val_files[0], "--features", store, "-o", ranks)
    options = ["--dialogs", val_files[0], "--dense", val_files[1], "--json"]
    actual = json.loads(run_vdpcr("evaluate", "ranks", ranks, *options))
    expected = read_metrics(demo_run, "mb_jc_hp_crf")["val"]
    assert actual["ndcg"] == pytest.approx(expected["ndcg"], abs=0.02)

    vispro = demo_run / "raw/test.vispro.1.1.jsonlines"
    run_vdpcr("resolve", demo_run / "models/m_l", vispro, "--features", store, "-o", clusters)
    output = run_vdpcr("evaluate", "coref", clusters, "--vispro", vispro)
    expected_f1 = read_metrics(demo_run, "m_l")["vispro_test"]["f1"]
    assert f"{100 * expected_f1:.2f}" in output.splitlines()[-1]
