"""Prediction commands that take image files instead of a feature store."""

import json

import pytest

from tests.helpers import build_vispro_line, run_vdpcr, write_lines, write_visdial_file
from tests.tiny_image_encoders import SAMPLE_IMAGES, save_tiny_image_encoder
from vdpcr.checkpoints.storage import save_model
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore
from vdpcr.models.config import CoreferenceConfig
from vdpcr.steps.extract import extract_features
from vdpcr.steps.predict import Predictor


@pytest.fixture(scope="module")
def tiny_dinov2(tmp_path_factory):
    return save_tiny_image_encoder("dinov2", tmp_path_factory.mktemp("dinov2"))


@pytest.fixture
def directory(tiny_dinov2, vd_bert, tmp_path):
    """Contains images, their store, dialogs, and a model that ranks, resolves and generates."""
    (tmp_path / "images").mkdir()
    for image_id, image in enumerate(SAMPLE_IMAGES, start=1):
        image.save(tmp_path / f"images/photo_{image_id}.png")
    extract_features([tmp_path / "images"], tmp_path / "store.h5", tiny_dinov2)
    (tmp_path / "images/unused_99.png").write_text("Decoding this would fail.")
    model = vd_bert.copy_with_config(
        scoring="generative",
        feature_size=8,
        extractor=FeatureStore(tmp_path / "store.h5").extractor,
        coreference_config=CoreferenceConfig(16, 6),
    )
    save_model(model, tmp_path / "model")
    dialog = "a girl", [("is it young", "yes", ["no", "yes", "a tail"])]
    write_visdial_file(tmp_path / "dialogs.json", dict.fromkeys([1, 3], dialog))
    write_lines(tmp_path / "dialogs.jsonlines", [build_vispro_line(2)])
    return tmp_path


@pytest.mark.parametrize(
    ("method_name", "input_name"),
    [
        ("rank_file", "dialogs.json"),
        ("generate_file", "dialogs.json"),
        ("resolve_file", "dialogs.jsonlines"),
    ],
)
def test_images_and_store_give_same_output(directory, method_name, input_name):
    outputs = []
    for source in ({"features": directory / "store.h5"}, {"images": [directory / "images"]}):
        predictor = Predictor(directory / "model", **source)
        getattr(predictor, method_name)(directory / input_name, directory / "out")
        outputs.append((directory / "out").read_text())
    assert outputs[0] == outputs[1]


def test_rank_command_accepts_images(directory):
    arguments = [directory / "model", directory / "dialogs.json", "--images", directory / "images"]
    run_vdpcr("rank", *arguments, "-o", directory / "ranks.json")
    assert [row["image_id"] for row in json.loads((directory / "ranks.json").read_text())] == [1, 3]


def test_mismatched_image_encoder_is_rejected(directory):
    other_encoder = save_tiny_image_encoder("dinov2", directory / "other", seed=1)
    predictor = Predictor(
        directory / "model", images=[directory / "images"], detector=other_encoder
    )
    with pytest.raises(InputError, match="but the model was trained on features from"):
        predictor.rank_file(directory / "dialogs.json", directory / "ranks.json")
