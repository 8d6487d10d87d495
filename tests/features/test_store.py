"""Importing each kind of feature file into a store, and opening a store."""

import h5py
import numpy as np
import pytest

from tests.features.feature_files import (
    FEATURES,
    write_lmdb,
    write_starter_hdf5,
    write_tsv,
    write_vd_bert_hdf5,
    write_zipped_tsv,
)
from vdpcr.batching.regions import collate_regions
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore
from vdpcr.models.backbones import vilbert
from vdpcr.steps.prepare import import_features


@pytest.mark.parametrize(
    ("write_file", "expected_location"),
    [
        (write_tsv, [0.05, 0.2, 0.55, 0.7, 0.25]),
        (write_zipped_tsv, [0.05, 0.2, 0.55, 0.7, 0.25]),
        (write_lmdb, [0.05, 0.2, 0.55, 0.7, 0.25]),
        (write_starter_hdf5, [0, 0, 1, 1, 1]),
        (write_vd_bert_hdf5, [1 / 11, 2 / 7, 1, 1, 50 / 77]),
    ],
)
def test_import_preserves_features_and_locations(write_file, expected_location, tmp_path):
    assert import_features([write_file(tmp_path)], tmp_path / "store.h5") == 2
    store = FeatureStore(tmp_path / "store.h5")
    assert np.array_equal(store.read(42, "features"), FEATURES[1])
    assert store.class_count == (5 if write_file is write_lmdb else 0)
    batch, region_counts = collate_regions(store, [581929, 42, 581929], vilbert.read_image)
    assert region_counts.tolist() == [37, 37, 37] and len(batch.features) == 74
    expected_features = [FEATURES[0].mean(axis=0), *FEATURES[0, :36]]
    np.testing.assert_allclose(batch.features[batch.indices[:37]], expected_features)
    np.testing.assert_allclose(batch.locations[:2], [[0, 0, 1, 1, 1], expected_location], rtol=1e-6)


def test_duplicate_image_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"line 1 \(image 581929\).*twice"):
        import_features([write_tsv(tmp_path), write_zipped_tsv(tmp_path)], tmp_path / "store.h5")


def test_store_does_not_overwrite_source(tmp_path):
    source = write_starter_hdf5(tmp_path)
    with pytest.raises(InputError, match="also an input"):
        import_features([source], source)


def test_missing_image_id_is_reported(store):
    with pytest.raises(InputError, match=r"no features for image 99 of val\.json"):
        store.check_image_ids([1, 99], "val.json")


def test_missing_or_unknown_format_version_is_rejected(tmp_path):
    path = write_starter_hdf5(tmp_path)
    with pytest.raises(InputError, match="vdpcr features import"):
        FeatureStore(path)
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="format version 99"):
        FeatureStore(path)


def test_real_bottom_up_features_are_imported(shared, tmp_path):
    assert import_features([shared / "sample/bottom_up_36.zip"], tmp_path / "store.h5") == 10
    with h5py.File(tmp_path / "store.h5") as file:
        image_ids = file["image_id"][:].tolist()
    batch, _ = collate_regions(FeatureStore(tmp_path / "store.h5"), image_ids, vilbert.read_image)
    assert batch.features.shape == (370, 2048)
    assert batch.locations.min() >= 0 and batch.locations.max() <= 1
