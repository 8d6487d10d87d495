"""The size of each split of a run: from its files or, for those that it lacks, VisDial's sizes."""

from dataclasses import dataclass, replace
from itertools import islice

import msgspec
import numpy as np

from vdpcr.config import DialogLimits, TuningConfig
from vdpcr.data.dialogs import Dialogs
from vdpcr.data.json_lines_dialogs import read_records
from vdpcr.data.splits import SPLITS, assign_own_splits, assign_splits, sample_ids
from vdpcr.data.vispro import Document
from vdpcr.experiments import VLM_SUFFIX
from vdpcr.steps.plan.inputs import InputFiles

VISDIAL_ROUND_COUNT, VISDIAL_OPTION_COUNT = 10, 100
_DIALOG_COUNTS = {
    "v1.0": {"train": 123_287, "val": 2_064, "test": 8_000},
    "v0.9": {"train": 82_783, "val": 40_504},
}
_DENSE_COUNTS = {"train": 2_000, "val": 2_064}
_VISPRO_COUNTS = {
    "origin": {"train": 4_617, "val": 76, "test": 307},
    "file": {"train": 4_000, "val": 500, "test": 500},
}
_PLACEHOLDER_ID_STEP = 10**13  # No real image id has so many digits.


@dataclass(frozen=True)
class SplitSize:
    image_ids: frozenset[int]
    round_count: int = 0
    dense_round_count: int = 0
    option_count: int = VISDIAL_OPTION_COUNT
    """The mean per round."""

    @property
    def dialog_count(self) -> int:
        return len(self.image_ids)


class SplitSizes:
    """Applies the run's own split assignment, with placeholders for the files that it lacks."""

    def __init__(self, files: InputFiles) -> None:
        self._files, self._config, paths = files, files.planner.config, files.paths
        self.uses_official_sizes = False
        self._sources = {split: self._read_source(split) for split in paths.splits}
        self.source_dialog_count = sum(len(source.dialogs) for source in self._sources.values())
        limits = msgspec.convert(self._config["max_dialogs"], DialogLimits)
        tuning = msgspec.convert(self._config["tuning"], TuningConfig)
        if paths.own_files and not self.uses_official_sizes:
            labeled = {
                split: [
                    create_empty_document(image_id, split)
                    for _, image_id, record in read_records(paths.own_files[split])
                    if record.clusters is not None
                ]
                for split in ("train", "val")
            }
            image_ids = assign_own_splits(self._sources, labeled, limits, tuning)
        else:
            documents = {split: self._read_documents(split) for split in paths.vispro_splits}
            vispro_split = self._config["vispro_split"]
            image_ids = assign_splits(self._sources, documents, vispro_split, limits, tuning)
        self._sizes = {
            split: _count_rounds(
                self._sources.get(tuning.source if split == "tuning" else split), ids
            )
            for split, ids in image_ids.items()
        }

    def get(self, split: str, suffix: str = "") -> SplitSize:
        """`suffix` is that of an encoder or a store: the VLM's splits have their own cap."""
        size = self._sizes.get(split, SplitSize(frozenset()))
        cap = suffix == VLM_SUFFIX and self._config["vlm"]["max_train_dialogs"]
        if not cap or split not in ("train", "vispro_train") or not size.image_ids:
            return size
        image_ids = sample_ids(size.image_ids, cap if split == "train" else -(-cap // 4))
        return replace(
            size,
            image_ids=frozenset(image_ids),
            round_count=size.round_count * len(image_ids) // size.dialog_count,
            dense_round_count=min(size.dense_round_count, cap),
        )

    def count_dialogs(self, splits: list[str] | tuple[str, ...], suffix: str = "") -> int:
        """A dialog that is in several of `splits` counts once."""
        return len(set[int]().union(*(self.get(split, suffix).image_ids for split in splits)))

    def count_images(self, store: str, is_test: bool) -> int:
        """Of an extracted feature store."""
        return self.count_dialogs([s for s in self._sizes if (s == "test") == is_test], store)

    def _read_source(self, split: str) -> Dialogs:
        names = self._files.paths.get_visdial_files(split)
        dialogs: Dialogs | None = self._files.read(names["dialogs"])
        if labeled := self._files.read(names.get("dense")):
            return labeled
        if dialogs and "dense" not in names:
            return dialogs
        self.uses_official_sizes = True
        dialogs = dialogs or _create_placeholder_dialogs(split, self._config["visdial"])
        relevance: list[list[float] | None] = [None] * len(dialogs.rounds)
        first_rounds = np.unique(dialogs.round_image_ids, return_index=True)[1]
        for index in first_rounds[: _DENSE_COUNTS.get(split, 0) * self._files.paths.is_v1]:
            relevance[index] = [1]
        return dialogs.add_relevance(relevance)

    def _read_documents(self, split: str) -> list[Document]:
        paths, mode = self._files.paths, self._config["vispro_split"]
        if not paths.own_files and (
            documents := self._files.read(paths.vispro_files[SPLITS.index(split)])
        ):
            return list(documents)
        self.uses_official_sizes = True
        # VisPro labels a part of VisDial. Each split takes its own slice of that.
        source = self._sources.get(split if mode == "origin" else "train", self._sources["val"])
        image_ids = source.image_ids[SPLITS.index(split) :: 2 * len(SPLITS)].tolist()
        selected_ids = islice(image_ids, _VISPRO_COUNTS[mode][split])
        return [create_empty_document(image_id, split) for image_id in selected_ids]


def create_empty_document(image_id: int, split: str) -> Document:
    return Document(f"dl:{split}:{image_id}", image_id, [], [], [], [], [])


def _create_placeholder_dialogs(split: str, version: str) -> Dialogs:
    """Ids and rounds in the official numbers, without text or options."""
    first_id = _PLACEHOLDER_ID_STEP * (1 + SPLITS.index(split))
    image_ids = first_id + np.arange(_DIALOG_COUNTS[version][split])
    round_image_ids = image_ids.repeat(1 if split == "test" else VISDIAL_ROUND_COUNT)
    zeros = np.zeros(len(round_image_ids), np.int32)
    keys = np.column_stack([round_image_ids, zeros])
    utterances = dict.fromkeys(image_ids.tolist(), ())
    return Dialogs.build("", [], utterances, keys, zeros[:, None], zeros)  # type: ignore[arg-type]


def _count_rounds(source: Dialogs | None, image_ids: list[int]) -> SplitSize:
    if source is None:
        return SplitSize(frozenset(image_ids))
    is_selected = np.isin(source.round_image_ids, image_ids)
    has_options = len(source.texts) and is_selected.any()
    return SplitSize(
        frozenset(image_ids),
        int(is_selected.sum()),
        int(is_selected[source.dense_round_indices].sum()),
        round(source.option_counts[is_selected].mean()) if has_options else VISDIAL_OPTION_COUNT,
    )
