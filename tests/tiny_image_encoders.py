"""Tiny image encoders with random weights, in their published layouts, and input images."""

import skimage.data
import torch
import transformers
from PIL import Image

FAMILIES = ["detr", "siglip", "clip", "dinov2", "dinov2_with_registers"]
_SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
_VISION_CONFIG = _SIZES | {"image_size": 48, "patch_size": 4}
_INPUT_SIZE = {"height": 48, "width": 48}
_CAT_IMAGE = Image.fromarray(skimage.data.chelsea())
SAMPLE_IMAGES = [
    _CAT_IMAGE.resize((90, 60)),
    _CAT_IMAGE.resize((30, 120)),
    _CAT_IMAGE.rotate(90).resize((90, 60)),
]


def write_sample_images(directory):
    """Create `directory` with distinct 90x60 JPEG files for the image ids 1, 2 and 3."""
    directory.mkdir()
    for image_id in (1, 2, 3):
        SAMPLE_IMAGES[0].rotate(40 * image_id).save(directory / f"photo_{image_id:012d}.jpg")
    return directory


def save_tiny_image_encoder(family, directory, seed=0):
    torch.manual_seed(seed)
    if family == "detr":
        backbone_config = transformers.ResNetConfig(
            embedding_size=4, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
        )
        sizes = dict.fromkeys(["d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 16)
        config = transformers.DetrConfig(
            backbone_config=backbone_config, encoder_layers=1, decoder_layers=1, **sizes
        )
        transformers.DetrForObjectDetection(config).save_pretrained(directory)
        return str(directory)
    config_fields = _VISION_CONFIG
    if family in ("siglip", "clip"):
        mlp_size = {"intermediate_size": 8}
        config_fields = {
            "vision_config": _VISION_CONFIG | mlp_size,
            "text_config": _SIZES | mlp_size,
        }
    config = transformers.AutoConfig.for_model(family, **config_fields)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    if family == "siglip":
        processor = transformers.SiglipImageProcessorPil(size=_INPUT_SIZE)
    else:
        processor = transformers.BitImageProcessorPil(
            size={"shortest_edge": 64}, crop_size=_INPUT_SIZE
        )
    processor.save_pretrained(directory)
    return str(directory)
