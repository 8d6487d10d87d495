"""Published region-feature files. A file's extension selects its reader."""

import re
from collections.abc import Callable
from pathlib import Path

from vdpcr.errors import InputError
from vdpcr.features.importers.hdf5 import read_hdf5
from vdpcr.features.importers.lmdb_database import read_lmdb
from vdpcr.features.importers.npz import read_npz
from vdpcr.features.importers.records import Member, Records, UnsupportedLayoutError, check_regions
from vdpcr.features.importers.tsv import read_tsv
from vdpcr.io.reading import check_exists, format_names, open_members, translate_read_errors

MAX_FILE_BYTES = 2**38
_STREAM_READERS: dict[str, Callable[[Member], Records]] = {".tsv": read_tsv, ".npz": read_npz}
_PATH_READERS = {".mdb": read_lmdb, ".lmdb": read_lmdb, ".h5": read_hdf5, ".hdf5": read_hdf5}
# Also matches unsupported members such as `x.tsv.gz`, so that they are reported, not skipped.
_MEMBER_PATTERN = r"\.(tsv|npz|l?mdb|h5|hdf5)(?!.*\.(md5|sha\d+)$)"


def locate_lmdb_file(source: Path) -> Path:
    """The `data.mdb` in the directory `source` if there is one, and otherwise `source`."""
    return source / "data.mdb" if (source / "data.mdb").exists() else source


def list_feature_files(source: Path) -> list[Path]:
    """The files that `read_feature_file(source)` opens."""
    source = locate_lmdb_file(check_exists(source))
    if not source.is_dir():
        return [source]
    files = [path for path in sorted(source.rglob("*")) if not path.name.startswith(".")]
    if npz_files := [path for path in files if _get_extension(path.name) == ".npz"]:
        return npz_files
    raise UnsupportedLayoutError(source, f"a directory with {format_names(p.name for p in files)}")


def read_feature_file(path: Path) -> Records:
    """Yield `(location, regions)` for each image of a file, a zip or a directory."""
    for file in list_feature_files(path):
        image_count = 0
        with translate_read_errors(file):
            for location, regions in _read_records(file):
                check_regions(regions, location)
                image_count += 1
                yield location, regions
        if not image_count:
            raise InputError(f"{file}: no images. Download the file again.")


def _read_records(path: Path) -> Records:
    if path_reader := _PATH_READERS.get(_get_extension(path.name)):
        yield from path_reader(path)
        return
    members = open_members(path, _MEMBER_PATTERN, MAX_FILE_BYTES)
    if not members:
        names = format_names(member.name for member in open_members(path, ".", MAX_FILE_BYTES))
        raise UnsupportedLayoutError(path, f"a zip with {names}")
    for member in members:
        if (extension := _get_extension(member.name)) not in _STREAM_READERS:
            kind = "a file" if member == path else "a zip member"
            raise UnsupportedLayoutError(member, f"{kind} with the extension {extension!r}")
    for member in members:
        yield from _STREAM_READERS[_get_extension(member.name)](member)


def _get_extension(name: str) -> str:
    """Bottom-up files are sharded, with names like `train.tsv.0`. The shard index is ignored."""
    return Path(re.sub(r"\.\d+$", "", name)).suffix.lower()
