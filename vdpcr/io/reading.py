"""Readers of plain or zipped input files, with size limits and error messages."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

import msgspec

from vdpcr.errors import InputError

# Several times the largest official file of each type, uncompressed.
MAX_JSON_BYTES = 4 * 2**30
MAX_LINES_BYTES = 2**28
_CHUNK_BYTES = 2**20
_MAX_NAMES_SHOWN = 8
_JSON_PATTERN = r"\.json(l|lines)?$"
_MEMBER_PATTERNS = {".json": _JSON_PATTERN, ".jsonlines": _JSON_PATTERN, ".txt": r"\.txt$"}

# A corrupt zip header can specify encryption, an unsupported compression or a negative offset.
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


def check_exists(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or directory. Check the path.")
    return path


def open_members(path: Path, name_pattern: str, max_bytes: int) -> list[zipfile.Path | Path]:
    """The file itself or, for a zip, the members whose base name matches `name_pattern`.

    The list is empty if no member matches.
    """
    sizes: dict[zipfile.Path | Path, int] = {check_exists(path): path.stat().st_size}
    if path.suffix.lower() == ".zip":
        with translate_read_errors(path):
            archive = zipfile.ZipFile(path)
        root = zipfile.Path(archive)
        sizes = {
            root / entry.filename: entry.file_size
            for entry in archive.infolist()
            # Skip the AppleDouble metadata files (`._*`) that macOS adds to zips.
            if not (name := entry.filename.rpartition("/")[2]).startswith("._")
            and re.search(name_pattern, name, re.IGNORECASE)
        }
    _check_size(path, max(sizes.values(), default=0), max_bytes)
    return list(sizes)


def _check_size(path: Path, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(
            f"{path}: larger than the limit of {max_bytes / 2**30:g} GiB. Split the file."
        )


def read_limited(stream: IO[bytes], max_bytes: int) -> bytes:
    """Read `stream` to its end, or until more than `max_bytes` bytes have been read.

    `zipfile` decompresses all bytes requested by a `read` before it checks the member's declared
    size. Reading in chunks stops a member that understates its size after one chunk.
    """
    buffer = io.BytesIO()
    while buffer.tell() <= max_bytes and (chunk := stream.read(_CHUNK_BYTES)):
        buffer.write(chunk)
    return buffer.getvalue()


def format_names(names: Iterable[object]) -> str:
    """The first few of `names`, for an error message."""
    shown_names = [str(name)[:80] for name in islice(names, _MAX_NAMES_SHOWN + 1)]
    ellipsis = ["..."] * (len(shown_names) > _MAX_NAMES_SHOWN)
    return ", ".join(shown_names[:_MAX_NAMES_SHOWN] + ellipsis) or "nothing"


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert a failure to read `path` into an `InputError`."""
    try:
        yield
    except _READ_ERRORS as error:
        raise InputError(
            f"{path}: cannot be read ({error}). If it is truncated or corrupt, download it again."
        ) from error


def read_bytes(path: Path, suffix: str) -> bytes:
    """The content of a UTF-8 file, zipped or not. `suffix` selects the limit and the member."""
    max_bytes = MAX_JSON_BYTES if suffix == ".json" else MAX_LINES_BYTES
    members = open_members(path, _MEMBER_PATTERNS[suffix], max_bytes)
    if not members:
        raise InputError(f"{path}: the zip contains no {suffix} file. Check the path.")
    if len(members) > 1:
        raise InputError(
            f"{path}: the zip contains several {suffix} files "
            f"({format_names(member.name for member in members)}). Extract one and use its path."
        )
    with translate_read_errors(path), members[0].open("rb") as stream:
        content = read_limited(stream, max_bytes)
    _check_size(path, len(content), max_bytes)
    return content.removeprefix(codecs.BOM_UTF8)


def read_lines(path: Path) -> list[str]:
    """The non-blank lines of a text file, stripped."""
    try:
        text = read_bytes(path, ".txt").decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    if "\0" in text or not text.strip():
        raise InputError(f"{path}: empty, or not UTF-8 text. Save at least one line as UTF-8.")
    return [line.strip() for line in text.splitlines() if line.strip()]


def decode_json[T](content: bytes | msgspec.Raw, schema: type[T], location: str) -> T:
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{location}: {error}. Compare it with the published format.") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f"{location}: not valid UTF-8 JSON ({error}). Provide UTF-8 JSON, plain or in a .zip."
        ) from error


def read_json[T](path: Path, schema: type[T]) -> T:
    return decode_json(read_bytes(path, ".json"), schema, str(path))


def read_json_lines[T](
    path: Path, schema: type[T], suffix: str = ".jsonlines"
) -> Iterator[tuple[str, T]]:
    """Yield `(location, record)` for each object of a JSON Lines file or a JSON array."""
    return (item[1:] for item in enumerate_json_lines(path, schema, suffix))


def enumerate_json_lines[T](
    path: Path, schema: type[T], suffix: str
) -> Iterator[tuple[int, str, T]]:
    """`read_json_lines`, with each record's line or row number first."""
    content = read_bytes(path, suffix)
    is_array = re.match(rb"\s*\[", content)
    records: Sequence[bytes | msgspec.Raw] = (
        decode_json(content, list[msgspec.Raw], str(path)) if is_array else content.splitlines()
    )
    for number, record in enumerate(records, start=1):
        if isinstance(record, msgspec.Raw) or record.strip():
            location = f"{path}, {'row' if is_array else 'line'} {number}"
            yield number, location, decode_json(record, schema, location)
