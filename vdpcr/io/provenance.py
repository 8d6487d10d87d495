"""Provenance of a model or a table: settings, seeds, input digests and software versions."""

import hashlib
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

import msgspec

from vdpcr.tracking.digests import compute_digest

_PACKAGES = ("vdpcr", "torch", "transformers", "tokenizers", "numpy", "scipy")
_REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


class Provenance(msgspec.Struct):
    """Excludes timestamps and host names, so that identical runs write identical files."""

    settings: dict[str, Any]
    seeds: list[int]
    inputs: dict[str, str]
    """The SHA-256 digest of each input."""
    versions: dict[str, str]
    commit: str | None
    origin: str | None = None
    """For a model: the encoder or the checkpoint from which its weights were initialized."""

    @staticmethod
    def create(
        settings: Mapping[str, Any],
        seeds: list[int],
        inputs: Sequence[Path],
        origin: str | None = None,
    ) -> "Provenance":
        # A model directory may be published, so absolute paths are reduced to base names.
        names = [path.name if path.is_absolute() else str(path) for path in inputs]
        with ThreadPoolExecutor() as executor:
            digests = dict(zip(names, executor.map(compute_digest, inputs), strict=True))
        return Provenance(dict(settings), seeds, digests, _get_versions(), _get_commit(), origin)

    @property
    def cache_key(self) -> str:
        """A hash of the settings (except `data`), the seeds and the input digests."""
        settings = {key: value for key, value in self.settings.items() if key != "data"}
        content = msgspec.json.encode([settings, self.seeds, self.inputs], order="sorted")
        return hashlib.sha256(content).hexdigest()[:32]


def _get_versions() -> dict[str, str]:
    versions = {"python": python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # Under conda, vdpcr is only a checkout.
            versions[name] = metadata.version(name)
    return versions


def _get_commit() -> str | None:
    """The checkout's HEAD, with `-dirty` if modified, or the commit that pip installed from."""

    def run_git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(_REPOSITORY_ROOT), *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    with suppress(OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (_REPOSITORY_ROOT / ".git").exists():
            changes = run_git("status", "--porcelain", "--untracked-files=no")
            return run_git("rev-parse", "HEAD") + "-dirty" * bool(changes)
        direct_url = metadata.distribution("vdpcr").read_text("direct_url.json")
        return msgspec.json.decode(direct_url or "{}").get("vcs_info", {}).get("commit_id")
    return None
