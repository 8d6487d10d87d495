"""Prediction files as other tools write them, and the metrics computed from them."""

import json
import zipfile

import pytest

from tests.helpers import CASES, build_vispro_line, write_json, write_lines
from vdpcr.errors import InputError
from vdpcr.metrics.summary import format_summary, get_metric_values
from vdpcr.steps.evaluate import evaluate_clusters, evaluate_ranks

GOLD_LINE = json.loads((CASES / "gold.jsonlines").read_text())
MAN, HORSE, HE = [0, 1], [3, 4], [7, 7]


def evaluate_case(ranks, dense=CASES / "dense.json"):
    return evaluate_ranks(ranks, CASES / "dialogs.json", dense)


def evaluate_line(directory, **fields):
    path = write_lines(directory / "predicted.jsonlines", [GOLD_LINE | fields])
    return evaluate_clusters(path, CASES / "gold.jsonlines")


@pytest.mark.parametrize(
    ("name", "ignored_count"), [("ranks.jsonlines", 0), ("ranks_superset.json", 1)]
)
def test_ranks_as_json_lines_or_with_extra_rows(name, ignored_count):
    metrics = evaluate_case(CASES / name)
    assert (metrics["mrr"], metrics["ndcg"]) == pytest.approx((0.75, 0.8597), abs=5e-5)
    assert (metrics["rounds"], metrics["ignored_rows"]) == (2, ignored_count)


def test_zipped_json_lines(tmp_path):
    with zipfile.ZipFile(tmp_path / "ranks.zip", "w") as archive:
        archive.write(CASES / "ranks.jsonlines", "ranks.jsonl")
    assert evaluate_case(tmp_path / "ranks.zip") == evaluate_case(CASES / "ranks.jsonlines")


def test_ranks_of_dense_rounds_give_only_ndcg():
    metrics = evaluate_case(CASES / "ranks_dense_rounds_only.json")
    assert get_metric_values(metrics) == {"ndcg": pytest.approx(0.8597, abs=5e-5)}
    assert metrics["missing_rounds"] == 1
    with pytest.raises(InputError, match="no row for image 11, round 1"):
        evaluate_case(CASES / "ranks_dense_rounds_only.json", dense=None)


@pytest.mark.parametrize(
    ("round_ids", "message"), [([1], "no row for image 11, round 2"), ([0, 1, 2], "counts from 1")]
)
def test_missing_dense_round_or_zero_based_rounds_are_rejected(tmp_path, round_ids, message):
    rows = [{"image_id": 11, "round_id": round_id, "ranks": [1, 2, 3]} for round_id in round_ids]
    with pytest.raises(InputError, match=message):
        evaluate_case(write_json(tmp_path / "ranks.json", rows))


@pytest.mark.parametrize(
    "content", ["", "[]", '[{"image_id": 11, "round_id": 2, "gt_relevance": [0, 0, 0]}]']
)
def test_dense_file_without_labels_is_rejected(tmp_path, content):
    (tmp_path / "dense.json").write_text(content)
    with pytest.raises(InputError, match=r"dense\.json: no round has a relevance above 0"):
        evaluate_case(CASES / "ranks_dense_rounds_only.json", tmp_path / "dense.json")


def test_single_dialog_has_no_interval(tmp_path):
    assert evaluate_case(CASES / "ranks.jsonlines")["intervals"] == {}
    assert evaluate_line(tmp_path)["intervals"] == {}


def test_terminal_output_shows_counts_and_only_existing_intervals():
    lines = format_summary(evaluate_case(CASES / "ranks_superset.json")).splitlines()
    assert lines[:2] == ["ndcg        85.97", "mrr         75.00"]
    assert lines[-1] == "Rows outside --dialogs, which are ignored: 1"
    lines = format_summary({"mrr": 0.5, "intervals": {"mrr": [0.25, 0.75]}}).splitlines()
    assert [line.strip() for line in lines] == ["95% interval", "mrr         50.00  25.00 to 75.00"]


def test_copied_gold_clusters_are_not_scored():
    metrics = evaluate_clusters(CASES / "predicted_clusters.jsonlines", CASES / "gold.jsonlines")
    assert (metrics["f1"], metrics["predicted_pairs"], metrics["correct_pairs"]) == (0, 1, 0)


@pytest.mark.parametrize(
    ("fields", "expected_f1"),
    [
        ({"predicted_clusters": []}, 0),
        ({"predicted_clusters": [[MAN, HE, [40, 41]]]}, 1),
        ({"predicted_clusters": [[MAN, HORSE, HE]]}, 2 / 3),
        ({"predicted_clusters": [[[1, 3], [9, 9]]], "subtoken_map": [0, 0, 1, *range(1, 12)]}, 1),
    ],
)
def test_predicted_clusters_are_scored(tmp_path, fields, expected_f1):
    assert evaluate_line(tmp_path, **fields)["f1"] == pytest.approx(expected_f1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"predicted_clusters": None}, "may be the gold labels"),
        ({"pred_clusters": []}, "pred_clusters.*may be the gold labels"),
        ({"sentences": [["[CLS]", "A", "man"]]}, r"token 0 is '\[CLS\]'"),
        ({"subtoken_map": [0, 1]}, "offset 7 is outside subtoken_map"),
        ({"predicted_clusters": [[[7, 40]]]}, "outside the dialog"),
    ],
)
def test_ambiguous_predictions_are_rejected(tmp_path, fields, message):
    with pytest.raises(InputError, match=f"line 1.*{message}"):
        evaluate_line(tmp_path, **fields)


def test_line_without_prediction_is_rejected(tmp_path):
    gold = write_lines(tmp_path / "gold", map(build_vispro_line, [1, 2]))
    lines = [build_vispro_line(1), build_vispro_line(2) | {"predicted_clusters": []}]
    with pytest.raises(InputError, match=r"line 1.*may be the gold labels"):
        evaluate_clusters(write_lines(tmp_path / "predicted", lines), gold)
