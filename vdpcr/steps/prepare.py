"""From the public files to what training reads."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.config import DialogLimits, TuningConfig
from vdpcr.data import vispro
from vdpcr.data.dialogs import Dialogs
from vdpcr.data.json_lines_dialogs import read_json_lines_dialogs, read_json_lines_documents
from vdpcr.data.mentions import StoredClusters, write_clusters
from vdpcr.data.splits import SPLITS, assign_own_splits, assign_splits, sample_ids
from vdpcr.data.visdial import read_visdial
from vdpcr.errors import InputError
from vdpcr.features.extractors import are_extractors_compatible
from vdpcr.features.importers import list_feature_files, locate_lmdb_file, read_feature_file
from vdpcr.features.store import FeatureStore, write_store
from vdpcr.io.overwrites import check_output_file
from vdpcr.io.reading import read_json
from vdpcr.io.writing import write_json
from vdpcr.tracking.digests import compute_digest


def import_visdial(dialogs: Path, dense: Path | None, output: Path) -> None:
    read_visdial(dialogs, dense).write_parquet(output)


def import_own_dialogs(path: Path, split: str, output: Path) -> None:
    purpose: Any = {"test": "rank"}.get(split, split)
    dialogs = read_json_lines_dialogs(path, purpose)
    if not len(dialogs.rounds):
        required = "an `answer`" if split == "train" else "`candidates`"
        raise InputError(f"{path}: no round has {required}, which the {split} split needs.")
    dialogs.write_parquet(output)


def import_features(sources: Sequence[Path], output: Path) -> int:
    check_output_file(output, chain.from_iterable(map(list_feature_files, sources)))
    return write_store(output, chain.from_iterable(map(read_feature_file, sources)))


def merge_stores(shards: Sequence[Path], output: Path) -> None:
    stores = [FeatureStore(path) for path in shards]
    for store in stores:
        if not are_extractors_compatible(stores[0].extractor, store.extractor):
            raise InputError(
                f"{store.path}: made by {store.extractor}, and {shards[0]} by "
                f"{stores[0].extractor}. Delete the older one, and it is made again."
            )
    images = ((str(store.path), regions) for store in stores for regions in store)
    write_store(output, images, stores[0].extractor)


def split_dialogs(
    visdial: Sequence[Path],
    vispro_files: Sequence[Path],
    vispro_split: str,
    limits: DialogLimits,
    tuning: TuningConfig,
    splits: Path,
    documents: Sequence[Path],
    gold: Path,
) -> None:
    """Write each split's image ids, VisPro's documents and its training labels.

    `visdial`, `vispro_files` and `documents` are each in the order train, val, test. For
    VisDial v0.9, `visdial` lacks test and the other two are empty.
    """
    official = dict(zip(SPLITS, map(Dialogs.read_parquet, visdial), strict=False))

    def get_visdial_utterances(image_id: int) -> list[str] | None:
        sources = (dialogs for dialogs in official.values() if image_id in dialogs.dialog_indices)
        return next((dialogs.get_utterances(image_id) for dialogs in sources), None)

    files = {
        split: vispro.read_vispro(path, get_visdial_utterances=get_visdial_utterances)
        for split, path in zip(SPLITS, vispro_files, strict=False)
    }
    image_ids = assign_splits(official, files, vispro_split, limits, tuning)
    _write_splits(image_ids, files, splits, documents, gold)


def split_own_dialogs(
    imported: Sequence[Path],
    sources: Sequence[Path],
    limits: DialogLimits,
    tuning: TuningConfig,
    splits: Path,
    documents: Sequence[Path],
    gold: Path,
) -> None:
    """The same for JSON Lines files, whose dialogs with `clusters` take the role of VisPro."""
    dialogs = dict(zip(SPLITS, map(Dialogs.read_parquet, imported), strict=False))
    files = dict(zip(SPLITS[:2], map(read_json_lines_documents, sources), strict=False))
    _write_splits(assign_own_splits(dialogs, files, limits, tuning), files, splits, documents, gold)


def _write_splits(
    image_ids: Mapping[str, list[int]],
    files: Mapping[str, list[vispro.Document]],
    splits: Path,
    documents: Sequence[Path],
    gold: Path,
) -> None:
    write_json(splits, image_ids, indent=-1)
    by_image = {document.image_id: document for file in files.values() for document in file}
    for split, path in zip(SPLITS, documents, strict=False):
        vispro.write_documents(path, [by_image[id_] for id_ in image_ids[f"vispro_{split}"]])
    labeled_ids = image_ids.get("vispro_train", [])
    write_clusters(gold, {id_: by_image[id_].get_gold_clusters() for id_ in labeled_ids})


def tokenize_split(source: Path, splits: Path, split: str, model: Path, output: Path) -> None:
    """`source` is a directory of VisDial's dialogs, or a file of VisPro's documents."""
    if source.is_dir():
        dialogs = Dialogs.read_parquet(source)
    else:
        dialogs = vispro.convert_to_dialogs(vispro.read_documents(source), str(source))
    dialogs = dialogs.select(read_splits(splits)[split])
    TokenizedDialogs.tokenize(dialogs, DialogTokenizer.load(model)).save(output)


def cap_test_split(splits: Path, cap: int | None, output: Path) -> None:
    image_ids = dict(read_splits(splits))
    if "test" in image_ids:
        image_ids["test"] = sorted(sample_ids(image_ids["test"], cap))
    write_json(output, image_ids, indent=-1)


def cap_vlm_splits(splits: Path, train: Path, cap: int | None, output: Path) -> None:
    """Keep `cap` of train's dialogs, those with dense labels first.

    VisPro train serves only to select heads, and keeps a quarter as many.
    """
    image_ids = dict(read_splits(splits))
    if cap:
        dialogs = Dialogs.read_parquet(train).select(image_ids["train"])
        dense_ids = sample_ids(
            set(dialogs.round_image_ids[dialogs.dense_round_indices].tolist()), cap
        )
        other_ids = sample_ids(set(image_ids["train"]) - dense_ids, cap - len(dense_ids))
        image_ids["train"] = sorted(dense_ids | other_ids)
        if "vispro_train" in image_ids:
            image_ids["vispro_train"] = sorted(sample_ids(image_ids["vispro_train"], -(-cap // 4)))
    write_json(output, image_ids, indent=-1)


def check_features(store: Path, splits: Path, test_splits: Path | None, output: Path) -> None:
    """Find a dialog without features now, and not hours later when its split is scored.

    Test's ids are taken from `test_splits`; without it, they are not checked.
    """
    features = FeatureStore(store)
    for split, image_ids in read_splits(test_splits or splits).items():
        if test_splits or split != "test":
            features.check_image_ids(image_ids, f"the {split} split")
    # For the provenance of every model that reads the store.
    write_json(output, {"sha256": compute_digest(store)})


def merge_labels(shards: Iterable[Path], gold: Path, output: Path) -> None:
    """Join a model's labels with VisPro's, which take precedence."""
    write_clusters(output, ChainMap(*map(StoredClusters, [gold, *shards])))  # type: ignore[arg-type]


def record_inputs(files: Iterable[Path], output: Path) -> None:
    hashes = {str(path): compute_digest(locate_lmdb_file(path)) for path in files}
    write_json(output, hashes)


def read_splits(path: Path) -> Mapping[str, list[int]]:
    return read_json(path, dict[str, list[int]])
