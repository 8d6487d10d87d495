"""Evaluation reproduces the metrics of the authors' released code on the real sample."""

import json

import pytest

from vdpcr.steps.evaluate import evaluate_clusters, evaluate_ranks


@pytest.fixture
def expected_metrics(shared):
    return json.loads((shared / "golden/metrics_expected.json").read_text())


def test_ranking_metrics(shared, expected_metrics):
    actual = evaluate_ranks(
        shared / "golden/val_ranks.json",
        shared / "sample/visdial_1.0_val.zip",
        shared / "sample/visdial_1.0_val_dense_annotations.json",
    )
    for name, expected in expected_metrics["val_ranks.json"].items():
        key = name.replace("@", "").replace("mean", "mean_rank")
        assert actual[key] == pytest.approx(expected, abs=1e-4, rel=1e-4)


def test_pronoun_metrics(shared, expected_metrics):
    actual = evaluate_clusters(
        shared / "golden/test_clusters.jsonlines", shared / "sample/test.vispro.1.1.jsonlines"
    )
    for name, expected in expected_metrics["test_clusters.jsonlines"].items():
        assert actual[name] == pytest.approx(expected, abs=1e-6)
