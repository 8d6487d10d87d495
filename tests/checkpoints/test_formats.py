"""Models and feature stores of each released format version load, and give the same scores.

Each directory in tests/formats was written once, by the code of its format version.
"""

import json
import shutil

import pytest
import torch

import vdpcr
from tests.helpers import ROOT, write_json
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.models.config import FORMAT_VERSION, CoreferenceConfig, VisionConfig

FORMATS = ROOT / "tests" / "formats"
FORMAT_NAMES = sorted(directory.name for directory in FORMATS.iterdir())


def read_format_version(model_directory):
    return json.loads((model_directory / "config.json").read_text())["format_version"]


def compute_scores(model_directory, name):
    """The scores of the candidates in tests/formats/`name`, by text."""
    case = json.loads((FORMATS / name / "expected.json").read_text())
    model = vdpcr.load(model_directory, features=FORMATS / name / "regions.h5", precision="float32")
    ranking = model.rank(case["dialog"], list(case["scores"]), image=1)
    return {candidate.text: candidate.score for candidate in ranking}


def test_every_format_version_has_stored_model():
    versions = {read_format_version(FORMATS / name / "model") for name in FORMAT_NAMES}
    assert versions == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_stored_model_reproduces_scores(name):
    expected = json.loads((FORMATS / name / "expected.json").read_text())["scores"]
    assert compute_scores(FORMATS / name / "model", name) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["1", "1_vd_bert"])
def test_format_1_model_is_saved_in_current_format(name, tmp_path):
    source, target = FORMATS / name / "model", tmp_path / "model"
    migrated = load_model(source)
    save_model(migrated, target)
    assert (read_format_version(source), read_format_version(target)) == (1, FORMAT_VERSION)
    loaded = load_model(target)
    assert loaded.config == migrated.config
    torch.testing.assert_close(loaded.state_dict(), migrated.state_dict(), atol=0, rtol=0)
    assert compute_scores(target, name) == compute_scores(source, name)


def test_migration_preserves_vilbert_config():
    config = load_model(FORMATS / "1" / "model").config
    assert (config.feature_size, config.max_length) == (4, 32)
    assert config.vision_config == VisionConfig(8, 2, 8, 8, 2, 3, [1])
    assert config.coreference_config == CoreferenceConfig(4, 2, [(1, 0)])


def test_migration_preserves_vd_bert_config():
    """These fields have defaults, so a key that is not renamed would be ignored silently."""
    config = load_model(FORMATS / "1_vd_bert" / "model").config
    assert (config.backbone, config.text_encoder, config.history) == ("vd_bert", "bert", "last")
    assert (config.feature_size, config.max_length, config.layer_norm_eps) == (4, 64, 1e-5)
    assert config.vision_config is None


def test_migration_preserves_can_rank(tmp_path):
    path = shutil.copytree(FORMATS / "1" / "model", tmp_path / "model") / "config.json"
    write_json(path, json.loads(path.read_text()) | {"ranks": False})
    assert not load_model(path.parent).config.can_rank
