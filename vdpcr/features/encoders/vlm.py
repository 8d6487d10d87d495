"""A vision-language model's image tokens: the output of its vision tower and its projector."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
)
from vdpcr.features.store import Regions

PROCESSOR_OPTIONS: dict[str, dict[str, Any]] = {
    # One tile. Without splitting, the processor resizes to the tile's size regardless.
    "idefics3": {"do_image_splitting": False, "do_resize": False},
    "llava": {},
}
"""By `model_type`: those with which the processor gives every image the same number of tokens."""


class VlmImageEncoder:
    def __init__(self, name: str, source: str, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.batch_size = 32 if device.type == "cuda" else 1
        self.network = load_pretrained(transformers.AutoModelForImageTextToText, source)
        # The other backend needs torchvision, and gives slightly different pixels.
        self.processor = transformers.AutoProcessor.from_pretrained(source, backend="pil")
        self.processor_options = PROCESSOR_OPTIONS[self.network.config.model_type]
        decoder_parameters = {*self.network.get_decoder().parameters(), self.network.lm_head.weight}
        self._vision_modules = [
            module
            for module in self.network.model.children()
            if decoder_parameters.isdisjoint(module.parameters())
        ]
        image_processor = self.processor.image_processor
        settings = [*image_processor.image_mean, *image_processor.image_std]
        parameters = (p for module in self._vision_modules for p in module.parameters())
        self.identity = f"{name}@{hash_parameters(parameters, settings)}"
        for module in self._vision_modules:
            module.to(device)

    def preprocess(self, image_id: int, image: Image.Image) -> PreprocessedImage:
        inputs = self.processor.image_processor(
            image, return_tensors="pt", **self.processor_options
        )
        return PreprocessedImage(image_id, inputs["pixel_values"][0], image.size)

    @torch.inference_mode()
    def encode(self, images: Sequence[PreprocessedImage]) -> list[Regions]:
        """Each region is a token, in float16. The tokens form a grid, in row-major order."""
        tokens = self.run_network(torch.stack([image.pixels for image in images]).to(self.device))
        corners = build_grid_corners(math.isqrt(tokens.shape[1]))
        # A class token, where a model keeps one, comes first and covers the whole image.
        whole_image = corners.new_tensor([0, 0, 1, 1]).expand(tokens.shape[1] - len(corners), 4)
        corners = torch.cat([whole_image, corners])
        return [create_regions(*pair, corners) for pair in zip(images, tokens.half(), strict=True)]

    def run_network(self, pixels: Tensor) -> Tensor:
        """The processor's `pixel_values` to [images, tokens, the decoder's hidden_size]."""
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return torch.stack(list(self.network.get_image_features(pixels).pooler_output))

    def save(self, directory: Path) -> None:
        self.network.save_pretrained(directory)
        self.processor.save_pretrained(directory)
