"""Importing feature files that are truncated, corrupt, oversized or malicious."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corruption import corrupt_bytes
from tests.features.feature_files import (
    BOXES,
    FEATURES,
    WRITERS,
    encode_array,
    write_lmdb,
    write_starter_hdf5,
    write_tsv,
    write_vd_bert_hdf5,
    write_zipped_tsv,
)
from tests.helpers import MaliciousPickle
from vdpcr.errors import InputError
from vdpcr.features.importers import read_feature_file, records
from vdpcr.steps.prepare import import_features


def read_features(path):
    return [regions.features.tolist() for _, regions in read_feature_file(path)]


@pytest.mark.parametrize("write_file", WRITERS)
@given(data=st.data())
def test_corrupt_file_raises_input_error_or_is_imported(tmp_path_factory, write_file, data):
    path = write_file(tmp_path_factory.mktemp("features"))
    expected, store_path = read_features(path), path.with_name("store")
    path.write_bytes(data.draw(corrupt_bytes(path.read_bytes())))
    try:
        import_features([path], store_path)
    except InputError as error:
        assert path.name in str(error) and not store_path.exists()
    else:
        # Only a zip has a checksum.
        assert read_features(path) == expected or path.suffix != ".zip"


@pytest.mark.parametrize("kept_fraction", [0, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("write_file", WRITERS)
def test_truncated_file_is_rejected_without_output(write_file, kept_fraction, tmp_path):
    path = write_file(tmp_path)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        import_features([path], tmp_path / "out" / "store.h5")
    assert not list((tmp_path / "out").iterdir())


def test_tsv_truncated_to_multiple_of_region_count_is_rejected(tmp_path):
    # 35 x 8 values can be reshaped to 40 regions of 7 values.
    path = write_tsv(tmp_path)
    with path.open("a") as file:
        file.write(f"\n1\t200\t100\t40\t{encode_array(BOXES[0])}\t{encode_array(FEATURES[0, :35])}")
    with pytest.raises(InputError, match=r"line 4.*earlier ones have"):
        import_features([path], tmp_path / "store.h5")


@pytest.mark.parametrize(
    "write_file", [write_tsv, write_zipped_tsv, write_starter_hdf5, write_vd_bert_hdf5]
)
def test_record_over_size_limit_is_rejected(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        import_features([write_file(tmp_path)], tmp_path / "store.h5")


def test_pickle_cannot_execute_code(tmp_path):
    marker_path = tmp_path / "executed"
    path = write_lmdb(tmp_path, MaliciousPickle(marker_path))
    with pytest.raises(InputError, match=r"key '581929'.*only plain data"):
        import_features([path], tmp_path / "store.h5")
    assert not marker_path.exists()
