"""Which labels a run's data has, and so which stages it supports.

The Snakefile imports this module, so it uses only the standard library.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

# One dialog to train on, and one to select weights on.
_MIN_LABELED_DIALOGS = 2


@dataclass
class FileProfile:
    cluster_dialog_count: int = 0
    relevance_dialog_count: int = 0
    images: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class DataProfile:
    """Each `missing_*` field is the reason that the data lacks something, or None if it has it."""

    missing_clusters: str | None = None
    missing_test_clusters: str | None = None
    missing_relevance: str | None = None
    missing_test: str | None = None
    missing_images: str | None = None


def get_dialog_files(config: Mapping[str, Any]) -> dict[str, Path]:
    """The user's own JSON Lines files, by split. There are none for VisDial."""
    directory, names = Path(config["data_dir"]).expanduser(), config["dialogs"] or {}
    return {split: directory / Path(name).expanduser() for split, name in names.items() if name}


def profile_data(config: Mapping[str, Any]) -> DataProfile:
    if not (files := get_dialog_files(config)):
        if config["visdial"] == "v1.0":
            return DataProfile()
        reason = "VisDial v0.9 has no VisPro, dense labels or test split. Set visdial: v1.0"
        return DataProfile(reason, reason, reason, reason)
    train, val = scan_dialog_file(files["train"]), scan_dialog_file(files["val"])

    def explain(count: int, minimum: int, split: str, key: str) -> str | None:
        if count >= minimum:
            return None
        return f"{files[split].name} has {count or 'no'} dialog with `{key}`, and needs {minimum}"

    return DataProfile(
        explain(train.cluster_dialog_count, _MIN_LABELED_DIALOGS, "train", "clusters"),
        explain(val.cluster_dialog_count, 1, "val", "clusters"),
        explain(train.relevance_dialog_count, _MIN_LABELED_DIALOGS, "train", "relevance"),
        None if "test" in files else "`dialogs` names no test file",
        explain(len(train.images), 1, "train", "image"),
    )


def scan_dialog_file(path: Path) -> FileProfile:
    status = path.stat()
    return _scan_file_version(path.resolve(), status.st_size, status.st_mtime_ns)


@cache
def _scan_file_version(path: Path, size: int, mtime_ns: int) -> FileProfile:
    """A malformed record is skipped: the job that imports the file reports it, with its line."""
    profile, text = FileProfile(), path.read_text("utf-8-sig", errors="replace")
    for line in [text] if text.lstrip().startswith("[") else text.split("\n"):
        with suppress(ValueError, TypeError, AttributeError, KeyError, RecursionError):
            parsed = json.loads(line)
            for record in parsed if isinstance(parsed, list) else [parsed]:
                relevance = (r.get("relevance") or () for r in record["rounds"])
                profile.relevance_dialog_count += any(map(any, relevance))
                profile.cluster_dialog_count += record.get("clusters") is not None
                profile.images.update([str(record["image"])] if record.get("image") else [])
    return profile
