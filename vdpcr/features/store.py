"""The feature store: every image's regions in one HDF5 file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vdpcr import ragged
from vdpcr.errors import InputError
from vdpcr.features.extractors import PUBLISHED
from vdpcr.io.parquet import check_version
from vdpcr.io.reading import check_exists, translate_read_errors
from vdpcr.io.writing import atomic_output_path

FORMAT_VERSION = 1
MAX_REGIONS = 36
"""The maximum number of regions per image that a model reads."""
_CHUNK_ROWS = 36
_ARRAY_NAMES = ("features", "boxes", "class_probs", "classes", "class_scores")
# The first of these arrays that a source contains identifies its published kind.
_KINDS_BY_ARRAY = {
    "class_probs": "visdial-bert",
    "classes": "vd-bert",
    "boxes": "bottom-up",
    "features": "starter-code",
}


@dataclass(frozen=True)
class Regions:
    """One image's regions. `features` is `[regions, feature_size]`; other arrays are optional."""

    image_id: int
    features: np.ndarray
    boxes: np.ndarray | None = None
    """`[regions, 4]`: x1, y1, x2, y2 in pixels."""
    size: tuple[float, float] = (0, 0)
    """Width and height; 0 when unknown."""
    class_probs: np.ndarray | None = None
    """`[regions, classes]`. Class 0 is the background."""
    classes: np.ndarray | None = None
    class_scores: np.ndarray | None = None
    published_kind: str | None = None
    """The source's kind, if it cannot be inferred from the arrays."""

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def write_store(
    path: Path, images: Iterable[tuple[str, Regions]], extractor: str | None = None
) -> int:
    """Stream `(location, regions)` pairs into a store, and return the image count.

    Without `extractor`, the features are recorded as published, and all are stored in float32.
    """
    region_counts: dict[int, int] = {}
    image_sizes, row_count, kind = [], 0, None
    # With a chunk cache, HDF5 would detect a full disk only on close, and crash.
    with (
        atomic_output_path(path) as temporary_path,
        h5py.File(temporary_path, "w", rdcc_nbytes=0) as store,
    ):
        store.attrs["format_version"] = FORMAT_VERSION
        datasets: dict[str, h5py.Dataset] = {}
        for location, regions in images:
            arrays = regions.get_arrays()
            datasets = datasets or {
                name: store.create_dataset(
                    name,
                    (0, *array.shape[1:]),
                    array.dtype if extractor and array.dtype == np.float16 else np.float32,
                    maxshape=(None, *array.shape[1:]),
                    chunks=(_CHUNK_ROWS, *array.shape[1:]),
                )
                for name, array in arrays.items()
            }
            location = f"{location} (image {regions.image_id})"
            if regions.image_id in region_counts:
                raise InputError(f"{location}: the image occurs twice. Import each image once.")
            expected_shapes = {name: data.shape[1:] for name, data in datasets.items()}
            _check_arrays(regions, expected_shapes, location)
            start, row_count = row_count, row_count + len(regions.features)
            for name, array in arrays.items():
                datasets[name].resize(row_count, axis=0)
                datasets[name][start:] = array
            region_counts[regions.image_id] = row_count - start
            image_sizes.append(regions.size)
            kind = regions.published_kind
        kind = kind or next(kind for name, kind in _KINDS_BY_ARRAY.items() if name in datasets)
        store.attrs["extractor"] = extractor or f"{PUBLISHED}:{kind}"
        store["image_id"] = np.array(list(region_counts), np.int64)
        store["region_count"] = np.array(list(region_counts.values()), np.int32)
        store["image_size"] = np.array(image_sizes, np.float32)
    return len(region_counts)


def _check_arrays(
    regions: Regions, expected_shapes: dict[str, tuple[int, ...]], location: str
) -> None:
    arrays = regions.get_arrays()
    actual_shapes = {name: array.shape[1:] for name, array in arrays.items()}
    if actual_shapes != expected_shapes:
        raise InputError(
            f"{location}: a region has the shapes {actual_shapes}, "
            f"but earlier ones have {expected_shapes}. Import features of only one kind."
        )
    for name, array in arrays.items():
        if not 0 < len(array) == len(regions.features) or not np.isfinite(array).all():
            raise InputError(
                f"{location}: {name} (shape {array.shape}) must be finite and non-empty, with one "
                "row per region. Download the file again."
            )


class FeatureStore:
    """Reads a store one image at a time."""

    def __init__(self, path: Path) -> None:
        self.path = check_exists(path)
        format_error = InputError(
            f"{path}: not a feature store. Run `vdpcr features import` on it."
        )
        if not h5py.is_hdf5(path):
            raise format_error
        with translate_read_errors(path), h5py.File(path) as store:
            if "format_version" not in store.attrs:
                raise format_error
            check_version(path, store.attrs["format_version"], FORMAT_VERSION)
            self.extractor: str = store.attrs.get("extractor", PUBLISHED)
            self._rows = {
                image_id: index for index, image_id in enumerate(store["image_id"][:].tolist())
            }
            self._offsets = ragged.compute_offsets(store["region_count"][:])
            self._sizes = store["image_size"][:]
            self.feature_size: int = store["features"].shape[1]
            self.has_boxes: bool = "boxes" in store
            self.class_count: int = store["class_probs"].shape[1] if "class_probs" in store else 0
        self._datasets_by_pid: dict[int, dict[str, h5py.Dataset]] = {}

    def check_image_ids(self, image_ids: Iterable[int], source: str) -> None:
        if missing_ids := [image_id for image_id in image_ids if image_id not in self._rows]:
            raise InputError(
                f"{self.path}: no features for image {missing_ids[0]} of {source} "
                f"({len(missing_ids)} missing). Import features for every dialog."
            )

    def read(self, image_id: int, name: str) -> np.ndarray | None:
        """The image's array for the `Regions` field `name`, or None if the store lacks it."""
        # A DataLoader worker must not share its parent's HDF5 handle.
        if (pid := os.getpid()) not in self._datasets_by_pid:
            self._datasets_by_pid[pid] = dict(h5py.File(self.path, rdcc_nbytes=0))
        if (dataset := self._datasets_by_pid[pid].get(name)) is None:
            return None
        index = self._rows[image_id]
        return dataset[self._offsets[index] : self._offsets[index + 1]]

    def get_region_count(self, image_id: int) -> int:
        index = self._rows[image_id]
        return int(self._offsets[index + 1] - self._offsets[index])

    def count_images_over(self, region_count: int) -> int:
        return int((np.diff(self._offsets) > region_count).sum())

    def get_image_size(self, image_id: int) -> np.ndarray:
        return self._sizes[self._rows[image_id]]

    def read_regions(self, image_id: int) -> Regions:
        arrays: dict[str, Any] = {name: self.read(image_id, name) for name in _ARRAY_NAMES}
        return Regions(image_id, size=tuple(self.get_image_size(image_id)), **arrays)

    def __iter__(self) -> Iterator[Regions]:
        return map(self.read_regions, self._rows)


class InMemoryFeatureStore(FeatureStore):
    """A feature store backed by a sequence of `Regions` instead of a file."""

    def __init__(self, images: Sequence[Regions], extractor: str) -> None:
        self.path, self.extractor, self._images = Path("the images given"), extractor, images
        self._rows = {image.image_id: index for index, image in enumerate(images)}
        self._sizes = np.array([image.size for image in images], np.float32)
        self.feature_size = images[0].features.shape[1]
        self.has_boxes = images[0].boxes is not None

    def read(self, image_id: int, name: str) -> np.ndarray | None:
        return getattr(self._images[self._rows[image_id]], name)
