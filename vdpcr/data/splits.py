"""Assignment of dialogs to the training, tuning (model selection) and evaluation splits."""

import logging
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence

from vdpcr.config import DialogLimits, TuningConfig
from vdpcr.data.dialogs import Dialogs
from vdpcr.data.vispro import Document
from vdpcr.errors import InputError

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")


def assign_splits(
    visdial: Mapping[str, Dialogs],
    vispro_files: Mapping[str, Sequence[Document]],
    vispro_split: str,
    limits: DialogLimits,
    tuning: TuningConfig,
) -> dict[str, list[int]]:
    """The image ids of train, tuning, val, test and the three VisPro splits.

    A dialog that either dataset evaluates on is removed from both training sets, and one
    used for checkpoint selection is never reported.
    VisDial v0.9 has no test split, dense labels or VisPro, so only the first three are returned.
    """
    visdial_ids = {split: set[int]() for split in SPLITS} | {
        split: set(dialogs.image_ids.tolist()) for split, dialogs in visdial.items()
    }
    vispro_ids = _split_vispro(vispro_files, by_origin=vispro_split == "origin")
    # VisPro val is used for resolver selection, so it must not overlap a reported VisDial split.
    reported_ids = visdial_ids["test"] | (visdial_ids["val"] if tuning.source == "train" else set())
    overlap_count = len(vispro_ids["val"] & reported_ids)
    vispro_ids["val"] -= reported_ids
    available_ids = (
        vispro_ids["train"]
        - visdial_ids["val"]
        - visdial_ids["test"]
        - vispro_ids["test"]
        - vispro_ids["val"]
    )
    vispro_ids["val"] |= _sample_holdout(available_ids, overlap_count)
    evaluation_ids = (
        visdial_ids["val"] | visdial_ids["test"] | vispro_ids["val"] | vispro_ids["test"]
    )
    for name, ids in (("VisDial", visdial_ids["train"]), ("VisPro", vispro_ids["train"])):
        log.info("%s train: removed %d evaluation dialogs", name, len(ids & evaluation_ids))
        ids -= evaluation_ids

    # VisPro's training dialogs are not held out: the resolvers are trained on them.
    candidate_ids = visdial_ids[tuning.source] - vispro_ids["train"] - vispro_ids["test"]
    dense_ids = _sample_holdout(
        candidate_ids & _get_dense_image_ids(visdial[tuning.source]), tuning.dense_dialogs
    )
    sparse_ids = candidate_ids - _get_dense_image_ids(visdial["train"]) - dense_ids
    sparse_count = max(0, min(tuning.dialogs, len(candidate_ids) // 2) - len(dense_ids))
    holdout_ids = dense_ids | sample_ids(sparse_ids, sparse_count)

    train_ids = visdial_ids["train"] - holdout_ids
    dense_train_ids = train_ids & _get_dense_image_ids(visdial["train"])
    kept_dense_ids = sample_ids(sample_ids(dense_train_ids, limits.dense), limits.train)
    remaining_count = None if limits.train is None else limits.train - len(kept_dense_ids)
    splits = {
        "train": kept_dense_ids | sample_ids(train_ids - dense_train_ids, remaining_count),
        "tuning": holdout_ids,
        "val": sample_ids(visdial_ids["val"] - holdout_ids - vispro_ids["val"], limits.val),
        **{
            f"vispro_{split}": sample_ids(vispro_ids[split], limits.vispro)
            for split in vispro_files
        },
    }
    dense_subsets = {}
    if "test" in visdial:
        splits["test"] = sample_ids(visdial_ids["test"], limits.test)
        dense_subsets = {
            "train with dense labels": kept_dense_ids,
            "tuning with dense labels": dense_ids,
        }
    for name, ids in (splits | dense_subsets).items():
        log.info("%s: %d dialogs", name, len(ids))
        if not ids:
            raise InputError(
                f"No dialog is left for {name}. Check vispro_split, tuning and the input files."
            )
    return {name: sorted(ids) for name, ids in splits.items()}


def assign_own_splits(
    dialogs: Mapping[str, Dialogs],
    documents: Mapping[str, Sequence[Document]],
    limits: DialogLimits,
    tuning: TuningConfig,
) -> dict[str, list[int]]:
    """The splits of a user's own dialogs. `documents` are those of train and val with clusters.

    Tuning takes a tenth of train, and of each kind of label, up to its configured sizes. Its
    clusters select the resolvers, and val's are reported.
    """
    ids = {split: set(part.image_ids.tolist()) for split, part in dialogs.items()}
    train_ids = ids["train"] - ids["val"] - ids.get("test", set())
    log.info("train: removed %d evaluation dialogs", len(ids["train"]) - len(train_ids))
    train_ids &= set(dialogs["train"].round_image_ids.tolist())
    if len(train_ids) < 2:
        raise InputError(
            f"{len(train_ids)} dialogs of train have an answer and are not also in val or test. "
            "Training needs at least 2."
        )
    dense_ids = train_ids & _get_dense_image_ids(dialogs["train"])
    labeled_ids = train_ids & {document.image_id for document in documents["train"]}

    def sample_tenth(image_ids: set[int], limit: int) -> set[int]:
        return _sample_holdout(image_ids, min(limit, math.ceil(len(image_ids) / 10)))

    holdout_ids = sample_tenth(train_ids, tuning.dialogs) | sample_tenth(
        labeled_ids, tuning.dialogs
    )
    holdout_ids |= sample_tenth(dense_ids, tuning.dense_dialogs)
    kept_dense_ids = sample_ids(sample_ids(dense_ids - holdout_ids, limits.dense), limits.train)
    remaining_count = None if limits.train is None else limits.train - len(kept_dense_ids)
    splits = {
        "train": kept_dense_ids | sample_ids(train_ids - dense_ids - holdout_ids, remaining_count),
        "tuning": holdout_ids,
        **{
            split: sample_ids(ids[split], getattr(limits, split))
            for split in ids.keys() - {"train"}
        },
        "vispro_train": sample_ids(labeled_ids - holdout_ids, limits.vispro),
        "vispro_val": sample_ids(labeled_ids & holdout_ids, limits.vispro),
        "vispro_test": sample_ids(
            (document.image_id for document in documents["val"]), limits.vispro
        ),
    }
    return {name: sorted(splits[name]) for name in sorted(splits)}


def _split_vispro(files: Mapping[str, Sequence[Document]], by_origin: bool) -> dict[str, set[int]]:
    splits: dict[str, set[int]] = {split: set() for split in SPLITS}
    for file_split, documents in files.items():
        for document in documents:
            split = "".join(document.doc_key.split(":")[1:2]) if by_origin else file_split
            if split not in splits:
                raise InputError(
                    f"VisPro's {file_split} file, {document.doc_key}: doc_key contains no VisDial "
                    "split name (expected a form like dl:train:152). Set vispro_split: file."
                )
            splits[split].add(document.image_id)
    splits["val"] -= splits["test"]
    return splits


def _get_dense_image_ids(dialogs: Dialogs) -> set[int]:
    return set(dialogs.round_image_ids[dialogs.dense_round_indices].tolist())


def _sample_holdout(image_ids: set[int], count: int) -> set[int]:
    """Sample `count` of `image_ids`, or half of them if that is fewer."""
    return sample_ids(image_ids, min(count, len(image_ids) // 2))


def sample_ids(image_ids: Iterable[int], count: int | None) -> set[int]:
    """A deterministic subset, by hash. It uses no seed, so splits are the same for all seeds."""
    sorted_ids = sorted(image_ids, key=lambda image_id: (zlib.crc32(b"%d" % image_id), image_id))
    return set(sorted_ids[:count])
