"""Reading VisDial's dialogs, dense labels and ranks, valid and invalid."""

import codecs
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import build_visdial_content, generate_dialogs, write_json, write_visdial_file
from vdpcr.data.dialogs import Dialogs
from vdpcr.data.scores import read_ranks
from vdpcr.data.visdial import read_visdial
from vdpcr.errors import InputError
from vdpcr.io import reading


@pytest.fixture
def content():
    return build_visdial_content(generate_dialogs(dialog_count=3, round_count=2, option_count=4))


@pytest.fixture
def dialogs_path(content, tmp_path):
    return write_json(tmp_path / "my dialogs.json", content)


def convert_to_lists(dialogs):
    return [table.to_pylist() for table in (dialogs.texts, dialogs.dialogs, dialogs.rounds)]


def build_dense_row(image_id=1, round_id=2, **labels):
    return {"image_id": image_id, "round_id": round_id, **(labels or {"relevance": [0, 1, 0.5, 0]})}


def test_utterances_and_options_are_read(tmp_path):
    rounds = [("is it big", "no", None), ("is it red", None, ["no", "yes"])]
    dialogs = read_visdial(write_visdial_file(tmp_path / "test.json", {7: ("a dog", rounds)}))
    assert dialogs.get_utterances(7) == ["a dog", "is it big", "no", "is it red"]
    assert dialogs.round_indices == {(7, 2): 0}
    assert dialogs.get_texts(dialogs.options[0]) == ["no", "yes"]
    assert dialogs.gt_indices.tolist() == [-1]


def test_zip_with_bom_crlf_and_macos_metadata_is_read(content, dialogs_path, tmp_path):
    text = json.dumps(content, indent=1, sort_keys=True).replace("\n", "\r\n").encode()
    with zipfile.ZipFile(tmp_path / "val.zip", "w") as archive:
        archive.writestr("directory/val.json", codecs.BOM_UTF8 + text)
        archive.writestr("__MACOSX/directory/._val.json", b"\0")
    expected = convert_to_lists(read_visdial(dialogs_path))
    assert convert_to_lists(read_visdial(tmp_path / "val.zip")) == expected


def test_dense_labels_join_on_image_and_round(dialogs_path, tmp_path):
    rows = [build_dense_row(3, 1, gt_relevance=[1, 0, 0, 0]), build_dense_row(1, 2)]
    dialogs = read_visdial(dialogs_path, write_json(tmp_path / "dense.json", rows))
    dialogs.write_parquet(tmp_path / "stored")
    reloaded = Dialogs.read_parquet(tmp_path / "stored")
    actual = {
        reloaded.get_round_key(round_index): reloaded.get_relevance(round_index).tolist()
        for round_index in reloaded.dense_round_indices
    }
    assert actual == {(1, 2): [0, 1, 0.5, 0], (3, 1): [1, 0, 0, 0]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"question": 999}, "round 1: question 999 is out of range"),
        ({"answer": 999}, "round 1: answer 999 is out of range"),
        ({"answer": -1}, r"dialog\[0\].answer"),
        ({"answer": None}, "round 1: it has no answer"),
        ({"answer_options": [0, 1, 2, 999]}, "round 1: answer option 999"),
        ({"answer_options": [0, 1], "gt_index": None}, "round 1: it has 2 options"),
        ({"gt_index": 4}, "round 1: gt_index 4 is out of range"),
        ({"answer": 0, "answer_options": [0, 1, 2, 3], "gt_index": 1}, "does not point at"),
    ],
)
def test_invalid_round_is_rejected(content, tmp_path, fields, message):
    content["data"]["dialogs"][1]["dialog"][0].update(fields)
    with pytest.raises(InputError, match=f"invalid.json, dialog 2.*{message}"):
        read_visdial(write_json(tmp_path / "invalid.json", content))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (build_dense_row(image_id=9), "no such round"),
        (build_dense_row(round_id=0), "no such round"),
        (build_dense_row(2, relevance=[1]), "1 values"),
        (build_dense_row(), "labeled twice"),
    ],
)
def test_invalid_dense_row_is_rejected(dialogs_path, tmp_path, row, message):
    with pytest.raises(InputError, match=f"dense.json, row 2.*{message}"):
        read_visdial(dialogs_path, write_json(tmp_path / "dense.json", [build_dense_row(), row]))


def test_missing_or_oversized_file_is_rejected(dialogs_path, monkeypatch):
    with pytest.raises(InputError, match=r"missing\.zip: no such file"):
        read_visdial(dialogs_path.with_name("missing.zip"))
    monkeypatch.setattr(reading, "MAX_JSON_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read_visdial(dialogs_path)


@given(kept_fraction=st.floats(0, 0.99), zipped=st.booleans())
def test_truncated_file_error_includes_file_name(tmp_path_factory, kept_fraction, zipped):
    path = tmp_path_factory.mktemp("truncated") / ("truncated.zip" if zipped else "truncated.json")
    dialogs = generate_dialogs(dialog_count=2, round_count=2, option_count=3)
    text = json.dumps(build_visdial_content(dialogs))
    path.write_text(text)
    if zipped:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("val.json", text)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read_visdial(path)


@pytest.mark.parametrize(
    ("modify_rows", "message"),
    [
        (lambda rows: rows[:-1], "no row for image 3, round 2"),
        (lambda rows: [*rows, rows[0]], "row 7.*twice"),
        (lambda rows: [rows[0] | {"round_id": 0}], "row 1.*counts from 1"),
        (lambda rows: [rows[0] | {"ranks": [0, 1, 2, 3]}], "row 1.*each of 1 to 4"),
    ],
)
def test_invalid_ranks_are_rejected(dialogs_path, tmp_path, modify_rows, message):
    dialogs = read_visdial(dialogs_path)
    rows = [
        {"image_id": image_id, "round_id": round_id, "ranks": [1, 2, 3, 4]}
        for image_id, round_id in dialogs.round_indices
    ]
    with pytest.raises(InputError, match=message):
        read_ranks(write_json(tmp_path / "ranks.json", modify_rows(rows)), dialogs)
