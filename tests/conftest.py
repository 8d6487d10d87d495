import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from safetensors.numpy import load_file

from tests.helpers import GOLDEN, ROOT, write_visdial_file
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.checkpoints.converters.released import convert_released_checkpoint
from vdpcr.checkpoints.storage import load_model
from vdpcr.data.visdial import read_visdial
from vdpcr.features.store import FeatureStore, Regions, write_store
from vdpcr.models.config import CoreferenceConfig
from vdpcr.steps.pretrained import convert_checkpoint

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    directory = ROOT.parent / "shared"
    if not (directory / "sample").is_dir():
        pytest.skip("needs the real sample in ../shared")
    return directory


@pytest.fixture(scope="session")
def golden_directory(tmp_path_factory) -> Path:
    """The golden MB-JC checkpoint, converted."""
    directory = tmp_path_factory.mktemp("golden") / "model"
    convert_checkpoint(
        GOLDEN / "vilbert_joint.safetensors",
        GOLDEN / "vilbert_config.json",
        GOLDEN / "vocab.txt",
        directory,
    )
    return directory


@pytest.fixture
def model(golden_directory):
    return load_model(golden_directory)


@pytest.fixture
def vd_bert():
    tokenizer = DialogTokenizer.read_wordpieces(GOLDEN / "vocab.txt")
    return convert_released_checkpoint(
        GOLDEN / "vdbert.safetensors", GOLDEN / "vdbert_config.json", tokenizer
    )


@pytest.fixture(
    params=[
        "vilbert",
        "vilbert shared",
        "text only",
        "vd_bert",
        "vd_bert shared",
        "vd_bert generative",
    ]
)
def ranker(request, model, vd_bert):
    """Each backbone, with each of its scoring modes."""
    torch.manual_seed(0)
    if request.param == "text only":
        return model.copy_with_config(vision_config=None, feature_size=None).eval()
    backbone, scoring, *_ = *request.param.split(), "per_candidate"
    if backbone == "vd_bert":
        return vd_bert.copy_with_config(
            scoring=scoring, coreference_config=CoreferenceConfig(16, 6, [(0, 1)])
        ).eval()
    return model.copy_with_config(scoring=scoring).eval()


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Image 1 is the golden one. Images 2 to 12 are random, and some have fewer regions."""
    golden = load_file(GOLDEN / "regions.safetensors")
    size, rng = tuple(golden["image_size_wh"]), np.random.default_rng(0)
    images = [Regions(1, golden["features"], golden["boxes"], size, golden["class_probs"])]
    for image_id in range(2, 13):
        count = 36 - 5 * (image_id % 4)
        features = rng.normal(size=(count, 24)).astype(np.float32)
        images.append(
            Regions(
                image_id, features, golden["boxes"][:count], size, golden["class_probs"][:count]
            )
        )
    path = tmp_path_factory.mktemp("store") / "regions.h5"
    write_store(path, (("test", image) for image in images))
    return FeatureStore(path)


@pytest.fixture
def golden_dialogs(model, tmp_path):
    """The golden dialog. Its last round has five candidates; the third is the ground truth."""
    dialog = json.loads((GOLDEN / "dialog.json").read_text())
    rounds = [(turn["question"], turn["answer"], None) for turn in dialog["history"]]
    rounds.append((dialog["question"], dialog["candidates"][2], dialog["candidates"]))
    path = write_visdial_file(tmp_path / "golden.json", {1: (dialog["caption"], rounds)})
    return TokenizedDialogs.tokenize(read_visdial(path), model.tokenizer)
