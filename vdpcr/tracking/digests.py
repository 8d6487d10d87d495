"""SHA-256 digests of files and directories."""

import hashlib
import time
from pathlib import Path

# A model's card and provenance describe it and do not affect it. LMDB's readers write its lock.
_IGNORED_NAMES = ("README.md", "provenance.json", "lock.mdb")
_MIN_CACHED_BYTES = 2**22
# A file can change again within its timestamp's resolution, so a recent one is never cached.
_MIN_CACHED_AGE_SECONDS = 2


def compute_digest(path: Path) -> str:
    """A directory's digest is that of its entries' names and digests."""
    if path.is_dir():
        listing = "".join(
            f"{compute_digest(entry)}  {entry.name}\n" for entry in _list_entries(path)
        )
        return hash_text(listing)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_cached_digest(path: Path, cache_directory: Path) -> str:
    """Read a large file again only if its size or ctime has changed. A ctime cannot be set."""
    statuses = {str(file): file.stat() for file in _list_files(path.absolute())}
    if sum(status.st_size for status in statuses.values()) < _MIN_CACHED_BYTES:
        return compute_digest(path)
    signature = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses.items()]
    entry = cache_directory / hash_text(repr([str(path.absolute()), signature]))
    if entry.exists() and (digest := entry.read_text()):  # Empty while another job writes it.
        return digest
    age = time.time() - max(status.st_ctime for status in statuses.values())
    digest = compute_digest(path)
    if age >= _MIN_CACHED_AGE_SECONDS:
        cache_directory.mkdir(parents=True, exist_ok=True)
        entry.write_text(digest)
    return digest


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _list_entries(directory: Path) -> list[Path]:
    return sorted(
        entry
        for entry in directory.iterdir()
        if not entry.name.startswith(".") and entry.name not in _IGNORED_NAMES
    )


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for entry in _list_entries(path) for file in _list_files(entry)]
