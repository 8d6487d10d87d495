"""Atomic outputs: write to a staging directory, then commit by renaming."""

import glob
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from vdpcr.errors import InputError

_STAGING_SUFFIX = ".draft"
_TOKEN_LENGTH = 8


class OutputLockedError(InputError):
    pass


@contextmanager
def hold_lock(path: Path, output: Path) -> Iterator[None]:
    """Lock the file `path` for `output` without blocking, and delete it on exit."""
    try:
        lock = FileLock(path).acquire(timeout=0)
    except Timeout as error:
        raise OutputLockedError(
            f"{output}: another process is writing it. Wait for it, or use another output path."
        ) from error
    with lock:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def stage_output(output: Path, stale_names: Collection[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `output` if the block succeeds."""
    prefix = f".{output.name}."
    pattern = f"{glob.escape(prefix)}{'?' * _TOKEN_LENGTH}{_STAGING_SUFFIX}"
    for directory in output.parent.glob(pattern):
        orphan = _StagingArea(directory, output, stale_names)
        # The lock is free only if the writer has exited. Another user's files may be read-only.
        with suppress(OutputLockedError, PermissionError), hold_lock(orphan.lock_path, output):
            orphan.clean_up()

    name = f"{prefix}{secrets.token_hex(_TOKEN_LENGTH // 2)}{_STAGING_SUFFIX}"
    area = _StagingArea(output.with_name(name), output, stale_names)
    # Lock before mkdir, so that no other writer can find the directory unlocked.
    with hold_lock(area.lock_path, output):
        area.directory.mkdir()
        try:
            yield area.new_path
            area.commit()
        finally:
            area.clean_up()


@dataclass(frozen=True)
class _StagingArea:
    directory: Path
    output: Path
    stale_names: Collection[str]
    """Entries of an old output directory to delete even if the new one lacks them."""

    @property
    def lock_path(self) -> Path:
        return self.directory.with_suffix(".lock")

    @property
    def new_path(self) -> Path:
        return self.directory / self.output.name

    @property
    def old_path(self) -> Path:
        return self.directory / f"{self.output.name}.old"

    def commit(self) -> None:
        # Without fsync, a system crash could persist the rename but not the data.
        for file in filter(Path.is_file, self.directory.rglob("*")):
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
        if self.new_path.is_dir() and self.output.is_dir():
            names = {*self.stale_names, *(entry.name for entry in self.new_path.iterdir())}
            if not any((self.output / name).exists() for name in names):
                # Nothing is replaced, and `output` may be a mount point or a working directory.
                self._move_entries(self.new_path)
                return
            self.output.rename(self.old_path)
        self.new_path.replace(self.output)

    def clean_up(self) -> None:
        """Restore the previous output, or the user's entries in it, then delete `directory`."""
        if self.old_path.is_dir():
            if self.output.exists():
                self._move_entries(self.old_path, excluded_names=self.stale_names)
            else:  # The writer stopped between the two renames of `commit`.
                self.old_path.rename(self.output)
        shutil.rmtree(self.directory, ignore_errors=True)

    def _move_entries(self, source: Path, excluded_names: Collection[str] = ()) -> None:
        for entry in list(source.iterdir()):
            if entry.name not in excluded_names and not (self.output / entry.name).exists():
                shutil.move(entry, self.output / entry.name)
