"""Users' images, as the regions that a model was trained on."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from PIL import Image

from vdpcr.config import Precision
from vdpcr.errors import InputError
from vdpcr.features.image_files import ImageFile, convert_to_rgb
from vdpcr.features.store import FeatureStore, InMemoryFeatureStore, Regions
from vdpcr.io.reading import check_exists

if TYPE_CHECKING:
    from vdpcr.features.encoders.base import ImageEncoder

type AnyImage = str | os.PathLike[str] | Image.Image | int
"""A file, an opened image, or an id in the feature store."""


class ImageReader:
    def __init__(
        self,
        extractor: str,
        store: Path | None,
        detector: str | None,
        precision: Precision,
        device: torch.device,
    ) -> None:
        self._store = FeatureStore(store) if store else None
        self._extractor, self._detector = extractor, detector
        self._precision, self._device = precision, device
        # A dialog asks about the same photograph repeatedly.
        self._encode_file = lru_cache(maxsize=16)(
            lambda file, content: self._encode_image(file.open(content))
        )
        self._encode_pixels = lru_cache(maxsize=4)(
            lambda size, pixels: self._encode_image(Image.frombytes("RGB", size, pixels))
        )

    def read_images(self, images: Sequence[AnyImage | None]) -> FeatureStore:
        """A store in which each image's id is its index."""
        regions = [replace(self._read_image(image), image_id=i) for i, image in enumerate(images)]
        is_stored = [isinstance(image, int) for image in images]
        if any(is_stored) and not all(is_stored):
            raise InputError("Give either ids or photographs, and not both at once.")
        if self._store and any(is_stored):
            return InMemoryFeatureStore(regions, self._store.extractor)
        return InMemoryFeatureStore(regions, self._encoder.identity)

    def _read_image(self, image: AnyImage | None) -> Regions:
        if image is None:
            raise InputError("This model reads images. Give one with each dialog.")
        if isinstance(image, Image.Image):
            image = convert_to_rgb(image)
            return self._encode_pixels(image.size, image.tobytes())
        if isinstance(image, str | os.PathLike):
            file = ImageFile(check_exists(Path(image).expanduser()))
            return self._encode_file(file, file.read_bytes())
        if not isinstance(image, int) or self._store is None:
            raise InputError(
                "An image is a file, a PIL image or, if the model was loaded with a feature "
                "store, an int id in that."
            )
        self._store.check_image_ids([image], "the images given")
        return self._store.read_regions(image)

    def _encode_image(self, image: Image.Image) -> Regions:
        return self._encoder.encode([self._encoder.preprocess(0, image)])[0]

    @cached_property
    def _encoder(self) -> "ImageEncoder":
        from vdpcr.steps.extract import load_matching_encoder  # It imports transformers.

        return load_matching_encoder(self._extractor, self._detector, self._precision, self._device)
