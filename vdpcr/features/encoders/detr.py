"""DETR's boxes, each with the mean of the backbone's last feature map within it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from vdpcr.errors import InputError
from vdpcr.features.encoders.base import (
    PreprocessedImage,
    create_regions,
    load_pretrained,
    pool_boxes,
)
from vdpcr.features.store import MAX_REGIONS, Regions

# DETR's preprocessing parameters.
_SHORT_SIDE, _MAX_LONG_SIDE = 800, 1333
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


class DetrEncoder:
    def __init__(self, name: str, source: str, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.batch_size = 16 if device.type == "cuda" else 1  # One image saturates a CPU.
        network = _load_network(source)
        digest = hashlib.sha256()
        for head in (network.class_labels_classifier, network.bbox_predictor):
            for parameter in head.parameters():
                digest.update(parameter.detach().numpy())
        self.identity = f"{name}@{digest.hexdigest()[:16]}"
        self.network = network.to(device, memory_format=torch.channels_last)

    def preprocess(self, image_id: int, image: Image.Image) -> PreprocessedImage:
        scale = min(_SHORT_SIDE / min(image.size), _MAX_LONG_SIDE / max(image.size))
        width, height = (max(1, round(scale * side)) for side in image.size)
        resized = image.resize((width, height), Image.Resampling.BILINEAR)
        return PreprocessedImage(image_id, torch.from_numpy(np.array(resized)), image.size)

    @torch.inference_mode()
    def encode(self, images: Sequence[PreprocessedImage]) -> list[Regions]:
        # Padding would change an image's features, so images are batched by shape.
        indices_by_shape, regions = defaultdict(list), {}
        for index, image in enumerate(images):
            indices_by_shape[image.pixels.shape].append(index)
        for indices in indices_by_shape.values():
            pixels = torch.stack([images[index].pixels for index in indices]).to(self.device) / 255
            pixels = (pixels - pixels.new_tensor(_MEAN)) / pixels.new_tensor(_STD)
            outputs = self.run_network(pixels.permute(0, 3, 1, 2))
            for index, *output in zip(indices, *outputs, strict=True):
                regions[index] = _select_regions(images[index], *output)
        return [regions[index] for index in range(len(images))]

    def run_network(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the class logits, the boxes and the last feature map.

        `pixels` is `[images, 3, height, width]`. The outputs are `[images, queries, classes + 1]`,
        `[images, queries, 4]` and `[images, channels, map_height, map_width]`.
        """
        feature_maps: list[Tensor] = []
        with (
            self.network.model.input_projection.register_forward_pre_hook(
                lambda _, inputs: feature_maps.extend(inputs)
            ),
            torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32),
        ):
            output = self.network(pixel_values=pixels)
        return output.logits.float(), output.pred_boxes.float(), feature_maps[0].float()

    def save(self, directory: Path) -> None:
        # safetensors stores only row-major tensors.
        weights = {name: tensor.contiguous() for name, tensor in self.network.state_dict().items()}
        self.network.save_pretrained(directory, state_dict=weights, save_original_format=False)


def _select_regions(
    image: PreprocessedImage, logits: Tensor, boxes: Tensor, feature_map: Tensor
) -> Regions:
    """The MAX_REGIONS queries with the highest probability of any object class, sorted by it."""
    # DETR has "no object" last. The published features have the background first.
    probabilities = logits.softmax(dim=1).roll(1, dims=1)
    top_indices = probabilities[:, 1:].amax(dim=1).argsort(descending=True)[:MAX_REGIONS]
    centers, sizes = boxes[top_indices].chunk(2, dim=1)
    corners = torch.cat([centers - sizes / 2, centers + sizes / 2], dim=1).clamp(0, 1)
    features = pool_boxes(feature_map, corners)
    return create_regions(image, features, corners, class_probs=probabilities[top_indices])


def _load_network(source: str) -> Any:
    """Load DETR with transformers' ResNet instead of timm's, which requires torchvision."""
    config, _ = transformers.PreTrainedConfig.get_config_dict(source)
    backbone = config.get("backbone_config") or {"backbone": config.get("backbone")}
    if backbone.get("backbone") in _RESNET_DEPTHS:
        depths = _RESNET_DEPTHS[backbone["backbone"]]
        backbone = {"model_type": "resnet", "depths": depths, "out_features": ["stage4"]}
    if backbone.get("model_type") != "resnet" or config.get("dilation"):
        raise InputError(
            f"{source}: not a DETR on a ResNet without dilation. "
            "Use a model such as facebook/detr-resnet-50."
        )
    return load_pretrained(
        transformers.DetrForObjectDetection,
        source,
        config=transformers.DetrConfig(**config | {"backbone": None, "backbone_config": backbone}),
        key_mapping=_get_resnet_key_mapping(),
    )


def _get_resnet_key_mapping() -> dict[str, str]:
    """Map timm's state dict keys (as regular expressions) to those of transformers."""
    names = {
        "model.conv1.": "model.embedder.embedder.convolution.",
        "model.bn1.": "model.embedder.embedder.normalization.",
        ".downsample.0.": ".shortcut.convolution.",
        ".downsample.1.": ".shortcut.normalization.",
    }
    for index in range(4):
        names[f"model.layer{index + 1}."] = f"model.encoder.stages.{index}.layers."
        names[f".conv{index + 1}."] = f".layer.{index}.convolution."
        names[f".bn{index + 1}."] = f".layer.{index}.normalization."
    return {re.escape(source): target for source, target in names.items()}
