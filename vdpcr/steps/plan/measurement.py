"""Timing a few real steps, as seconds per token, and counting the tokens of a job's examples."""

import io
import math
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec
import numpy as np
import pyarrow.compute as pc
import torch
from PIL import Image
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from vdpcr.batching.collator import Batch
from vdpcr.batching.template import EncoderInput
from vdpcr.config import Precision, TrainingConfig
from vdpcr.data.mentions import StoredClusters
from vdpcr.errors import InputError
from vdpcr.experiments import ModelSpec
from vdpcr.features.encoders.registry import load_image_encoder
from vdpcr.features.image_files import ImageFile
from vdpcr.history_rules import HistoryRule, keep_all, select_history
from vdpcr.inference.head_selection import compute_head_margins
from vdpcr.inference.rank import score_rounds
from vdpcr.inference.resolve import resolve_dialogs
from vdpcr.models.model import Model
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.runtime import configure_malloc
from vdpcr.steps.extract import extract_images
from vdpcr.steps.training_job import TrainingJob
from vdpcr.steps.training_stages import STAGES
from vdpcr.training.loop import train
from vdpcr.training.memory import compute_token_budget

MIN_TRAINING_SECONDS, MIN_INFERENCE_SECONDS = 2.0, 0.7
# Tokens times parameters, in a measured training step on a CPU. This takes a few seconds.
_MAX_CPU_STEP_SIZE = 2e11
_COUNTED_DIALOG_COUNT = 12
_PHOTO_SHAPE = (480, 640, 3)  # COCO's most frequent.


class TokenCounter:
    """Counts the tokens that a model computes, image regions included."""

    def __init__(self, model: Model, job: TrainingJob) -> None:
        (self.dialogs,) = job.open_dialogs("dialogs")
        self._collator = model.backbone.create_collator(job.store, self.dialogs)
        self.template = model.template
        # Only an image stream's tokens are not among a batch's `input_ids`.
        store = job.store if model.config.vision_config else None
        self._image_token_count = store.get_region_count(0) + 1 if store else 0
        self._means: dict[tuple[Any, ...], float] = {}
        self._batches: list[Batch] = []
        model.backbone.register_forward_pre_hook(lambda _, args: self._batches.append(args[0]))

    def pop_computed_count(self) -> int:
        """The tokens of the model's forward passes since the last call."""
        batches, self._batches = self._batches, []
        return sum(map(self._count_batch, batches))

    def count_per_dialog(self) -> float:
        image_ids = self.dialogs.image_ids.tolist()
        inputs = [self.template.build_dialog_input(self.dialogs, id_) for id_ in image_ids]
        return self._count_inputs(inputs) / len(inputs)

    def count_per_round(
        self, option_count: int, rule: HistoryRule = keep_all, is_whole_dialog: bool = False
    ) -> float:
        """With `is_whole_dialog`, a dialog's rounds are in one batch, and may share a prefix."""
        if (cache_key := (option_count, rule, is_whole_dialog)) not in self._means:
            dialogs = self.dialogs
            inputs_by_batch: dict[int, list[EncoderInput]] = {}
            indices = np.flatnonzero(dialogs.round_image_ids < _COUNTED_DIALOG_COUNT)
            for index in indices.tolist():
                key = dialogs.get_round_key(index)
                # It is assumed that every second question refers to the round before it.
                history = select_history(rule, key, {key: [key[1] - 1] * (index % 2)})
                options = dialogs.options[index][:option_count]
                inputs = self.template.build_round_inputs(dialogs, index, history, options).inputs
                inputs_by_batch.setdefault(key[0] if is_whole_dialog else index, []).extend(inputs)
            token_count = sum(map(self._count_inputs, inputs_by_batch.values()))
            self._means[cache_key] = token_count / len(indices) * option_count / len(options)
        return self._means[cache_key]

    def count_per_example(
        self, job: TrainingJob | ModelSpec, option_count: int, rule: HistoryRule = keep_all
    ) -> float:
        """In training, on rounds that have `option_count` options."""
        if job.objective == "coreference":
            return self.count_per_dialog()
        if job.objective == "dense":
            list_size = min(job.settings["list_size"] or option_count, option_count)
            return self.count_per_round(list_size, rule)
        option_count = 1 + job.settings.get("wrong_answers", 0)
        if not self.template.shares_rounds:
            return self.count_per_round(option_count, rule)
        rounds_per_dialog = len(self.dialogs.rounds) / len(self.dialogs.dialogs)
        return rounds_per_dialog * self.count_per_round(option_count, rule, is_whole_dialog=True)

    def _count_inputs(self, inputs: Sequence[EncoderInput]) -> int:
        return self._count_batch(self._collator.collate(inputs))

    def _count_batch(self, batch: Batch) -> int:
        return len(batch.input_ids) + self._image_token_count * len(batch.lengths)


@dataclass(frozen=True)
class Rate:
    counter: TokenCounter
    seconds_per_token: float
    setup_seconds: float
    """To load and prepare the model."""
    optimizer_seconds: float = 0
    """Per step."""
    max_batch_tokens: int = 0
    """Of a training micro-batch."""


class _MeasurementComplete(Exception):
    """Ends the training loop."""


