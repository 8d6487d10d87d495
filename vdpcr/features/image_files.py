"""Image files in directories or zips, indexed by the image id at the end of each file name.

A JSON Lines file of dialogs is a source too: that of the photographs that it names.
"""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vdpcr.data import json_lines_dialogs
from vdpcr.errors import InputError
from vdpcr.io.reading import check_exists, read_limited, translate_read_errors

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
MAX_IMAGE_BYTES = 2**28
_IMAGE_ID_PATTERN = re.compile(r"(\d{1,12})\.\w+$")


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path
    member: str | None = None
    """The member name, if `path` is a zip."""

    def __str__(self) -> str:
        return str(self.path / (self.member or ""))

    def read_bytes(self) -> bytes:
        with translate_read_errors(Path(str(self))):
            member_stream = _get_archive(self.path).open(self.member) if self.member else None
            with member_stream or self.path.open("rb") as stream:
                content = read_limited(stream, MAX_IMAGE_BYTES)
        if len(content) > MAX_IMAGE_BYTES:
            raise InputError(
                f"{self}: larger than the limit of {MAX_IMAGE_BYTES // 2**20} MiB. Downscale it."
            )
        return content

    def open(self, content: bytes | None = None) -> Image.Image:
        """Decode the image as RGB, from `content` if the file has already been read."""
        try:
            return convert_to_rgb(Image.open(BytesIO(content or self.read_bytes())))
        except Image.DecompressionBombError as error:
            raise InputError(f"{self}: too many pixels. Downscale the image.") from error
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"{self}: invalid or truncated image. Download it again.") from error


@lru_cache(maxsize=8)
def _open_cached_archive(path: Path, pid: int, mtime_ns: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _get_archive(path: Path) -> zipfile.ZipFile:
    """Cached per process, because DataLoader workers must not share a file offset."""
    return _open_cached_archive(path.resolve(), os.getpid(), path.stat().st_mtime_ns)


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation, composite any transparency over white and convert to RGB."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip 16-bit values to 255.
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def find_images(sources: Iterable[Path]) -> dict[int, ImageFile]:
    files_by_id: dict[int, ImageFile] = {}
    for source in sources:
        if json_lines_dialogs.is_json_lines_file(source):
            paths = json_lines_dialogs.list_image_paths(source)
            files_by_id |= {image_id: ImageFile(path) for image_id, path in paths.items()}
            continue
        files = [file for file in _list_files(source) if _is_image(Path(str(file)))]
        if not files:
            raise InputError(f"{source}: no image ({', '.join(IMAGE_SUFFIXES)}). Check the path.")
        for file in files:
            if not (id_match := _IMAGE_ID_PATTERN.search(str(file))):
                raise InputError(
                    f"{file}: the file name must end in the image id, such as dog_17.jpg."
                )
            if (existing_file := files_by_id.setdefault(int(id_match[1]), file)) != file:
                raise InputError(f"{file}: same image id as {existing_file}. Rename one of them.")
    return files_by_id


def list_image_paths(sources: Iterable[Path]) -> Iterator[Path]:
    """The files that `find_images(sources)` refers to. The search is lazy."""
    yield from {file.path for file in find_images(sources).values()}


def _list_files(source: Path) -> list[ImageFile]:
    if check_exists(source).is_dir():
        return [ImageFile(path) for path in sorted(source.rglob("*"))]
    if source.suffix.lower() != ".zip":
        return [ImageFile(source)]
    with translate_read_errors(source):
        return [ImageFile(source, name) for name in _get_archive(source).namelist()]


def _is_image(path: Path) -> bool:
    # macOS adds AppleDouble metadata files (`._*`) to zips and to non-Apple file systems.
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
