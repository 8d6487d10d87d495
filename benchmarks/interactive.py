"""python -m benchmarks.interactive: the latency of interactive use. It downloads SmolVLM."""

import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median

import msgspec

import vdpcr
from benchmarks.workload import FULL_SIZE_CONFIG, create_random_model, generate_workload
from vdpcr.api.terminal import Chat
from vdpcr.checkpoints.storage import save_model
from vdpcr.features.extractors import DEFAULT_VLM
from vdpcr.models.config import CoreferenceConfig

PHOTOGRAPH = Path(__file__).parents[1] / "docs/cat.jpg"
QUESTIONS = [
    "What animal is this?",
    "What color are its eyes?",
    "Is it asleep?",
    "Can you see its ears?",
    "Is it indoors?",
    "What color is its nose?",
]
SMALL_CONFIG = msgspec.structs.replace(
    FULL_SIZE_CONFIG,
    hidden_size=384,
    num_hidden_layers=6,
    intermediate_size=1536,
    feature_size=None,
    vision_config=None,
    coreference_config=CoreferenceConfig(256, 20),
)


def measure_median_seconds(functions: Iterable[Callable[[], object]]) -> float:
    return median(timeit.timeit(function, number=1) for function in functions)


def measure_resolve_seconds(directory: Path) -> float:
    """For a dialog of ten rounds. Each call gets a new dialog, so that no cache applies."""
    save_model(create_random_model(SMALL_CONFIG), directory / "small")
    model = vdpcr.load(directory / "small")
    dialogs = generate_workload(FULL_SIZE_CONFIG, 41, directory).dialogs
    all_utterances = map(dialogs.get_utterances, dialogs.image_ids.tolist())
    return measure_median_seconds([partial(model.resolve, texts) for texts in all_utterances])


def measure_vlm_seconds() -> dict[str, float]:
    """The first answer includes loading the model and encoding the photograph."""
    start = time.perf_counter()
    chat = Chat(vdpcr.load(DEFAULT_VLM), [""], PHOTOGRAPH, candidates=None, top=1)
    first, *follow_ups = (partial(chat.answer_question, question) for question in QUESTIONS)
    first()
    return {
        "vlm_first_answer_seconds": time.perf_counter() - start,
        "vlm_follow_up_seconds": measure_median_seconds(follow_ups),
    }


def main() -> None:
    run_help = partial(subprocess.check_output, [sys.executable, "-m", "vdpcr", "--help"])
    with tempfile.TemporaryDirectory() as directory:
        report = {
            "help_seconds": measure_median_seconds([run_help] * 5),
            "resolve_seconds": measure_resolve_seconds(Path(directory)),
            **measure_vlm_seconds(),
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
