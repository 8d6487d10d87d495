"""The interface of an image encoder, and helpers for its implementations."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from PIL import Image
from torch import Tensor

from vdpcr.errors import InputError
from vdpcr.features.store import Regions


@dataclass
class PreprocessedImage:
    image_id: int
    pixels: Tensor
    """At the network's resolution, in an encoder-specific layout."""
    size: tuple[int, int]
    """The original width and height."""


class ImageEncoder(Protocol):
    identity: str
    """`NAME@HASH`, which stores and models record. Equal hashes mean equal features."""
    device: torch.device
    batch_size: int

    def preprocess(self, image_id: int, image: Image.Image) -> PreprocessedImage:
        """Prepare an RGB image. This runs in worker processes, so it must not use the device."""

    def encode(self, images: Sequence[PreprocessedImage]) -> list[Regions]:
        """Each image's regions: with boxes in its original pixels."""

    def save(self, directory: Path) -> None:
        """Write a copy that loads with the same hash."""


def load_pretrained(model_class: Any, source: str, **options: Any) -> Any:
    """Load a transformers model in float32. Raises `InputError` if any weight is missing."""
    network, loading_info = model_class.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True, **options
    )
    if missing_keys := loading_info["missing_keys"]:
        raise InputError(
            f"{source}: tensor {min(missing_keys)} is missing. Download the model again."
        )
    return network.eval()


def hash_parameters(parameters: Iterable[Tensor], settings: list[float]) -> str:
    """Without the parameters' names and order, which change between transformers releases."""
    digests = sorted(
        hashlib.sha256(parameter.detach().contiguous().numpy()).hexdigest()
        for parameter in parameters
    )
    return hashlib.sha256(repr([digests, settings]).encode()).hexdigest()[:16]


def build_grid_corners(side: int) -> Tensor:
    """[side * side, 4]: the cells in row-major order, as fractions of the image."""
    cells = torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1)
    return torch.cat([cells, cells + 1], dim=1) / side


def pool_boxes(feature_map: Tensor, corners: Tensor) -> Tensor:
    """The mean of the map within each box, with each cell weighted by its overlap.

    `feature_map` is `[..., channels, height, width]`, `corners` is `[boxes, 4]` (x1, y1, x2, y2,
    normalized to 0..1), and the result is `[..., boxes, channels]`.
    """

    def compute_overlaps(starts: Tensor, ends: Tensor, cell_count: int) -> Tensor:
        # A minimum extent of 0.01 cells keeps a zero-area box within one cell.
        starts = (cell_count * starts).clamp(max=cell_count - 0.01)[:, None]
        ends = (cell_count * ends)[:, None].maximum(starts + 0.01)
        edges = torch.arange(cell_count, device=starts.device)
        return (ends.minimum(edges + 1) - starts.maximum(edges)).clamp(min=0) / (ends - starts)

    (left, top, right, bottom), (height, width) = corners.T, feature_map.shape[-2:]
    rows, columns = compute_overlaps(top, bottom, height), compute_overlaps(left, right, width)
    return (rows[:, :, None] * columns[:, None]).flatten(1) @ feature_map.flatten(-2).mT


def create_regions(
    image: PreprocessedImage, features: Tensor, corners: Tensor, **arrays: Tensor
) -> Regions:
    """`features` is `[regions, feature_size]`; `corners` is `[regions, 4]`, normalized to 0..1."""
    tensors: Mapping[str, Tensor] = {
        "features": features,
        "boxes": corners * corners.new_tensor(image.size * 2),
        **arrays,
    }
    fields: dict[str, Any] = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    return Regions(image.image_id, size=image.size, **fields)
