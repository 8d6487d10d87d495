"""Checking a run's input files with the readers that its jobs use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from vdpcr.data.dialog_files import read_dialogs
from vdpcr.data.dialogs import Dialogs
from vdpcr.data.visdial import DenseRow
from vdpcr.data.vispro import read_vispro
from vdpcr.errors import InputError
from vdpcr.features.image_files import ImageFile, find_images
from vdpcr.features.importers import read_feature_file
from vdpcr.features.store import Regions
from vdpcr.io.reading import check_exists, read_json, read_json_lines
from vdpcr.planning.jobs import JobPlanner
from vdpcr.planning.paths import DOWNLOADS_DIRECTORY
from vdpcr.steps.plan.dry_run import Job

_OFFLINE_ROUTES = {
    "visdial_image_feats.lmdb/data.mdb": (
        "Set `features: extract` and `checkpoint: null`, or use config/photos.yaml or the target "
        "`vlm`."
    ),
    "bestmodel_no_dense_finetuning": (
        "Set `checkpoint: null` to train `base` from the encoder, or use config/photos.yaml or the "
        "target `vlm`."
    ),
}
"""For each file whose download is reported to be offline, how to run without it."""


class InputFiles:
    """Reads each file at most once. Paths are strings, as the workflow names them."""

    def __init__(self, planner: JobPlanner) -> None:
        self.planner, self.paths = planner, planner.paths
        self.relocated: dict[str, Path] = {}
        """Temporary copies of the demo's files, if its run has not generated them yet."""
        self._results: dict[tuple[str, str], Any] = {}
        self.kinds: dict[str, str] = {}
        """By path: the reader of each file that the config names."""
        self._counterparts: dict[str, str] = {}
        """Each file of dialogs with its dense labels' file, and the reverse."""
        paths, config = self.paths, planner.config
        self.kinds |= dict.fromkeys(paths.list_image_sources(), "images")
        self.kinds |= dict.fromkeys(paths.vispro_files, "vispro")
        self.kinds |= dict.fromkeys(paths.feature_files, "features")
        for files in map(paths.get_visdial_files, paths.splits):
            self.kinds[files["dialogs"]] = "dialogs"
            if "dense" in files:
                self.kinds[files["dense"]] = "dense"
                self._counterparts[files["dense"]] = files["dialogs"]
                self._counterparts[files["dialogs"]] = files["dense"]
        for section in (config, config["vd_bert"]):
            for key in filter(section.get, ("checkpoint", "checkpoint_config")):
                self.kinds[paths.get_public_file(section[key])] = key

    def locate(self, path: str) -> Path:
        return self.relocated.get(path, Path(path))

    def read(self, path: str | None, kind: str | None = None) -> Any:
        """What the reader of `kind` returns, or None if the file is missing or unusable."""
        result = path and self._read_or_fail(path, kind or self.kinds[path])
        return None if isinstance(result, Exception) else result

    def check(self, jobs: Sequence[Job]) -> list[dict[str, Any]]:
        """The status of each input of `jobs` that is neither a result nor part of the workflow."""
        internal = (f"{self.paths.root}/", str(self.planner.workflow_root / "resources/published"))
        needed = {path for job in jobs for path in job.inputs if not path.startswith(internal)}
        # These list the photographs of the user's dialogs, which are checked with those dialogs.
        needed -= {*self.paths.list_image_content(""), *self.paths.list_image_content("_test")}
        extracted = {path for job in jobs if job.rule == "extract_shard" for path in job.inputs}
        return [
            self._check_file(path, has_images=path in extracted and path in self.kinds)
            for path in sorted(needed)
            if path in self.kinds or not Path(path).is_dir()  # Other directories are models.
        ]

    def _check_file(self, path: str, has_images: bool) -> dict[str, Any]:
        name, kind = path.removeprefix(f"{DOWNLOADS_DIRECTORY}/"), self.kinds.get(path, "other")
        results = [self._read_or_fail(path, key) for key in [kind, *["images"] * has_images]]
        error = next((result for result in results if isinstance(result, Exception)), None)
        status = "missing" if not Path(path).exists() else "unusable" if error else "present"
        config, url = self.planner.config, None
        if status == "missing" and name != path:
            url = config["urls"][name] or None
            path = str(Path(config["data_dir"]) / name)
        route = next((text for key, text in _OFFLINE_ROUTES.items() if path.endswith(key)), None)
        is_offline = bool(route) and status != "present"
        return {
            "path": path,
            "kind": kind,
            "status": status,
            "reason": str(error) if status == "unusable" else None,
            "url": url,
            "reported_offline": is_offline,
            "alternative": route if is_offline else None,
        }

    def _read_or_fail(self, path: str, kind: str) -> Any:
        readers: dict[str, Callable[[Path], Any]] = {
            "dialogs": partial(self._read_dialogs, self._counterparts.get(path)),
            "dense": partial(self._read_dense_labels, self._counterparts.get(path, "")),
            "vispro": read_vispro,
            "features": _read_first_regions,
            "images": _list_checked_images,
            "checkpoint": _check_checkpoint,
            "checkpoint_config": lambda file: read_json(file, dict[str, Any]),
            "other": _check_not_empty,
        }
        if (path, kind) not in self._results:
            try:
                self._results[path, kind] = readers[kind](self.locate(path))
            except (InputError, OSError) as error:
                self._results[path, kind] = error
        return self._results[path, kind]

    def _read_dialogs(self, dense_path: str | None, path: Path) -> Dialogs:
        """With their dense labels if those are usable, so that a large file is read only once."""
        if dense_path and self.locate(dense_path).exists():
            with suppress(InputError, OSError):
                return read_dialogs(path, self.locate(dense_path))
        return read_dialogs(path)

    def _read_dense_labels(self, dialogs_path: str, path: Path) -> Dialogs | None:
        """The labeled dialogs. If those are unusable, only the labels' own format is checked."""
        check_exists(path)
        dialogs: Dialogs | None = self.read(dialogs_path)
        if dialogs:
            is_labeled = len(dialogs.dense_round_indices)
            return dialogs if is_labeled else read_dialogs(self.locate(dialogs_path), path)
        if not list(read_json_lines(path, DenseRow, ".json")):
            raise InputError(f"{path}: no relevance labels. Download the file again.")
        return None


def list_configured_names(config: dict[str, Any]) -> Iterator[str]:
    """The input files that a config can name freely, relative to `data_dir`."""
    features = config["features"]
    yield from {*([features] if isinstance(features, str) else features)} - {"none", "extract"}
    yield from config["images"]
    for section in (config, config["vd_bert"]):
        yield from filter(None, [section["checkpoint"], section["checkpoint_config"]])


def _read_first_regions(path: Path) -> Regions:
    return next(iter(read_feature_file(path)))[1]


def _list_checked_images(path: Path) -> list[ImageFile]:
    files = list(find_images([path]).values())
    for file in files[:1]:
        file.open()
    return files


def _check_checkpoint(path: Path) -> None:
    from vdpcr.checkpoints.converters.checkpoint_files import read_tensors  # It imports torch.

    read_tensors(path)


def _check_not_empty(path: Path) -> None:
    if not path.stat().st_size:
        raise InputError(f"{path}: the file is empty. Replace it.")
