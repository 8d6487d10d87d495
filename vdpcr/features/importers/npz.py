"""One `.npz` file per image, whose name ends in the image's id."""

import io
import zipfile

import numpy as np

from vdpcr.features.importers.records import (
    MAX_RECORD_BYTES,
    Member,
    Records,
    UnsupportedLayoutError,
    check_record_size,
    parse_image_id,
    parse_image_size,
    strip_padding,
    translate_record_errors,
)
from vdpcr.features.store import Regions
from vdpcr.io.reading import format_names, read_limited

_REQUIRED_ARRAYS = ("x", "bbox", "image_w", "image_h")


def read_npz(member: Member) -> Records:
    location = str(member)
    with member.open("rb") as stream:
        content = read_limited(stream, MAX_RECORD_BYTES)
    check_record_size(len(content), location)
    if not content.startswith(b"PK"):
        raise UnsupportedLayoutError(location, "a file without a zip signature")
    entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
    check_record_size(sum(entry.file_size for entry in entries), location)
    with translate_record_errors(location), np.load(io.BytesIO(content)) as file:
        if any(name not in file for name in _REQUIRED_ARRAYS):
            raise UnsupportedLayoutError(location, f"the arrays {format_names(file)}")
        features, boxes = file["x"], file["bbox"]
        # Some extractors store `x` as [values, regions].
        if features.ndim == 2 and len(features) != len(boxes) == features.shape[1]:
            features = features.T
        scalars = {
            name: file[name].item() for name in ("image_w", "image_h", "num_bbox") if name in file
        }
        regions = Regions(
            parse_image_id(member.name),
            size=parse_image_size(scalars),
            **strip_padding({"features": features, "boxes": boxes}, scalars.get("num_bbox")),
        )
    yield location, regions
