"""Choosing an image encoder by the `model_type` in a Hugging Face model's config."""

from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from vdpcr.config import Precision
from vdpcr.errors import InputError
from vdpcr.features.encoders import patch_grid, vlm
from vdpcr.features.encoders.base import ImageEncoder
from vdpcr.features.encoders.detr import DetrEncoder
from vdpcr.io.writing import atomic_output_path
from vdpcr.runtime import configure_malloc, get_default_device, resolve_dtype

IMAGE_ENCODERS: dict[str, Callable[[str, str, torch.device, torch.dtype], ImageEncoder]] = {
    "detr": DetrEncoder,
    **dict.fromkeys(patch_grid.MODEL_TYPES, patch_grid.PatchEncoder),
    **dict.fromkeys(vlm.PROCESSOR_OPTIONS, vlm.VlmImageEncoder),
}


def load_image_encoder(
    name: str,
    precision: Precision = "auto",
    local_copy: Path | None = None,
    device: torch.device | None = None,
) -> ImageEncoder:
    """`name` is a Hub id or a directory. With `local_copy`, it only labels the identity."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source, device = str(local_copy or name), device or get_default_device()
    configure_malloc(device)
    try:
        model_type = transformers.PreTrainedConfig.get_config_dict(source)[0].get("model_type")
        if model_type not in IMAGE_ENCODERS:
            raise InputError(
                f"{name}: model_type {model_type!r} is not a supported image encoder. "
                f"Use one of type {', '.join(IMAGE_ENCODERS)}, such as facebook/dinov2-small."
            )
        return IMAGE_ENCODERS[model_type](name, source, device, resolve_dtype(precision, device))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name}: cannot be loaded ({error}). Give a Hugging Face model's id or directory."
        ) from error


def fetch_image_encoder(name: str, output: Path) -> None:
    with atomic_output_path(output) as temporary_path:
        load_image_encoder(name).save(temporary_path)
