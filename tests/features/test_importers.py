"""Feature files as public tools write them, and valid files in unsupported layouts."""

import gzip
import pickle
import zipfile

import h5py
import lmdb
import numpy as np
import pytest

from tests.features.feature_files import encode_array
from tests.helpers import CASES
from vdpcr.errors import InputError
from vdpcr.features.importers import records
from vdpcr.features.importers.records import parse_image_id
from vdpcr.features.store import FeatureStore
from vdpcr.steps.prepare import import_features

BOXES = np.float32([[0, 0, 100, 80], [150, 120, 300, 230], [10, 20, 60, 90]])
CORRUPTION_WORDS = ("damaged", "corrupt", "again", "truncated")
NPZ_PATH = next((CASES / "npz_directory").iterdir())
NPZ_ARRAYS = dict(np.load(NPZ_PATH))
FEATURES = NPZ_ARRAYS["x"]
TSV_ROW = ["11", "320", "240", "3", encode_array(BOXES), encode_array(FEATURES)]


@pytest.fixture
def import_store(tmp_path):
    def run_import(source):
        import_features([source], tmp_path / "store.h5")
        return FeatureStore(tmp_path / "store.h5")

    return run_import


def write_tsv(path, *rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows))


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_lmdb(path, values):
    with lmdb.open(str(path)) as database, database.begin(write=True) as transaction:
        for key, value in values.items():
            transaction.put(key, pickle.dumps(value))


def assert_is_image_11(regions):
    assert (regions.image_id, regions.size) == (11, (320, 240))
    np.testing.assert_array_equal(regions.boxes, BOXES)
    np.testing.assert_array_equal(regions.features, FEATURES)


@pytest.mark.parametrize(
    ("name", "region_counts", "kind"),
    [
        ("ordered_dict.mdb", {11: 3}, "visdial-bert"),
        ("numbered_parts.zip", {11: 3, 12: 3, 13: 3}, "bottom-up"),
        ("padded.h5", {11: 3, 12: 2}, "bottom-up"),
        ("seven_columns.tsv", {11: 3}, "visdial-bert"),
        ("ten_columns.tsv", {11: 3}, "lxmert"),
        ("npz_directory", {11: 3}, "bottom-up"),
    ],
)
def test_public_layout_is_imported(import_store, name, region_counts, kind):
    store = import_store(CASES / name)
    assert {regions.image_id: len(regions.boxes) for regions in store} == region_counts
    assert store.extractor == f"published:{kind}"
    assert_is_image_11(regions := store.read_regions(11))
    if kind == "visdial-bert":
        assert regions.class_probs.shape == (3, 5)
    if kind == "lxmert":
        assert regions.classes.tolist() == [4, 7, 1]
        assert regions.class_scores.tolist() == pytest.approx([0.9, 0.8, 0.7])


