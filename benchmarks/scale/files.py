"""Generated inputs in the published formats."""

import base64
import pickle
import zipfile
from functools import partial
from itertools import batched
from pathlib import Path

import h5py
import lmdb
import msgspec
import numpy as np

from benchmarks.workload import (
    FULL_SIZE_CONFIG,
    OPTION_COUNT,
    REGION_COUNT,
    ROUND_COUNT,
    generate_clusters,
    generate_sentences,
)
from vdpcr.data.mentions import write_clusters
from vdpcr.io.writing import write_json, write_json_lines

# Distinct questions, distinct answers and densely labeled rounds, as in VisDial's training split.
_QUESTIONS_PER_DIALOG, _ANSWERS_PER_DIALOG, _DENSE_ROUNDS_PER_DIALOG = 3.05, 2.74, 0.016


def write_visdial(directory: Path, split: str, image_ids: range) -> None:
    rng, dialog_count = np.random.default_rng(image_ids.start), len(image_ids)
    generate_texts = partial(generate_sentences, FULL_SIZE_CONFIG, rng)
    questions = generate_texts(int(_QUESTIONS_PER_DIALOG * dialog_count), "question")
    answers = generate_texts(int(_ANSWERS_PER_DIALOG * dialog_count), "option")

    def generate_dialog(image_id: int, caption: str) -> msgspec.Raw:
        question_indices = rng.integers(len(questions), size=ROUND_COUNT).tolist()
        option_lists = rng.integers(len(answers), size=(ROUND_COUNT, OPTION_COUNT)).tolist()
        rounds = [
            {"question": question, "answer": options[0], "answer_options": options, "gt_index": 0}
            for question, options in zip(question_indices, option_lists, strict=True)
        ]
        record = {"image_id": image_id, "caption": caption, "dialog": rounds}
        return msgspec.Raw(msgspec.json.encode(record))

    dialogs = list(map(generate_dialog, image_ids, generate_texts(dialog_count, "caption")))
    content = {"data": {"questions": questions, "answers": answers, "dialogs": dialogs}}
    archive_path = directory / f"{split}.zip"
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(f"{split}.json", msgspec.json.encode(content))
    dense_labels = [
        {"image_id": image_id, "round_id": 3, "relevance": rng.random(OPTION_COUNT).tolist()}
        for image_id in image_ids[: 1 + int(_DENSE_ROUNDS_PER_DIALOG * dialog_count)]
    ]
    write_json(directory / f"{split}_dense.json", dense_labels)


def write_own_dialogs(path: Path, dialog_count: int) -> None:
    """JSON Lines without candidates, so that the reader samples each round's negatives."""
    generate_texts = partial(generate_sentences, FULL_SIZE_CONFIG, np.random.default_rng(0))
    questions, answers = (
        generate_texts(dialog_count * ROUND_COUNT, k) for k in ("question", "answer")
    )
    rounds = ({"question": q, "answer": a} for q, a in zip(questions, answers, strict=True))
    dialogs = zip(
        generate_texts(dialog_count, "caption"), batched(rounds, ROUND_COUNT), strict=True
    )
    write_json_lines(path, [{"caption": caption, "rounds": items} for caption, items in dialogs])


def write_labels(path: Path, image_ids: range) -> None:
    write_clusters(path, dict.fromkeys(image_ids, generate_clusters()))


def write_lmdb(path: Path, image_count: int) -> None:
    config, rng = FULL_SIZE_CONFIG, np.random.default_rng(0)
    assert config.vision_config and config.feature_size
    sizes = {"features": config.feature_size, "cls_prob": config.vision_config.num_classes}
    arrays = {name: rng.random((REGION_COUNT, size), np.float32) for name, size in sizes.items()}
    arrays["boxes"] = np.sort(480 * rng.random((REGION_COUNT, 4), np.float32))
    record = {"image_w": 640, "image_h": 480, "num_boxes": REGION_COUNT} | {
        name: base64.b64encode(array.tobytes()) for name, array in arrays.items()
    }
    keys = [b"%d" % image_id for image_id in range(image_count)]
    with lmdb.open(str(path), subdir=False, map_size=2**40, sync=False) as database:
        for key, value in [(b"keys", keys), *((key, record | {"image_id": key}) for key in keys)]:
            with database.begin(write=True) as transaction:
                transaction.put(key, pickle.dumps(value))


def extend_store(path: Path, image_count: int) -> None:
    """Extend a store's index to `image_count` images. The added regions use no disk space."""
    with h5py.File(path, "a") as store:
        for name in ("features", "boxes", "class_probs"):
            store[name].resize(image_count * REGION_COUNT, axis=0)
        for name in ("image_id", "region_count", "image_size"):
            values = store.pop(name)[:]
            store[name] = np.resize(values, (image_count, *values.shape[1:]))
        store["image_id"][:] = np.arange(image_count)
