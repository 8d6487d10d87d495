"""Extracting a feature store from image files."""

import zipfile

import numpy as np
import pytest
import torch

import vdpcr
from tests.helpers import run_vdpcr
from tests.tiny_image_encoders import SAMPLE_IMAGES, save_tiny_image_encoder, write_sample_images
from vdpcr.errors import InputError
from vdpcr.features.encoders.registry import load_image_encoder
from vdpcr.features.image_files import find_images
from vdpcr.features.store import FeatureStore
from vdpcr.steps.extract import extract_features, extract_images


@pytest.fixture(scope="module")
def tiny_detr(tmp_path_factory):
    return save_tiny_image_encoder("detr", tmp_path_factory.mktemp("detr"))


@pytest.fixture
def image_directory(tmp_path):
    return write_sample_images(tmp_path / "my images")


def test_zip_and_directory_give_same_store(tiny_detr, image_directory, tmp_path):
    with zipfile.ZipFile(zip_path := tmp_path / "images.zip", "w") as archive:
        for path in image_directory.iterdir():
            archive.write(path, f"val/{path.name.upper()}")
            archive.writestr(f"__MACOSX/val/._{path.name}", "")
    extract_features([image_directory], tmp_path / "directory.h5", tiny_detr)
    output = run_vdpcr(
        "features", "extract", zip_path, "--detector", tiny_detr, "-o", tmp_path / "zip.h5"
    )
    assert output.endswith("3 images\n")
    directory_store = FeatureStore(tmp_path / "directory.h5")
    zip_store = FeatureStore(tmp_path / "zip.h5")
    assert zip_store.extractor == directory_store.extractor
    assert directory_store.get_image_size(2).tolist() == [90, 60]
    for actual, expected in zip(zip_store, directory_store, strict=True):
        np.testing.assert_equal(actual.get_arrays(), expected.get_arrays())


def test_corrupt_image_is_reported_and_other_images_are_cached(
    tiny_detr, image_directory, tmp_path
):
    encoder, output = load_image_encoder(tiny_detr), tmp_path / "store.h5"
    original_encode, encoded_ids = encoder.encode, []

    def record_and_encode(images):
        encoded_ids.extend(image.image_id for image in images)
        return original_encode(images)

    encoder.encode = record_and_encode
    corrupt_path = image_directory / "photo_000000000001.jpg"
    original_content = corrupt_path.read_bytes()
    corrupt_path.write_bytes(original_content[:-200])
    with pytest.raises(InputError, match=f"(?s)1 of 3 images.*{corrupt_path.name}"):
        extract_images(find_images([image_directory]), output, encoder)
    assert encoded_ids == [2, 3] and not output.exists()

    # The cache is keyed by content, so the modified image 3 is encoded again.
    corrupt_path.write_bytes(original_content)
    SAMPLE_IMAGES[0].save(image_directory / "photo_000000000003.jpg")
    assert extract_images(find_images([image_directory]), output, encoder) == 3
    assert encoded_ids == [2, 3, 1, 3] and list(tmp_path.glob("store*")) == [output]


def test_worker_count_does_not_affect_features(tmp_path_factory, tmp_path, monkeypatch):
    encoder_name = save_tiny_image_encoder("dinov2", tmp_path_factory.mktemp("dinov2"))
    for image_id in range(33):
        SAMPLE_IMAGES[0].rotate(10 * image_id).save(tmp_path / f"{image_id}.png")
    features = []
    for thread_count in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        output = tmp_path / f"{thread_count}.h5"
        extract_images(find_images([tmp_path]), output, load_image_encoder(encoder_name))
        features.append([regions.features for regions in FeatureStore(output)])
    assert len(features[0]) == 33
    np.testing.assert_array_equal(*features)


def test_model_trained_on_imported_features_rejects_image(golden_directory):
    with pytest.raises(InputError, match="trained on imported features"):
        vdpcr.load(golden_directory).resolve(["a girl"], SAMPLE_IMAGES[0])
