"""No label of an evaluation dialog leaks into training."""

import msgspec
import pytest

from tests.helpers import build_vispro_line, write_json, write_lines, write_visdial_file
from vdpcr.config import DialogLimits, TuningConfig
from vdpcr.data.mentions import StoredClusters
from vdpcr.data.splits import SPLITS
from vdpcr.io.reading import read_json
from vdpcr.steps.prepare import import_visdial, split_dialogs

VISDIAL_IDS = {"train": range(1, 41), "val": range(41, 51), "test": range(51, 56)}
# Each VisPro file has dialogs of every VisDial split. Image 90 has no VisDial dialog.
VISPRO_IDS = {"train": [1, 2, 41, 51, 90], "val": [3, 42, 52], "test": [4, 43, 53]}
DENSE_IDS = {"train": [3, *range(10, 20)], "val": VISDIAL_IDS["val"]}
NO_LIMITS = DialogLimits(train=None, dense=None, val=None, test=None, vispro=None)


def create_splits(directory, vispro_split, limits=NO_LIMITS, tuning_source="train"):
    for name, image_ids in VISDIAL_IDS.items():
        dialog = "a young girl", [("isn't she young", "yes", ["no", "yes"])]
        rows = [
            {"image_id": i, "round_id": 1, "relevance": [0, 1]} for i in DENSE_IDS.get(name, [])
        ]
        dialogs = write_visdial_file(directory / "dialogs.json", dict.fromkeys(image_ids, dialog))
        dense = write_json(directory / "dense.json", rows) if rows else None
        import_visdial(dialogs, dense, directory / name)
        origins = {id_: origin for origin, ids in VISDIAL_IDS.items() for id_ in ids}
        lines = [build_vispro_line(id_, origins.get(id_, "train")) for id_ in VISPRO_IDS[name]]
        write_lines(directory / f"{name}.jsonlines", lines)
    split_dialogs(
        [directory / name for name in SPLITS],
        [directory / f"{name}.jsonlines" for name in SPLITS],
        vispro_split,
        limits,
        TuningConfig(source=tuning_source, dialogs=6, dense_dialogs=2),
        directory / "splits.json",
        [directory / f"{name}.parquet" for name in SPLITS],
        directory / "gold.parquet",
    )
    return read_json(directory / "splits.json", dict[str, set[int]])


@pytest.mark.parametrize("val_limit", [None, 2])
@pytest.mark.parametrize("tuning_source", ["train", "val"])
@pytest.mark.parametrize(
    ("vispro_split", "expected_test_ids"), [("origin", {51, 52, 53}), ("file", {4, 43, 53})]
)
def test_training_selection_and_evaluation_sets_are_disjoint(
    tmp_path, vispro_split, expected_test_ids, tuning_source, val_limit
):
    limits = msgspec.structs.replace(NO_LIMITS, val=val_limit)
    splits = create_splits(tmp_path, vispro_split, limits, tuning_source)
    training_ids = splits["train"] | set(StoredClusters(tmp_path / "gold.parquet"))
    selection_ids = splits["tuning"] | splits["vispro_val"]
    evaluation_ids = splits["val"] | splits["test"] | splits["vispro_test"]
    assert not training_ids & (selection_ids | evaluation_ids)
    assert not selection_ids & evaluation_ids
    assert splits["vispro_test"] == expected_test_ids
    # At most half of the eligible dialogs are held out.
    expected_size = 6 if tuning_source == "train" else {"origin": 5, "file": 4}[vispro_split]
    assert len(splits["tuning"]) == expected_size
    assert splits["tuning"] <= set(VISDIAL_IDS[tuning_source])
    assert training_ids | selection_ids | evaluation_ids >= set(VISDIAL_IDS["train"])
    if tuning_source == "train" and not val_limit:
        assert splits["val"] == set(VISDIAL_IDS["val"])


def test_dialog_limits_bound_split_sizes(tmp_path):
    splits = create_splits(
        tmp_path, "file", DialogLimits(train=12, dense=3, val=4, test=2, vispro=2)
    )
    assert [len(splits[name]) for name in (*SPLITS, "vispro_test")] == [12, 4, 2, 2]
    assert len(splits["train"] & set(DENSE_IDS["train"])) == 3
    assert not {41, 51} & splits["vispro_train"]


def test_visdial_0_9_needs_only_train_and_val(tmp_path):
    dialog = "a young girl", [("is she young", "yes", ["no", "yes"])]
    for name in SPLITS[:2]:
        dialogs = write_visdial_file(
            tmp_path / "dialogs.json", dict.fromkeys(VISDIAL_IDS[name], dialog)
        )
        import_visdial(dialogs, None, tmp_path / name)
    tuning = TuningConfig(source="train", dialogs=6, dense_dialogs=2)
    path = tmp_path / "splits.json"
    directories = [tmp_path / name for name in SPLITS[:2]]
    split_dialogs(directories, [], "origin", NO_LIMITS, tuning, path, [], tmp_path / "gold.parquet")
    sizes = {name: len(ids) for name, ids in read_json(path, dict[str, set[int]]).items()}
    assert sizes == {"train": 34, "tuning": 6, "val": 10}
