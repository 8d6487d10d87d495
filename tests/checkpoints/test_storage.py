"""Saving and loading model directories."""

import json
import shutil

import pytest
import torch

from tests.helpers import write_json
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.errors import InputError


def test_save_round_trips_and_keeps_unrelated_files(model, tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated")
    saved = model.copy_with_config(history="crf", scoring="shared")
    save_model(saved, tmp_path)
    loaded = load_model(tmp_path)
    assert loaded.config == saved.config
    assert loaded.tokenizer.fingerprint == model.tokenizer.fingerprint
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert (tmp_path / "notes.txt").read_text() == "unrelated"


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_error_names_truncated_file(golden_directory, tmp_path, name):
    path = shutil.copytree(golden_directory, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=name):
        load_model(path.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": "lxmert"}, "unknown backbone 'lxmert'.* vd_bert"),
        ({"text_encoder": "t5"}, "unknown text_encoder 't5'.* modernbert"),
        ({"format_version": 999}, "format version 999.* upgrade vdpcr"),
    ],
)
def test_unknown_config_value_is_refused(golden_directory, tmp_path, change, message):
    path = shutil.copytree(golden_directory, tmp_path / "model") / "config.json"
    write_json(path, json.loads(path.read_text()) | change)
    with pytest.raises(InputError, match=rf"config\.json: {message}"):
        load_model(path.parent)
