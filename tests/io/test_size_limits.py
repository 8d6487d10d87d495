"""A zip member that exceeds a size limit is rejected without being decompressed."""

import struct
import tracemalloc
import zipfile

import pytest

from vdpcr.data.visdial import read_visdial
from vdpcr.errors import InputError
from vdpcr.features.image_files import ImageFile
from vdpcr.io import reading


def write_zip(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.json", content)
    return path


def test_oversized_member_is_rejected_by_declared_size(tmp_path, monkeypatch):
    path = write_zip(tmp_path / "oversized.zip", b" " * 10**6)
    monkeypatch.setattr(reading, "MAX_JSON_BYTES", 10**5)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match="larger than the limit"):
        read_visdial(path)


@pytest.mark.parametrize(
    "read_file",
    [
        lambda path: reading.read_bytes(path, ".json"),
        lambda path: ImageFile(path, "x.json").read_bytes(),
    ],
    ids=["text", "image"],
)
def test_understated_member_size_is_rejected_before_decompression(tmp_path, read_file):
    size = 2**25
    path = write_zip(tmp_path / "understated.zip", bytes(size))
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", size), struct.pack("<I", 100)))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"understated\.zip.*cannot be read"):
            read_file(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < size / 4
