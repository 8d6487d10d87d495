"""Merging coreference labels, and recording the digests of input files."""

import shutil

import numpy as np

from tests.helpers import CASES
from vdpcr.data.mentions import Mention, StoredClusters, write_clusters
from vdpcr.steps.prepare import merge_labels, record_inputs


def test_gold_labels_take_precedence_over_predictions(tmp_path):
    gold, predicted = [[Mention(0, 0, 1), Mention(1, 2, 3)]], [[Mention(0, 4, 5), Mention(2, 0, 2)]]
    write_clusters(tmp_path / "gold", {1: gold, 2: []})
    write_clusters(tmp_path / "shard0", {1: predicted, 3: predicted})
    write_clusters(tmp_path / "shard1", {2: predicted})
    merge_labels([tmp_path / "shard0", tmp_path / "shard1"], tmp_path / "gold", tmp_path / "merged")
    assert dict(StoredClusters(tmp_path / "merged")) == {1: gold, 2: [], 3: predicted}


def test_npz_directory_is_hashed_by_content(tmp_path):
    directory = shutil.copytree(CASES / "npz_directory", tmp_path / "features")
    record_inputs([directory], tmp_path / "before.json")
    npz_path = next(directory.iterdir())
    arrays = dict(np.load(npz_path))
    np.savez(npz_path, **arrays | {"x": 2 * arrays["x"]})
    record_inputs([directory], tmp_path / "after.json")
    assert (tmp_path / "before.json").read_text() != (tmp_path / "after.json").read_text()