def measure_training(job: TrainingJob, activation_memory_gb: float | None) -> Rate:
    """Steps of the real loop, with fewer examples or options if a whole step would be slow."""
    start = _read_clock()
    objective, _ = STAGES[job.objective](
        replace(job, settings={**job.settings, "fit_scale": False})
    )
    setup_seconds, model = _read_clock() - start, objective.model
    counter, config = TokenCounter(model, job), job.parse_settings(TrainingConfig)
    max_batch_tokens = compute_token_budget(model, activation_memory_gb=activation_memory_gb)
    max_tokens, option_count = _get_max_step_tokens(model), len(counter.dialogs.options[0])
    example_tokens = counter.count_per_example(job, option_count)
    if job.objective == "dense" and not model.template.shares_context:
        # A list within one micro-batch is not recomputed. The projection adds that cost.
        list_size = min(job.settings["list_size"] or option_count, option_count)
        fraction = min(1, max_tokens / example_tokens, max_batch_tokens / example_tokens / 2)
        objective.list_size = max(2, int(fraction * list_size))  # type: ignore[attr-defined]
        example_tokens *= fraction
    batch_size = int(np.clip(max_tokens / example_tokens, 1, config.batch_size))
    config = msgspec.structs.replace(config, batch_size=batch_size, epochs=10**4)

    optimizer_starts: list[float] = []
    step_ends: list[float] = []
    token_counts: list[int] = []

    def end_step(*_: Any) -> None:
        step_ends.append(_read_clock())
        token_counts.append(counter.pop_computed_count())
        if step_ends[-1] - step_ends[0] > MIN_TRAINING_SECONDS:
            raise _MeasurementComplete

    with (
        register_optimizer_step_pre_hook(lambda *_: optimizer_starts.append(_read_clock())),
        register_optimizer_step_post_hook(end_step),
        suppress(_MeasurementComplete),
        redirect_stderr(io.StringIO()),  # Its progress bar would show the unbounded step count.
    ):
        train(
            model,
            objective,
            config,
            precision=job.precision,
            activation_memory_gb=activation_memory_gb,
        )
    # The first step is left out: it allocates the gradients and the optimizer state.
    optimizer_seconds = np.subtract(step_ends, optimizer_starts)[1:]
    pass_seconds = step_ends[-1] - step_ends[0] - optimizer_seconds.sum()
    return Rate(
        counter,
        pass_seconds / sum(token_counts[1:]),
        setup_seconds,
        optimizer_seconds.mean(),
        objective.max_batch_tokens,
    )


def measure_inference(job: TrainingJob, task: str) -> Rate:
    """`task` is `score`, `resolve` or `select_heads`."""
    trainable = job.create_model()
    start = _read_clock()
    model = optimize_for_inference(trainable, job.precision)
    setup_seconds, counter = _read_clock() - start, TokenCounter(model, job)
    configure_malloc(model.device)
    dialogs, store, labels = counter.dialogs, job.store, StoredClusters(job.inputs["labels"][0])
    image_ids, round_indices = dialogs.image_ids.tolist(), np.arange(len(dialogs.rounds))
    if not model.template.shares_rounds:
        round_indices = np.random.default_rng(0).permutation(round_indices)
    if task == "score" and not model.template.shares_context:
        max_option_count = _get_max_step_tokens(trainable) / counter.count_per_round(1)
        option_count = int(np.clip(max_option_count, 2, len(dialogs.options[0])))
        options = pc.list_slice(dialogs.rounds["options"], 0, option_count)
        rounds = dialogs.rounds.drop_columns("options").append_column("options", options)
        dialogs = replace(dialogs, rounds=rounds)

    def run_task(count: int) -> int:
        if task == "score":
            score_rounds(model, dialogs, store, None, round_indices[:count])
        elif task == "resolve":
            resolve_dialogs(model, dialogs, store, image_ids[:count])
        else:
            compute_head_margins(model, dialogs.select(image_ids[:count]), labels, store)
        return counter.pop_computed_count()

    max_count = len(round_indices if task == "score" else image_ids)
    return Rate(counter, _measure_unit_seconds(run_task, max_count), setup_seconds)


def measure_extraction(
    source: Path, images: Sequence[ImageFile], precision: Precision, scratch: Path
) -> float:
    """The seconds per image of the encoder in `source`. Without `images`, some are generated."""
    encoder = load_image_encoder(str(source), precision)
    if not images:
        pixels = np.random.default_rng(0).integers(256, size=_PHOTO_SHAPE, dtype=np.uint8)
        Image.fromarray(pixels).save(path := scratch / "photo.jpg")
        images = [ImageFile(path)]

    def extract_batches(count: int) -> int:
        files = {index: images[index % len(images)] for index in range(count * encoder.batch_size)}
        return extract_images(files, scratch / "extracted.h5", encoder)

    return _measure_unit_seconds(extract_batches, 256)


def measure_startup(statement: str) -> float:
    """The seconds of a new interpreter that runs `statement`, with a job's settings of `gc`."""
    code = f"import gc; gc.set_threshold(50_000); {statement}; gc.freeze()"
    start = perf_counter()
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if process.returncode:
        raise InputError(f"`{statement}` failed: {process.stderr.strip().splitlines()[-1:]}")
    return perf_counter() - start


def _measure_unit_seconds(run: Callable[[int], int], max_count: int) -> float:
    """`run` processes a number of items, and returns their size in units. It is warmed up first."""
    count = 1
    run(count)
    while True:
        start = _read_clock()
        unit_count = run(count)
        seconds = _read_clock() - start
        if seconds >= MIN_INFERENCE_SECONDS or count == max_count:
            return seconds / unit_count
        count = min(max_count, math.ceil(2 * count * MIN_INFERENCE_SECONDS / seconds))


def _get_max_step_tokens(model: Model) -> float:
    if model.device.type != "cpu":
        return math.inf
    return _MAX_CPU_STEP_SIZE / sum(parameter.numel() for parameter in model.parameters())


def _read_clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter()
