"""A vision transformer's patch embeddings, averaged within each cell of a grid."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from PIL import Image
from torch import Tensor

from vdpcr.features.encoders.base import (
    PreprocessedImage,
    build_grid_corners,
    create_regions,
    hash_parameters,
    load_pretrained,
    pool_boxes,
)
from vdpcr.features.store import MAX_REGIONS, Regions

MODEL_TYPES = (
    *("siglip", "siglip_vision_model", "clip", "clip_vision_model"),
    *("dinov2", "dinov2_with_registers"),
)
"""Their last tokens are the patches, in row-major order. Fixed-resolution SigLIP 2 is `siglip`."""
GRID_SIZE = math.isqrt(MAX_REGIONS)


class PatchEncoder:
    def __init__(self, name: str, source: str, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.batch_size = 64 if device.type == "cuda" else 4
        config = transformers.AutoConfig.from_pretrained(source)
        config = getattr(config, "vision_config", config)
        config.vision_use_head = False  # SigLIP's pooling head, whose output is not read.
        self.network = load_pretrained(transformers.AutoModel, source, config=config)
        # The other backend needs torchvision, and gives slightly different pixels.
        self.processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
        size = self.processor.crop_size if self.processor.do_center_crop else self.processor.size
        self._size = {"height": size["height"], "width": size["width"]}
        self._patch_counts = [side // config.patch_size for side in self._size.values()]
        settings = [*self._size.values(), *self.processor.image_mean, *self.processor.image_std]
        self.identity = f"{name}@{hash_parameters(self.network.parameters(), settings)}"
        self.network.to(device)
        self._corners = build_grid_corners(GRID_SIZE).to(device)

    def preprocess(self, image_id: int, image: Image.Image) -> PreprocessedImage:
        # A center crop would discard the borders, so the entire image is resized instead.
        inputs = self.processor(image, size=self._size, do_center_crop=False, return_tensors="pt")
        return PreprocessedImage(image_id, inputs["pixel_values"][0], image.size)

    @torch.inference_mode()
    def encode(self, images: Sequence[PreprocessedImage]) -> list[Regions]:
        hidden_states = self.run_network(
            torch.stack([image.pixels for image in images]).to(self.device)
        )
        patches = hidden_states[:, -math.prod(self._patch_counts) :].float()
        features = pool_boxes(patches.mT.unflatten(2, self._patch_counts), self._corners).cpu()
        corners = self._corners.cpu()
        return [create_regions(*pair, corners) for pair in zip(images, features, strict=True)]

    def run_network(self, pixels: Tensor) -> Tensor:
        """Map `[images, 3, height, width]` to `[images, tokens, hidden_size]`."""
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network(pixel_values=pixels).last_hidden_state

    def save(self, directory: Path) -> None:
        self.network.save_pretrained(directory)
        self.processor.save_pretrained(directory)
