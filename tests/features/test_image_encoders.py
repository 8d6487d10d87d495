"""The contract of every image encoder, box pooling and the patch grid."""

import numpy as np
import pytest
import torch
import transformers

from tests.tiny_image_encoders import FAMILIES, SAMPLE_IMAGES, save_tiny_image_encoder
from vdpcr.errors import InputError
from vdpcr.features.encoders.base import pool_boxes
from vdpcr.features.encoders.registry import fetch_image_encoder, load_image_encoder
from vdpcr.features.extractors import are_extractors_compatible
from vdpcr.features.store import MAX_REGIONS


def encode_images(encoder, images):
    return encoder.encode([encoder.preprocess(*item) for item in enumerate(images)])


@pytest.mark.parametrize("family", FAMILIES)
def test_image_encoder_contract(family, tmp_path):
    name = save_tiny_image_encoder(family, tmp_path / "original")
    encoder = load_image_encoder(name, "float32")
    fetch_image_encoder(name, tmp_path / "copy")
    copied_encoder = load_image_encoder(name, "float32", tmp_path / "copy")
    other_encoder = load_image_encoder(save_tiny_image_encoder(family, tmp_path / "other", seed=1))
    assert copied_encoder.identity == encoder.identity
    assert not are_extractors_compatible(encoder.identity, other_encoder.identity)

    batched_regions = encode_images(encoder, SAMPLE_IMAGES)
    for index, (image, regions) in enumerate(zip(SAMPLE_IMAGES, batched_regions, strict=True)):
        assert (regions.image_id, regions.size) == (index, image.size)
        assert len(regions.features) == len(regions.boxes) == MAX_REGIONS
        assert (regions.boxes >= 0).all() and (regions.boxes <= image.size * 2).all()
        (unbatched_regions,) = encode_images(copied_encoder, [image])
        np.testing.assert_allclose(regions.features, unbatched_regions.features, atol=1e-4)


def test_unsupported_model_type_is_rejected(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="'bert' is not a supported image encoder"):
        load_image_encoder(str(tmp_path))


def test_box_pooling_weights_cells_by_overlap():
    feature_map = torch.tensor([[[0.0, 1, 2, 3], [4, 5, 6, 7]]])
    boxes = torch.tensor([[0, 0, 1, 1], [0.125, 0.5, 0.5, 1], [1, 1, 1, 1]])
    assert pool_boxes(feature_map, boxes).flatten().tolist() == pytest.approx([3.5, 14 / 3, 7])


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_grid_cell_is_mean_of_covered_patches(family, tmp_path):
    name = save_tiny_image_encoder(family, tmp_path)
    encoder = load_image_encoder(name, "float32")
    network = transformers.AutoModel.from_pretrained(name)
    pixels = encoder.preprocess(0, SAMPLE_IMAGES[0]).pixels[None]
    with torch.no_grad():
        hidden_states = getattr(network, "vision_model", network)(pixels).last_hidden_state
    patches = hidden_states[0, -144:].view(12, 12, -1)
    (regions,) = encode_images(encoder, SAMPLE_IMAGES[:1])
    # Cell 8 is in row 1 and column 2 of the grid.
    assert regions.boxes[8].tolist() == pytest.approx([30, 10, 45, 20])
    np.testing.assert_allclose(regions.features[8], patches[2:4, 4:6].mean((0, 1)), atol=1e-5)


def test_image_edges_are_not_cropped(tmp_path):
    encoder = load_image_encoder(save_tiny_image_encoder("dinov2", tmp_path))
    original, modified = SAMPLE_IMAGES[0], SAMPLE_IMAGES[0].copy()
    modified.paste("red", (0, 0, 3, 60))
    assert not torch.equal(*(encoder.preprocess(0, image).pixels for image in (original, modified)))
