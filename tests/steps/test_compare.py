"""`vdpcr compare`, and its paired test."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from tests.helpers import CASES, run_vdpcr, write_json, write_lines, write_visdial_file
from vdpcr.errors import InputError
from vdpcr.metrics.ratio_metric import RatioMetric
from vdpcr.steps.compare import compare_files, format_comparison
from vdpcr.steps.evaluate import evaluate_clusters, evaluate_ranks

IMAGE_IDS = range(1, 13)
GOLD_LINE = json.loads((CASES / "gold.jsonlines").read_text())
MAN, HORSE, HE = [0, 1], [3, 4], [7, 7]


@pytest.fixture
def dialogs(tmp_path):
    """Two rounds a dialog. Option 0 of 4 is the ground truth."""
    rounds = [("what color", "red", ["red", "blue", "yes", "no"])] * 2
    return write_visdial_file(tmp_path / "val.json", dict.fromkeys(IMAGE_IDS, ("a bus", rounds)))


@pytest.fixture
def dense(tmp_path):
    rows = [{"image_id": id_, "round_id": 2, "relevance": [1, 0.5, 0, 0]} for id_ in IMAGE_IDS]
    return write_json(tmp_path / "dense.json", rows)


def write_rank_file(path, get_rank, round_ids=(1, 2)):
    """`get_rank` maps an image id to the ground truth's rank."""
    rows = [
        {
            "image_id": id_,
            "round_id": round_id,
            "ranks": np.roll([1, 2, 3, 4], 1 - get_rank(id_)).tolist(),
        }
        for id_ in IMAGE_IDS
        for round_id in round_ids
    ]
    return write_json(path, rows)


@pytest.fixture
def rank_files(tmp_path):
    return (
        write_rank_file(tmp_path / "a.json", lambda image_id: 2 + image_id % 3),
        write_rank_file(tmp_path / "b.json", lambda image_id: 1 + image_id % 2),
    )


@pytest.fixture
def cluster_files(tmp_path):
    """A, B and the labels."""
    lines = [
        GOLD_LINE | {"doc_key": f"dl:val:{id_}", "image_file": f"{id_}.jpg"} for id_ in IMAGE_IDS
    ]
    paths = []
    for name, predictions in {"a": [[MAN, HE], [HORSE, HE]], "b": [[MAN, HE], [MAN, HE]]}.items():
        rows = [line | {"clusters": [predictions[index % 2]]} for index, line in enumerate(lines)]
        paths.append(write_lines(tmp_path / name, rows))
    return *paths, write_lines(tmp_path / "gold", lines)


def test_rank_differences_match_evaluate_and_scipy(rank_files, dialogs, dense):
    output = run_vdpcr("compare", *rank_files, "--dialogs", dialogs, "--dense", dense, "--json")
    comparison = json.loads(output)
    first, second = (evaluate_ranks(path, dialogs, dense) for path in rank_files)
    assert list(comparison) == ["ndcg", "mrr", "r1", "r5", "r10", "mean_rank"]
    for name, result in comparison.items():
        assert list(result) == ["difference", "low", "high", "p_value"]
        assert result["difference"] == pytest.approx(second[name] - first[name])
        assert result["low"] <= result["difference"] <= result["high"]
    ids = np.array(IMAGE_IDS)
    expected = stats.ttest_rel(1 / (1 + ids % 2), 1 / (2 + ids % 3)).pvalue
    assert comparison["mrr"]["p_value"] == pytest.approx(expected)


def test_terminal_output_has_both_values_in_percent(rank_files, dialogs):
    lines = format_comparison(compare_files(*rank_files, dialogs)).splitlines()
    assert lines[1].split()[:4] == ["mrr", "36.11", "75.00", "+38.89"]
    assert lines[-2].split()[:4] == ["mean_rank", "3.00", "1.50", "-1.50"]


def test_identical_files_have_p_value_one(rank_files, dialogs, dense):
    comparison = compare_files(rank_files[0], rank_files[0], dialogs, dense)
    for result in comparison.values():
        assert result == pytest.approx({"difference": 0, "low": 0, "high": 0, "p_value": 1})


def test_constant_difference_has_sign_test_p_value(tmp_path, dialogs):
    first = write_rank_file(tmp_path / "a.json", lambda _: 2)
    second = write_rank_file(tmp_path / "b.json", lambda _: 1)
    result = compare_files(first, second, dialogs)["mrr"]
    expected = stats.binomtest(len(IMAGE_IDS), len(IMAGE_IDS)).pvalue
    assert (result["difference"], result["p_value"]) == pytest.approx((0.5, expected))


def test_file_with_only_dense_rounds_gives_only_ndcg(tmp_path, rank_files, dialogs, dense):
    partial = write_rank_file(tmp_path / "c.json", lambda image_id: 1 + image_id % 2, [2])
    comparison = compare_files(rank_files[0], partial, dialogs, dense)
    assert comparison == {"ndcg": compare_files(*rank_files, dialogs, dense)["ndcg"]}
    assert "12 of 24 rounds" in format_comparison(comparison)


def test_cluster_labels_can_be_given_as_vispro_or_dialogs(cluster_files):
    first, second, gold = cluster_files
    comparison = compare_files(first, second, vispro_path=gold)
    assert comparison == compare_files(first, second, dialogs=gold)
    assert list(comparison) == ["precision", "recall", "f1"]
    expected = evaluate_clusters(second, gold)["f1"] - evaluate_clusters(first, gold)["f1"]
    assert comparison["f1"]["difference"] == pytest.approx(expected) and expected > 0


def test_single_dialog_has_no_interval_or_p_value():
    gold = CASES / "gold.jsonlines"
    comparison = compare_files(gold, gold, vispro_path=gold)
    assert comparison["f1"] == {"difference": 0, "low": None, "high": None, "p_value": None}
    assert format_comparison(comparison).splitlines()[3].split()[-2:] == ["n/a", "n/a"]


def test_p_value_is_of_pooled_ratio_and_not_of_mean_ratio():
    """B wins 90 dialogs of one pair, and A wins 10 dialogs of nine pairs: the pooled values tie."""
    denominators = np.array([[1] * 90 + [9] * 10])
    first, second = (
        RatioMetric(denominators * (denominators == size), denominators) for size in (9, 1)
    )
    assert second.run_paired_test(first) == pytest.approx((0, 1))


def test_invalid_arguments_are_reported(tmp_path, rank_files, cluster_files, dialogs):
    (tmp_path / "empty.json").write_text("[]")
    for arguments, message in [
        ((rank_files[0], cluster_files[0], dialogs), "a.json is a rank file, but .* cluster file"),
        (rank_files, "--dialogs"),
        (cluster_files[:2], "--vispro"),
        ((rank_files[0], tmp_path / "empty.json", dialogs), "empty.json: no record with ranks"),
        ((rank_files[0], tmp_path / "absent.json", dialogs), "absent.json: no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            compare_files(*arguments)


def test_compare_does_not_import_torch():
    code = "import sys, vdpcr.cli, vdpcr.steps.compare; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
