"""Validation of the public API's arguments. A wrong type or value raises InputError."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image

from vdpcr.api.images import AnyImage
from vdpcr.config import Precision
from vdpcr.errors import InputError
from vdpcr.history_rules import HistoryRule, RuleReference
from vdpcr.inference.generate import check_beam_count
from vdpcr.runtime import get_default_device


def is_string_list(value: Any) -> bool:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return is_list and len(value) > 0 and all(isinstance(text, str) for text in value)


def check_precision(precision: Any) -> None:
    if not isinstance(precision, str) or precision not in get_args(Precision):
        raise _create_error("precision", precision, f"one of {', '.join(get_args(Precision))}")


def parse_device(device: Any) -> torch.device:
    if device is None:
        return get_default_device()
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    names = ["cpu", "cuda", *gpu_names] if gpu_names else ["cpu"]
    if not isinstance(device, str | torch.device) or str(device) not in names:
        raise _create_error("device", device, f"one of this machine's devices ({', '.join(names)})")
    return torch.device(device)


def check_candidates(candidates: Any, allow_nested: bool) -> None:
    """Accept None, a list of strings and, with `allow_nested`, a list of such lists."""
    if candidates is None or is_string_list(candidates):
        return
    is_nested = isinstance(candidates, list | tuple) and all(map(is_string_list, candidates))
    if not (allow_nested and is_nested):
        expected = "a list of one string or more" + ", or one for each dialog" * allow_nested
        raise _create_error("candidates", candidates, expected)


def parse_location(name: str, value: Any) -> str:
    """The path or Hub id in the argument `name`, as a string that the file system accepts."""
    error = _create_error(name, value, "a valid, non-empty path, as a str or a Path")
    try:
        location = os.fspath(value)
        encoded = os.fsencode(location)
    except (TypeError, UnicodeEncodeError) as cause:
        raise error from cause
    if not isinstance(location, str) or not encoded or b"\0" in encoded:
        raise error
    return location


def parse_beams(beams: Any) -> int:
    if not _is_int64(beams):
        raise _create_error("beams", beams, "an integer")
    check_beam_count(beams)
    return int(beams)


def parse_history_rule(rule: Any) -> HistoryRule | None:
    if rule is None or callable(rule):
        return rule
    if not isinstance(rule, str):
        raise _create_error("history_rule", rule, "a function, or FILE.py:FUNCTION")
    return RuleReference.parse(rule).load_rule()


def parse_images(images: Any) -> Any:
    """One image, a list of images or None, with ids as Python integers."""
    if isinstance(images, list | tuple) or (isinstance(images, np.ndarray) and images.ndim == 1):
        return [_parse_image(image) for image in images]
    return _parse_image(images)


def _parse_image(image: Any) -> AnyImage | None:
    if image is None:
        return None
    try:
        if isinstance(image, Image.Image):
            image.load()  # PIL decodes lazily, so a truncated or closed file fails only here.
            if not all(image.size):
                raise InputError(f"`image` has the size {image.size}. Give one with pixels.")
            return image
        if isinstance(image, str | os.PathLike):
            return Path(parse_location("image", image)).expanduser()
    except (OSError, ValueError, RuntimeError, SyntaxError, AssertionError) as error:
        raise InputError(f"`image` cannot be read: {error!r}. Give a valid image.") from error
    if _is_int64(image):
        return int(image)
    raise _create_error("image", image, "a path, a PIL image or an integer id in the feature store")


def _is_int64(value: Any) -> bool:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_integer and int(value).bit_length() < 64


def _create_error(name: str, value: Any, expected: str) -> InputError:
    actual = repr(value[:100]) if isinstance(value, str) else f"this {type(value).__name__}"
    return InputError(f"`{name}` must be {expected}, not {actual}.")
