"""From photographs to a feature store."""

import hashlib
import io
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from vdpcr.batching.prefetch import prefetch
from vdpcr.config import Precision
from vdpcr.errors import InputError
from vdpcr.features.encoders.base import ImageEncoder, PreprocessedImage
from vdpcr.features.encoders.registry import load_image_encoder
from vdpcr.features.extractors import are_extractors_compatible, get_encoder_name
from vdpcr.features.image_files import ImageFile, find_images, list_image_paths
from vdpcr.features.store import Regions, write_store
from vdpcr.io.atomic import hold_lock
from vdpcr.io.overwrites import check_output_file
from vdpcr.io.writing import translate_write_errors
from vdpcr.steps.prepare import read_splits

_MAX_ERRORS_SHOWN = 10
_MAX_WORKERS = 8


def extract_features(
    sources: Sequence[Path], output: Path, detector: str, precision: Precision = "auto"
) -> int:
    """Extract every image in these directories and zips. Returns their number."""
    check_output_file(output, chain(list_image_paths(sources), [Path(detector)]))
    return extract_images(find_images(sources), output, load_image_encoder(detector, precision))


def extract_shard(
    sources: Sequence[Path],
    splits: Path,
    is_test: bool,
    shard_index: int,
    shard_count: int,
    output: Path,
    encoder: ImageEncoder,
) -> None:
    """Extract one shard of the images of a run's test split, or else of all its other splits."""
    selected = [ids for split, ids in read_splits(splits).items() if (split == "test") == is_test]
    files = select_images(sources, sorted(set().union(*selected)))
    if len(files) < shard_count:
        raise InputError(
            f"{len(files)} images cannot make {shard_count} shards. Reduce extract_shards."
        )
    extract_images(dict(list(files.items())[shard_index::shard_count]), output, encoder)


def select_images(sources: Sequence[Path], image_ids: Sequence[int]) -> dict[int, ImageFile]:
    files = find_images(sources)
    if missing := [image_id for image_id in image_ids if image_id not in files]:
        raise InputError(
            f"{', '.join(map(str, sources))}: no image {missing[0]} ({len(missing)} missing). "
            "Add its directory or zip to `images`."
        )
    return {image_id: files[image_id] for image_id in image_ids}


def load_matching_encoder(
    extractor: str, location: str | None, precision: Precision, device: torch.device
) -> ImageEncoder:
    """The encoder whose identity a model records as `extractor`, from `location` if given."""
    if (name := get_encoder_name(extractor)) is None:
        raise InputError(
            "This model was trained on imported features, which cannot be made for a new "
            "photograph. Give a feature store, or use a model trained with features: extract."
        )
    encoder = load_image_encoder(location or name, precision, device=device)
    if not are_extractors_compatible(extractor, encoder.identity):
        raise InputError(
            f"The image encoder is {encoder.identity}, but the model was trained on features from "
            f"{extractor}. Give that encoder's location as the detector."
        )
    return encoder


def extract_images(files: Mapping[int, ImageFile], output: Path, encoder: ImageEncoder) -> int:
    """Finished images are cached in OUTPUT.partial, by content, until the store is complete."""
    with _open_cache(output) as cache:
        digests = _fill_cache(files, encoder, cache)

        def read_records() -> Iterator[tuple[str, Regions]]:
            for image_id, digest in digests.items():
                query = cache.execute("SELECT arrays FROM images WHERE digest = ?", [digest])
                yield str(files[image_id]), _deserialize_regions(image_id, query.fetchone()[0])

        return write_store(output, read_records(), encoder.identity)


@contextmanager
def _open_cache(output: Path) -> Iterator[sqlite3.Connection]:
    """Lock and open OUTPUT.partial, and delete it if the block succeeds."""
    path = output.with_name(f"{output.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    with translate_write_errors(path), hold_lock(output.with_name(f".{path.name}.lock"), output):
        with closing(sqlite3.connect(path)) as cache:
            cache.execute(
                "CREATE TABLE IF NOT EXISTS images (digest BLOB PRIMARY KEY, arrays BLOB)"
            )
            yield cache
        path.unlink()


@dataclass
class _ImageBatch:
    digests: dict[int, bytes] = field(default_factory=dict)
    uncached: list[PreprocessedImage] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def _fill_cache(
    files: Mapping[int, ImageFile], encoder: ImageEncoder, cache: sqlite3.Connection
) -> dict[int, bytes]:
    """Returns each image's key in `cache`. A corrupt image stops none of the others."""
    cached = {digest for (digest,) in cache.execute("SELECT digest FROM images")}

    def load_image(image_id: int) -> tuple[bytes, PreprocessedImage | None]:
        content = files[image_id].read_bytes()
        digest = hashlib.sha256(encoder.identity.encode() + content).digest()
        if digest in cached:
            return digest, None
        return digest, encoder.preprocess(image_id, files[image_id].open(content))

    def load_batch(image_ids: Iterable[int]) -> _ImageBatch:
        # Pillow releases the GIL. In a worker process, torch has one thread.
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            futures = {image_id: threads.submit(load_image, image_id) for image_id in image_ids}
        batch = _ImageBatch()
        for image_id, future in futures.items():
            try:
                batch.digests[image_id], image = future.result()
                batch.uncached += [image] if image else []
            except InputError as error:
                batch.errors.append(str(error))
        return batch

    # A resumed run has the same batches, and so the same rounding.
    id_batches = list(batched(sorted(files), encoder.batch_size))
    # A worker stalls all of a CPU network's threads when it preempts one, so few cores get none.
    cores_per_worker = 4 if encoder.device.type == "cpu" else 1
    worker_count = min(
        _MAX_WORKERS, torch.get_num_threads() // cores_per_worker, len(id_batches) // 8
    )
    digests: dict[int, bytes] = {}
    errors: list[str] = []
    with tqdm(
        desc="extract", total=len(files), unit="image", disable=None, leave=False
    ) as progress:
        for batch in prefetch(load_batch, id_batches, encoder.device, worker_count=worker_count):
            digests |= batch.digests
            errors += batch.errors
            rows = [
                (digests[regions.image_id], _serialize_regions(regions))
                for regions in (encoder.encode(batch.uncached) if batch.uncached else [])
            ]
            with cache:
                cache.executemany("INSERT OR REPLACE INTO images VALUES (?, ?)", rows)
            progress.update(len(batch.digests) + len(batch.errors))
    if errors:
        summary = (
            f"{len(errors)} of {len(files)} images cannot be read. Replace or remove them, and "
            "run the same command again."
        )
        raise InputError("\n".join([summary, *errors[:_MAX_ERRORS_SHOWN]]))
    return digests


def _serialize_regions(regions: Regions) -> bytes:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, size=regions.size, **regions.get_arrays())
    return buffer.getvalue()


def _deserialize_regions(image_id: int, content: bytes) -> Regions:
    arrays = dict(np.load(io.BytesIO(content)))
    return Regions(image_id, size=tuple(arrays.pop("size")), **arrays)
