"""One image's record: the decoding, checks and error messages that all layouts share."""

import base64
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from vdpcr.errors import InputError
from vdpcr.features.store import Regions

type Records = Iterator[tuple[str, Regions]]
"""`(location, regions)` for each image. The location is for error messages."""
type Member = zipfile.Path | Path

MAX_RECORD_BYTES = 2**26
ENCODED_FIELDS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
RECORD_ERRORS = (ValueError, TypeError, LookupError, OverflowError, MemoryError, EOFError)
_IMAGE_ID_PATTERN = re.compile(
    r"(?:[^\W\d].*?|.*[_/])?(?<![\d.])(\d{1,18})(?:\.0+|(?:\.[A-Za-z]\w*)*)"
)
_SUPPORTED_LAYOUTS = (
    "visdial-bert LMDB (.mdb or its directory); "
    "TSV with 6 (bottom-up), 7 (ViLBERT) or 10 (LXMERT) columns, plain or in a .zip; "
    "one .npz per image with x, bbox, image_w and image_h, in a directory or a .zip; "
    "HDF5 (.h5) with image_id or image_ids and features [images, regions, values], and optionally "
    "boxes, num_boxes, image_w, image_h, cls_prob, classes and scores"
)


class UnsupportedLayoutError(InputError):
    def __init__(self, location: object, description: str) -> None:
        super().__init__(
            f"{location}: unsupported layout: found {description}. "
            f"The supported layouts are: {_SUPPORTED_LAYOUTS}."
        )


@contextmanager
def translate_record_errors(location: str) -> Iterator[None]:
    try:
        yield
    except (*RECORD_ERRORS, pickle.PickleError, lmdb.Error) as error:
        raise InputError(
            f"{location}: invalid feature record ({error}). Correct it, or download the file again."
        ) from error


def check_record_size(byte_count: int, location: str) -> None:
    if byte_count > MAX_RECORD_BYTES:
        raise InputError(
            f"{location}: an image's record is larger than the limit of "
            f"{MAX_RECORD_BYTES // 2**20} MiB. Check that it is a feature file."
        )


def parse_image_id(value: object) -> int:
    """The id in an integer, or at the end of a name such as `COCO_val2014_000000000011.jpg`."""
    if isinstance(value, np.floating):
        if value >= 2 ** (np.finfo(value.dtype).nmant + 1):
            raise ValueError(f"image id {value} is too large to be exact as {value.dtype}")
        value = float(value)
    text = value.decode() if isinstance(value, bytes) else str(value)
    if not (match := _IMAGE_ID_PATTERN.fullmatch(text.strip())):
        raise ValueError(f"image id {text[:80]!r} is not an integer or a name that ends in one")
    return int(match[1])


def parse_image_size(fields: Mapping[str, Any]) -> tuple[float, float]:
    size = float(fields["image_w"]), float(fields["image_h"])
    if not all(0 < side < np.inf for side in size):
        raise ValueError(f"the image's size is {size}")
    return size


def decode_regions(fields: Mapping[str, Any]) -> Regions:
    """Decode a TSV or LMDB record, whose arrays are in base64."""
    if (region_count := int(num_boxes := float(fields["num_boxes"]))) != num_boxes:
        raise ValueError(f"num_boxes is {num_boxes}, which is not an integer")

    def decode_array(name: str, *shape: int, dtype: str = "<f4") -> np.ndarray:
        return np.frombuffer(base64.b64decode(fields[name]), dtype).reshape(region_count, *shape)

    is_lxmert = "objects_id" in fields
    return Regions(
        parse_image_id(fields["image_id"]),
        decode_array("features", -1),
        decode_array("boxes", 4),
        parse_image_size(fields),
        class_probs=decode_array("cls_prob", -1) if "cls_prob" in fields else None,
        classes=decode_array("objects_id", dtype="<i8") if is_lxmert else None,
        class_scores=decode_array("objects_conf") if is_lxmert else None,
        published_kind="lxmert" if is_lxmert else None,
    )


def strip_padding(arrays: Mapping[str, np.ndarray], num_boxes: Any) -> dict[str, Any]:
    """The first `num_boxes` rows or, if that is None, those up to the last nonzero features."""
    features = arrays["features"]
    if features.ndim != 2 or any(len(array) != len(features) for array in arrays.values()):
        shapes = {name: array.shape for name, array in arrays.items()}
        raise ValueError(f"the arrays must have one row per region, but their shapes are {shapes}")
    if num_boxes is None:
        region_count = int(np.flatnonzero(features.any(axis=1)).max(initial=0)) + 1
    elif not 0 < (region_count := int(num_boxes)) <= len(features):
        raise ValueError(f"the number of boxes is {num_boxes}, but there are {len(features)} rows")
    return {name: np.asarray(array[:region_count], np.float32) for name, array in arrays.items()}


def check_regions(regions: Regions, location: str) -> None:
    """Reject all-zero features, and boxes that are not x1, y1, x2, y2 in pixels."""
    location = f"{location} (image {regions.image_id})"
    if not regions.features.any():
        raise InputError(
            f"{location}: every feature is 0, which indicates a failed extraction. "
            "Extract the image again, or remove it from the file."
        )
    if (boxes := regions.boxes) is None:
        return
    if boxes.shape[1:] != (4,):
        raise UnsupportedLayoutError(location, f"boxes of shape {boxes.shape}")
    fix = "Convert the boxes to x1, y1, x2, y2 in pixels."
    if len(inverted_indices := np.argwhere(boxes[:, 2:] < boxes[:, :2])):
        index, axis = inverted_indices[0][0], "xy"[inverted_indices[0][1]]
        raise InputError(
            f"{location}: box {index} (0-based) is {boxes[index].tolist()}, so "
            f"{axis}2 < {axis}1. It may be x, y, width, height. {fix}"
        )
    if boxes.max() <= 1 < min(regions.size):
        raise InputError(
            f"{location}: no box coordinate exceeds 1, but the image's size is {regions.size}. "
            + fix
        )
