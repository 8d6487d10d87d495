"""The pretrained DETR on real photographs, and a model that is trained on its features."""

import msgspec
import numpy as np
import pytest
import skimage.data
import torch
from huggingface_hub import snapshot_download
from PIL import Image

import vdpcr
from tests.helpers import JOINT_CONFIG, tokenize_dialogs
from vdpcr.checkpoints.storage import save_model
from vdpcr.config import ImageStreamConfig
from vdpcr.features.extractors import DEFAULT_DETECTOR
from vdpcr.features.store import FeatureStore
from vdpcr.steps.extract import extract_features
from vdpcr.steps.training_job import TrainingJob
from vdpcr.steps.training_stages import run_stage


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    """Images 1 to 3 (a person, a cat and a cup), and their features in `store.h5`."""
    try:
        snapshot_download(DEFAULT_DETECTOR, allow_patterns=["config.json", "*.safetensors"])
    except OSError:
        pytest.skip(f"needs {DEFAULT_DETECTOR} from the Hugging Face Hub")
    directory = tmp_path_factory.mktemp("images")
    for image_id, name in enumerate(["astronaut", "chelsea", "coffee"], start=1):
        Image.fromarray(getattr(skimage.data, name)()).save(directory / f"{name}_{image_id}.png")
    extract_features([directory], directory / "store.h5", DEFAULT_DETECTOR)
    return directory


@pytest.mark.parametrize(
    ("image_id", "coco_class", "expected_box"),
    [(1, 1, (20, 15, 365, 510)), (2, 17, (0, 0, 450, 300)), (3, 47, (170, 18, 410, 305))],
)
def test_detector_locates_object(image_directory, image_id, coco_class, expected_box):
    regions = FeatureStore(image_directory / "store.h5").read_regions(image_id)
    class_probs = regions.class_probs
    assert regions.features.shape == (36, 2048) and class_probs.shape == (36, 92)
    top_index = class_probs[:, 1 + coco_class].argmax()  # Class 0 is the background.
    assert class_probs[top_index, 1 + coco_class] > 0.9 > class_probs[top_index, 0]
    assert class_probs[-1].argmax() == 0
    np.testing.assert_allclose(regions.boxes[top_index], expected_box, atol=25)


def test_trained_model_ranks_by_image_content(image_directory, model, tmp_path):
    """The three dialogs have the same text, so only the image determines the ground truth."""
    answers = ["a girl", "a tail", "a color"]
    dialogs = {
        image_id: ("it", [("what is it", answer, answers)])
        for image_id, answer in enumerate(answers, start=1)
    }
    tokenize_dialogs(dialogs, model, tmp_path).save(tmp_path / "train")
    torch.manual_seed(0)  # `copy_with_config` reinitializes the NSP head.
    text_model = model.copy_with_config(
        vision_config=None, feature_size=None, coreference_config=None
    )
    save_model(text_model, tmp_path / "text")
    overrides = {"epochs": 200, "dropout": 0.0, "masked_tokens": 0, "masked_regions": 0}
    # With encoder_rate=2e-3 and no gradient clipping, convergence depends on the seed.
    config = msgspec.structs.replace(JOINT_CONFIG, wrong_answers=2, max_grad_norm=1.0, **overrides)
    job = TrainingJob(
        output=tmp_path / "model",
        inputs={
            "start": [tmp_path / "text"],
            "dialogs": [tmp_path / "train"],
            "tuning": [tmp_path / "train"],
            "features": [image_directory / "store.h5"],
        },
        objective="ranking",
        settings=msgspec.structs.asdict(config),
        scoring="per_candidate",
        image_stream=ImageStreamConfig(
            width=32, heads=2, feed_forward=32, co_width=32, co_heads=2, layers=None
        ),
        data_description="Three dialogs.",
    )
    run_stage(job)
    card = (tmp_path / "model/README.md").read_text()
    assert "Three dialogs." in card and DEFAULT_DETECTOR in card and "| mrr | 100.00 |" in card

    # Neither input is in the training set: one is flipped, and the other is JPEG-compressed.
    flipped = Image.open(image_directory / "chelsea_2.png").transpose(
        Image.Transpose.FLIP_LEFT_RIGHT
    )
    Image.open(image_directory / "coffee_3.png").save(tmp_path / "compressed.jpg", quality=60)
    loaded_model, dialog = vdpcr.load(tmp_path / "model"), ["It.", "What is it?"]
    rankings = loaded_model.rank([dialog] * 2, image=[flipped, tmp_path / "compressed.jpg"])
    assert [ranking[0].text for ranking in rankings] == answers[1:]