PADDED_DATASETS = {
    "features": [np.pad(FEATURES, [(0, 2), (0, 0)])],
    "boxes": [np.pad(BOXES, [(0, 2), (0, 0)])],
}
EQUIVALENT_FILES = {
    "header.tsv": lambda path: write_tsv(path, records.ENCODED_FIELDS, TSV_ROW),
    "bytes_repr.tsv": lambda path: write_tsv(
        path, [*TSV_ROW[:4], *(f"b'{x}'" for x in TSV_ROW[4:])]
    ),
    "floats.tsv": lambda path: write_tsv(path, [*(f"{x}.0" for x in TSV_ROW[:4]), *TSV_ROW[4:]]),
    "quoted.tsv.12": lambda path: write_tsv(path, [f'"{value}"' for value in TSV_ROW]),
    "transposed_11.npz": lambda path: np.savez_compressed(path, **NPZ_ARRAYS | {"x": FEATURES.T}),
    "npz.zip": lambda path: write_zip(
        path, {"val/11.jpg.npz": NPZ_PATH.read_bytes(), "README": "", "val.tsv.md5": ""}
    ),
    "no_count.h5": lambda path: write_hdf5(
        path, image_id=[b"COCO_val2014_011"], image_w=[320], image_h=[240], **PADDED_DATASETS
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_file_gives_same_regions(import_store, tmp_path, name):
    EQUIVALENT_FILES[name](tmp_path / name)
    (regions,) = import_store(tmp_path / name)
    assert_is_image_11(regions)


def test_invalid_values_are_reported(import_store, tmp_path):
    write_tsv(tmp_path / "relative.tsv", [*TSV_ROW[:4], encode_array(BOXES / 320), TSV_ROW[5]])
    write_hdf5(tmp_path / "count.h5", image_id=[11], num_boxes=[6], **PADDED_DATASETS)
    for path, message in (
        (CASES / "zero_image.h5", r"image 12\): every feature is 0"),
        (CASES / "xywh_boxes.tsv", r"box 1 .* is \[150.0, 120.0, 150.0, 110.0\], so y2 < y1"),
        (tmp_path / "relative.tsv", "no box coordinate exceeds 1"),
        (tmp_path / "count.h5", r"image 11\).*boxes is 6, but there are 5 rows"),
    ):
        with pytest.raises(InputError, match=message):
            import_store(path)


@pytest.mark.parametrize("value", ["1.1E+01", "11.5", "-11", "", np.float32(2**24), np.nan])
def test_inexact_image_id_is_rejected(value):
    with pytest.raises(ValueError, match="image id"):
        parse_image_id(value)


UNSUPPORTED_FILES = {
    "eight.tsv": (lambda path: write_tsv(path, [*TSV_ROW, "1", "2"]), "8 tab-separated"),
    "reordered.tsv": (lambda path: write_tsv(path, TSV_ROW[::-1]), "not image_id, image_w"),
    "f.tsv.gz": (lambda path: path.write_bytes(gzip.compress(b"11")), "extension '.gz'"),
    "parts.zip": (
        lambda path: write_zip(path, {"a.tsv": "\t".join(TSV_ROW), "b.tsv.gz": ""}),
        "member with the extension '.gz'",
    ),
    "photos.zip": (lambda path: write_zip(path, {"val/11.jpg": ""}), "zip with 11.jpg"),
    "arrays": (lambda path: (path.mkdir(), np.save(path / "11", FEATURES)), "with 11.npy"),
    "11.npz": (lambda path: np.savez(path, feat=FEATURES), "the arrays feat"),
    "per_image.h5": (lambda path: write_hdf5(path, **{"11": FEATURES}), r"11 \[3, 8\]"),
    "other_name.h5": (
        lambda path: write_hdf5(path, image_id=[11], features=[FEATURES], bbox=[BOXES]),
        r"bbox \[1, 3, 4\]",
    ),
    "text.h5": (lambda path: write_tsv(path, TSV_ROW), "without an HDF5 signature"),
    "text.mdb": (lambda path: write_tsv(path, *[TSV_ROW] * 99), "without an LMDB header"),
    "no_keys.lmdb": (lambda path: write_lmdb(path, {b"11": {}}), "without the key 'keys'"),
    "fields.lmdb": (
        lambda path: write_lmdb(path, {b"keys": [b"11"], b"11": {"bbox": []}}),
        "the fields bbox",
    ),
    "numpy.lmdb": (
        lambda path: write_lmdb(path, {b"keys": [b"11"], b"11": {"features": FEATURES}}),
        "refers to numpy",
    ),
}


@pytest.mark.parametrize("name", UNSUPPORTED_FILES)
def test_unsupported_layout_is_not_reported_as_corrupt(import_store, tmp_path, name):
    write_file, description = UNSUPPORTED_FILES[name]
    write_file(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{description}.*supported layouts are") as error:
        import_store(tmp_path / name)
    assert not any(word in str(error.value) for word in CORRUPTION_WORDS)


@pytest.mark.parametrize("name", ["seven_columns.tsv", "npz_directory"])
def test_source_opened_as_store_is_not_reported_as_corrupt(name):
    with pytest.raises(InputError, match="Run `vdpcr features import`") as error:
        FeatureStore(CASES / name)
    assert not any(word in str(error.value) for word in CORRUPTION_WORDS)


def test_compressed_npz_over_size_limit_is_rejected(import_store, tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "11.npz", **NPZ_ARRAYS | {"x": np.zeros((3, 10**4))})
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 10**4)
    with pytest.raises(InputError, match="larger than the limit"):
        import_store(tmp_path / "11.npz")
