"""HDF5 files with a row per image: the starter code's, VD-BERT's and padded ones."""

from pathlib import Path

import h5py

from vdpcr.features.importers.records import (
    Records,
    UnsupportedLayoutError,
    check_record_size,
    parse_image_id,
    parse_image_size,
    strip_padding,
    translate_record_errors,
)
from vdpcr.features.store import Regions
from vdpcr.io.reading import format_names

_REGION_FIELDS = {
    "features": "features",
    "boxes": "boxes",
    "cls_prob": "class_probs",
    "classes": "classes",
    "scores": "class_scores",
}
"""The field of `Regions` for each dataset that has a value per region."""
_DIMENSION_COUNTS = {
    **dict.fromkeys(("image_id", "image_ids", "image_w", "image_h", "num_boxes"), 1),
    **dict.fromkeys(("classes", "scores"), 2),
    **dict.fromkeys(("features", "boxes", "cls_prob"), 3),
}


def read_hdf5(path: Path) -> Records:
    if not h5py.is_hdf5(path):
        raise UnsupportedLayoutError(path, "a file without an HDF5 signature")
    with h5py.File(path) as file, translate_record_errors(str(path)):
        shapes = {name: getattr(item, "shape", None) or () for name, item in file.items()}
        if not _is_supported(shapes):
            listing = format_names(f"{name} {list(shape)}" for name, shape in shapes.items())
            raise UnsupportedLayoutError(path, f"an HDF5 file with {listing}")
        datasets = {name: file[name] for name in shapes if name in _DIMENSION_COUNTS}
        image_count = len(datasets["features"])
        byte_count = sum(dataset.nbytes for dataset in datasets.values())
        check_record_size(byte_count // max(1, image_count), str(path))
        for index in range(image_count):
            with translate_record_errors(location := f"{path}, row {index}"):
                fields = {name: dataset[index] for name, dataset in datasets.items()}
                image_id = parse_image_id(fields.get("image_ids", fields.get("image_id")))
            with translate_record_errors(f"{location} (image {image_id})"):
                arrays = {
                    field: fields[name] for name, field in _REGION_FIELDS.items() if name in fields
                }
                regions = Regions(
                    image_id,
                    size=parse_image_size(fields) if "image_w" in fields else (0, 0),
                    **strip_padding(arrays, fields.get("num_boxes")),
                )
            yield location, regions


def _is_supported(shapes: dict[str, tuple[int, ...]]) -> bool:
    known_shapes = {name: shape for name, shape in shapes.items() if name in _DIMENSION_COUNTS}
    # Without `boxes`, another dataset of shape [images, regions, values] probably contains them.
    may_have_unrecognized_boxes = "boxes" not in known_shapes and any(
        len(shape) == 3 for name, shape in shapes.items() if name not in known_shapes
    )
    return (
        "features" in known_shapes
        and ("image_id" in known_shapes or "image_ids" in known_shapes)
        and ("image_w" in known_shapes) == ("image_h" in known_shapes)
        and ("classes" in known_shapes) == ("scores" in known_shapes)
        and all(len(shape) == _DIMENSION_COUNTS[name] for name, shape in known_shapes.items())
        and len({shape[0] for shape in known_shapes.values()}) == 1
        and not may_have_unrecognized_boxes
    )
