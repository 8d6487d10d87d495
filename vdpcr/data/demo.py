"""Synthetic VisDial, VisPro, image and region feature files, in their official formats.

Each image has two objects, each with a type, a color and a location, and a sky that may be sunny.
Answers depend on the region features, which encode these attributes, and on the dialog history,
because a pronoun refers to the most recently mentioned object.
"""

import base64
import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from PIL import Image

from vdpcr.config import DemoConfig
from vdpcr.data.splits import SPLITS
from vdpcr.io.writing import write_json, write_json_lines

PRONOUNS_BY_NOUN = {"man": "he", "boy": "he", "woman": "she", "girl": "she"} | dict.fromkeys(
    ("dog", "cat", "kite", "bus"), "it"
)
ATTRIBUTE_VALUES = {
    "color": ["red", "blue", "green", "yellow", "black", "white"],
    "location": ["beach", "street", "field", "bridge", "hill", "roof"],
    "type": list(PRONOUNS_BY_NOUN),
    "sunny": ["yes", "no"],
}
QUESTION_TEMPLATES = {"color": "what color is {}", "location": "where is {}", "type": "what is {}"}
ANSWER_TEMPLATES = {
    "color": ["{}", "mostly {}", "just {}", "looks {}", "all {}", "maybe {}"],
    "location": ["{}", "a {}", "some {}", "the {}", "maybe {}"],
    "type": ["{}", "a {}", "some {}"],
    "sunny": ["{}", "{} sir", "maybe {}", "oh {}", "well {}"],
}
# The 100 options of every round, each mapped to the attribute value that it expresses.
VALUES_BY_ANSWER = {
    template.format(value): value
    for attribute, values in ATTRIBUTE_VALUES.items()
    for value in values
    for template in ANSWER_TEMPLATES[attribute]
}
ALL_VALUES = [value for values in ATTRIBUTE_VALUES.values() for value in values]
ROUND_COUNT = 4
PHOTOS_NAME, PHOTO_SIZE = "images.zip", 12
_FEATURE_SIZE = 32
_IMAGE_SIZE = 400
_DENSE_TRAIN_DIALOG_COUNT = 80


@dataclass
class Scene:
    image_id: int
    objects: list[dict[str, str]]
    sunny: str
    utterances: list[str]
    mentions: list[list[tuple[int, int]]]
    """For each object, the inclusive word spans that refer to it, indexed as in VisPro."""
    nonreferential_pronouns: list[int]


def list_words() -> list[str]:
    texts = [
        *VALUES_BY_ANSWER,
        *QUESTION_TEMPLATES.values(),
        *PRONOUNS_BY_NOUN.values(),
        "the and sunny",
    ]
    return sorted(set(" ".join(texts).split()) - {"{}"})


