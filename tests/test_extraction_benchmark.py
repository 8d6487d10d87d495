"""The report of the feature extraction benchmark. No duration is asserted."""

import pytest

from benchmarks.extraction import measure_extraction
from vdpcr.features.store import FeatureStore


def test_extraction_benchmark_reports_overhead(tmp_path):
    report = measure_extraction(tmp_path, 1, 1, hidden_size=12, num_hidden_layers=1)
    assert report["overhead"] == pytest.approx(report["seconds"] / report["network_seconds"] - 1)
    assert len(list(FeatureStore(tmp_path / "store.h5"))) == report["images"]
