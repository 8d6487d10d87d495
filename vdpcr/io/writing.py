"""Writing files atomically."""

import errno
import os
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import msgspec

from vdpcr.errors import InputError
from vdpcr.io.atomic import stage_output

_DISK_FULL_MESSAGES = [*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "disk is full"]


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert a disk-full error into an `InputError`, even if a library has wrapped it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        traceback_text = "".join(traceback.format_exception(error))
        if reasons := [reason for reason in _DISK_FULL_MESSAGES if reason in traceback_text]:
            raise InputError(
                f"{path}: cannot be written ({reasons[0]}). Free disk space and rerun the command."
            ) from error
        raise


@contextmanager
def atomic_output_path(path: Path, stale_names: Collection[str] = ()) -> Iterator[Path]:
    """Yield a temporary file or directory path that replaces `path` if the block succeeds.

    Entries of an existing directory are kept unless they are in the new one or in `stale_names`.
    """
    with translate_write_errors(path):
        path = path.resolve()  # Replace a symlink's target, not the symlink.
        path.parent.mkdir(parents=True, exist_ok=True)
        with stage_output(path, stale_names) as temporary_path:
            yield temporary_path


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    is_stream = path.is_char_device() or path.is_fifo()  # Such as /dev/stdout.
    with (
        nullcontext(path) if is_stream else atomic_output_path(path) as temporary_path,
        temporary_path.open("wb") as stream,
    ):
        yield stream


def write_text(path: Path, text: str) -> None:
    with open_atomic(path) as stream:
        stream.write(text.encode())


def write_json(path: Path, content: Any, indent: int = 2) -> None:
    """Write JSON; a negative `indent` makes it compact."""
    with open_atomic(path) as stream:
        stream.write(msgspec.json.format(msgspec.json.encode(content), indent=indent) + b"\n")


def write_json_lines(path: Path, records: list[Any]) -> None:
    with open_atomic(path) as stream:
        stream.write(msgspec.json.Encoder().encode_lines(records))
