"""Merging and validation of config layers."""

import json

import msgspec
import pytest

from tests.helpers import ROOT
from vdpcr.config import RunConfig
from vdpcr.errors import InputError
from vdpcr.planning.config_files import load_config, read_config_file


def test_stored_schema_matches_run_config():
    stored = json.loads((ROOT / "workflow/schemas/config.schema.json").read_text())
    assert stored == msgspec.json.schema(RunConfig), "run `make schema`"


@pytest.mark.parametrize(
    ("config_name", "overrides", "message"),
    [
        ("config", {"sead": 1}, "'sead' was unexpected"),
        ("config", {"joint": {"epoch": 1}}, "joint: Additional properties"),
        ("config", {"label_shards": 0}, "label_shards: 0 is less than"),
        ("config", {"data_dir": "mine"}, "the demo makes its own"),
        ("small", {"data_dir": "resources/downloads"}, "may delete"),
        ("small", {"data_dir": "absent"}, "absent is not a directory"),
        (
            "paper",
            {"visdial": "v0.9", "vd_bert": {"checkpoint": "e30.bin"}},
            "vd_bert.checkpoint: .* contains v0.9 val",
        ),
    ],
)
def test_invalid_config_raises(tmp_path, monkeypatch, config_name, overrides, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        load_config(ROOT, read_config_file(ROOT / f"config/{config_name}.yaml"), overrides)
