"""From a feature store to a batch's region tensors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vdpcr import ragged
from vdpcr.errors import InputError
from vdpcr.features.store import MAX_REGIONS, FeatureStore

WHOLE_IMAGE_LOCATION = (0, 0, 1, 1, 1)


class ImageInput(NamedTuple):
    features: np.ndarray
    """[regions, feature_size]."""
    locations: np.ndarray
    """[regions, location_size]."""


@dataclass
class RegionBatch:
    features: Tensor
    """[unique regions, feature_size]: each distinct image once."""
    locations: Tensor
    """[unique regions, location_size]."""
    indices: Tensor
    """[regions]: every input's regions, as indices into those."""


def collate_regions(
    store: FeatureStore,
    image_ids: Sequence[int],
    read_image: Callable[[FeatureStore, int], ImageInput],
) -> tuple[RegionBatch, np.ndarray]:
    """The regions of these images, and each image's region count."""
    unique_ids, inverse = np.unique(image_ids, return_inverse=True)
    images = [read_image(store, image_id) for image_id in unique_ids.tolist()]
    counts = np.array([len(image.features) for image in images])
    arrays = (
        np.concatenate([image.features for image in images]),
        np.concatenate([image.locations for image in images], dtype=np.float32),
        ragged.concatenate_ranges(ragged.compute_offsets(counts)[inverse], counts[inverse]),
    )
    return RegionBatch(*map(torch.from_numpy, arrays)), counts[inverse]


def read_located_regions(store: FeatureStore, image_id: int, image_size: np.ndarray) -> ImageInput:
    """All of an image's regions. A location is the normalized box (x1, y1, x2, y2), and its area.

    Boxes are divided by `image_size` or, where that is 0, by the largest box coordinates.
    """
    features, boxes = store.read(image_id, "features"), store.read(image_id, "boxes")
    assert features is not None
    # Detections are sorted by confidence, so their first MAX_REGIONS represent the image.
    if len(features) > MAX_REGIONS and _is_grid(len(features), boxes):
        raise InputError(
            f"{store.path}: image {image_id} has {len(features)} regions that form a "
            f"grid. A model reads {MAX_REGIONS}, and would miss the rest of the image. "
            f"Pool them to {MAX_REGIONS}, as `vdpcr features extract` does."
        )
    if boxes is None:
        return ImageInput(features, np.tile(WHOLE_IMAGE_LOCATION, (len(features), 1)))
    scale = image_size if image_size.all() else np.maximum(boxes[:, 2:].max(axis=0), 1e-6)
    corners = boxes / np.tile(scale, 2)
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    return ImageInput(features, np.column_stack([corners, areas]))


def _is_grid(region_count: int, boxes: np.ndarray | None) -> bool:
    """Whether the boxes are distinct and of one size or, without boxes, the count is a square."""
    if boxes is None:
        return math.isqrt(region_count) ** 2 == region_count
    size_spread = np.ptp(boxes[:, 2:] - boxes[:, :2], axis=0).max()
    # Cells may be rounded to whole pixels.
    return size_spread <= 1.01 and len(np.unique(boxes, axis=0)) == region_count
