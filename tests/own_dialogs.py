"""Generated dialogs in the JSON Lines format, with photographs."""

import numpy as np
from PIL import Image

from tests.helpers import write_lines

COLORS = ["red", "blue", "brown", "young", "sunny"]


def generate_record(index, has_clusters=False):
    """Its rounds have no candidates, three, and four or five with relevance labels."""
    color, candidates = COLORS[index % 4], COLORS[: 4 + index % 2]
    record = {
        "image": "photos/my cat.jpg" if index % 3 == 0 else f"photos/{color} ü.png",
        "caption": f"A {color} dog and a girl {' and a cat' * (index // 4)}.",
        "rounds": [
            {"question": "Is it young?", "answer": ["Yes", "No"][index % 2]},
            {"question": "Is she sunny?", "answer": "No", "candidates": ["Yes", "no.", "A dog"]},
            {
                "question": "What is it?",
                "answer": color,
                "candidates": candidates,
                "relevance": [float(text == color) for text in candidates],
            },
        ],
    }
    dog, girl = [0, 0, len(color) + 6], [0, len(color) + 11, len(color) + 17]
    clusters = [[dog, [1, 3, 5], [5, 8, 10]], [girl, [3, 3, 6]]]
    return record | ({"clusters": clusters} if has_clusters else {})


def write_own_data(directory, has_clusters=False):
    """Write train.jsonl, whose ids are line numbers, val.jsonl and photos/."""
    (directory / "photos").mkdir(parents=True)
    records, rng = [generate_record(i, has_clusters) for i in range(20)], np.random.default_rng(0)
    for name in sorted({record["image"] for record in records}):
        Image.fromarray(rng.integers(256, size=(20, 30, 3), dtype=np.uint8)).save(directory / name)
    write_lines(directory / "train.jsonl", records[:16])
    write_lines(
        directory / "val.jsonl", [r | {"id": f"val-{i}"} for i, r in enumerate(records[16:])]
    )
    return directory