def write_demo(directory: Path, config: DemoConfig) -> None:
    rng = np.random.default_rng(0)
    scenes: list[Scene] = []
    labeled: dict[str, list[Scene]] = {}
    for split in SPLITS:
        new_scenes = [
            _generate_scene(
                len(scenes) + 1 + index,
                int(rng.integers(1, ROUND_COUNT + 1)) if split == "test" else ROUND_COUNT,
                rng,
            )
            for index in range(getattr(config, split))
        ]
        if split == "test":
            for scene in new_scenes:
                scene.utterances.pop()
        _write_visdial(directory, split, new_scenes, rng)
        # As in the real data, VisPro labels only a subset of train.
        labeled[split] = new_scenes[-len(new_scenes) // 5 :] if split == "train" else new_scenes
        scenes += new_scenes
    # VisPro val is used for resolver selection, so it is disjoint from the reported val split.
    vispro_rng = np.random.default_rng(1)
    labeled["val"] = [
        _generate_scene(len(scenes) + 1 + i, ROUND_COUNT, vispro_rng) for i in range(config.val)
    ]
    for split, labeled_scenes in labeled.items():
        vispro_records = [_build_vispro_record(scene, split) for scene in labeled_scenes]
        write_json_lines(directory / f"{split}.vispro.1.1.jsonlines", vispro_records)
    _write_features(directory / "visdial_image_feats.lmdb", scenes + labeled["val"], rng)
    _write_photos(directory / PHOTOS_NAME, scenes + labeled["val"])


def _generate_scene(image_id: int, round_count: int, rng: np.random.Generator) -> Scene:
    sampled_values = {
        attribute: rng.choice(ATTRIBUTE_VALUES[attribute], 2, replace=False).tolist()
        for attribute in QUESTION_TEMPLATES
    }
    objects = [
        {attribute: values[index] for attribute, values in sampled_values.items()}
        for index in (0, 1)
    ]
    caption = "a {} and a {}".format(*sampled_values["type"])
    scene = Scene(
        image_id,
        objects,
        str(rng.choice(ATTRIBUTE_VALUES["sunny"])),
        [caption],
        [[(0, 1)], [(3, 4)]],
        [],
    )
    focus_index = None
    remaining_questions = {
        (0, "sunny"),
        *((index, attribute) for index in (0, 1) for attribute in QUESTION_TEMPLATES),
    }
    while len(scene.utterances) < 1 + 2 * round_count:
        index, attribute = sorted(remaining_questions)[rng.integers(len(remaining_questions))]
        if attribute == "type" and index != focus_index:
            continue
        remaining_questions.remove((index, attribute))
        # VisPro adds a final punctuation token to each utterance.
        offset = sum(len(utterance.split()) + 1 for utterance in scene.utterances)
        if attribute == "sunny":
            question, value = "is it sunny", scene.sunny
            scene.nonreferential_pronouns.append(offset + 1)
        else:
            name = objects[index]["type"]
            subject = PRONOUNS_BY_NOUN[name] if index == focus_index else f"the {name}"
            question = QUESTION_TEMPLATES[attribute].format(subject)
            value, focus_index = objects[index][attribute], index
            end = offset + len(question.split()) - 1
            scene.mentions[index].append((end - subject.count(" "), end))
        template = str(rng.choice(ANSWER_TEMPLATES[attribute]))
        scene.utterances += [question, template.format(value)]
    return scene


def _write_visdial(
    directory: Path, split: str, scenes: list[Scene], rng: np.random.Generator
) -> None:
    answers = list(VALUES_BY_ANSWER)
    questions = sorted({question for scene in scenes for question in scene.utterances[1::2]})
    dialogs = []
    dense_labels: list[dict[str, Any]] = []
    for scene in scenes:
        rounds: list[dict[str, Any]] = [
            {"question": questions.index(question)} for question in scene.utterances[1::2]
        ]
        for round_, answer in zip(rounds, scene.utterances[2::2], strict=False):
            round_["answer"] = answers.index(answer)
        for round_ in rounds[-1:] if split == "test" else rounds:
            round_["answer_options"] = rng.permutation(len(answers)).tolist()
            if "answer" in round_:
                round_["gt_index"] = round_["answer_options"].index(round_["answer"])
        dialogs.append(
            {"image_id": scene.image_id, "caption": scene.utterances[0], "dialog": rounds}
        )
        if split == "val" or (split == "train" and len(dense_labels) < _DENSE_TRAIN_DIALOG_COUNT):
            round_id = int(rng.integers(ROUND_COUNT)) + 1
            ground_truth_value = VALUES_BY_ANSWER[scene.utterances[2 * round_id]]
            options = rounds[round_id - 1]["answer_options"]
            relevance = [
                float(VALUES_BY_ANSWER[answers[option]] == ground_truth_value) for option in options
            ]
            key = "gt_relevance" if split == "val" else "relevance"
            dense_labels.append({"image_id": scene.image_id, "round_id": round_id, key: relevance})
    data = {"questions": questions, "answers": answers, "dialogs": dialogs}
    directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(directory / f"visdial_1.0_{split}.zip", "w") as archive:
        content = json.dumps({"version": "1.0", "split": split, "data": data})
        archive.writestr(
            zipfile.ZipInfo(f"visdial_1.0_{split}.json"), content, zipfile.ZIP_DEFLATED
        )
    if dense_labels:
        suffix = "annotations" if split == "val" else "sample"
        write_json(directory / f"visdial_1.0_{split}_dense_{suffix}.json", dense_labels, indent=-1)


def _build_vispro_record(scene: Scene, split: str) -> dict[str, Any]:
    noun_phrases = sorted(span for spans in scene.mentions for span in spans if span[0] < span[1])

    def build_pronoun_info(word_index: int, cluster: list[tuple[int, int]]) -> dict[str, Any]:
        candidates = [span for span in noun_phrases if span[1] < word_index]
        return {
            "current_pronoun": (word_index, word_index),
            "candidate_NPs": candidates,
            "correct_NPs": [span for span in candidates if span in cluster],
            "reference_type": 0 if cluster else 2,
        }

    referential_pronouns = [
        build_pronoun_info(start, spans)
        for spans in scene.mentions
        for start, end in spans
        if start == end
    ]
    return {
        "doc_key": f"dl:{split}:{scene.image_id}",
        "image_file": f"demo_{scene.image_id:012d}.jpg",
        "sentences": [
            [*utterance.capitalize().split(), "?" if index % 2 else "."]
            for index, utterance in enumerate(scene.utterances)
        ],
        "clusters": [spans for spans in scene.mentions if len(spans) > 1],
        "pronoun_info": referential_pronouns
        + [build_pronoun_info(word_index, []) for word_index in scene.nonreferential_pronouns],
    }


def _write_features(directory: Path, scenes: list[Scene], rng: np.random.Generator) -> None:
    def encode_array(values: np.ndarray) -> bytes:
        return base64.b64encode(values.astype("<f4").tobytes())

    with (
        lmdb.open(str(directory), map_size=2**32, lock=False) as database,
        database.begin(write=True) as transaction,
    ):
        for scene in scenes:
            region_values = [list(object_.values()) for object_ in scene.objects] + [[scene.sunny]]
            value_mask = rng.permutation([np.isin(ALL_VALUES, values) for values in region_values])
            features = rng.normal(0, 0.2, (len(value_mask), _FEATURE_SIZE))
            features[:, : len(ALL_VALUES)] += 5 * value_mask
            corners = rng.uniform(0, _IMAGE_SIZE / 2, (len(value_mask), 2))
            type_mask = value_mask[:, np.isin(ALL_VALUES, ATTRIBUTE_VALUES["type"])]
            record = {
                "image_id": scene.image_id,
                "image_h": _IMAGE_SIZE,
                "image_w": _IMAGE_SIZE,
                "num_boxes": len(value_mask),
                "features": encode_array(features),
                "boxes": encode_array(np.hstack([corners, corners + _IMAGE_SIZE / 4])),
                "cls_prob": encode_array(np.column_stack([~type_mask.any(axis=1), type_mask])),
            }
            transaction.put(b"%d" % scene.image_id, pickle.dumps(record))
        transaction.put(b"keys", pickle.dumps([b"%d" % scene.image_id for scene in scenes]))


def _write_photos(path: Path, scenes: list[Scene]) -> None:
    """Three quadrants show the objects and the sky, with one white pixel for each value."""
    side = PHOTO_SIZE // 2
    with zipfile.ZipFile(path, "w") as archive:
        for scene in scenes:
            quadrants = np.zeros((4, side * side), np.uint8)
            region_values = [list(object_.values()) for object_ in scene.objects] + [[scene.sunny]]
            for quadrant, values in zip(quadrants, region_values, strict=False):
                quadrant[[ALL_VALUES.index(value) for value in values]] = 255
            pixels = quadrants.reshape(2, 2, side, side).swapaxes(1, 2).reshape(PHOTO_SIZE, -1)
            with archive.open(zipfile.ZipInfo(f"demo_{scene.image_id:012d}.png"), "w") as stream:
                Image.fromarray(pixels).save(stream, "PNG")
