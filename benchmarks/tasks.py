"""The benchmark tasks, each timed in vdpcr and in the baseline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import msgspec
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.baseline_tasks import BaselineRunner
from benchmarks.measurement import count_flops, get_synchronized_time, measure_call, release_memory
from benchmarks.workload import M_L_SPAN_HEAD, MB_JC_SPAN_HEAD, OPTION_COUNT, Workload
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import JointTrainingConfig, Precision, TrainingConfig
from vdpcr.inference.rank import score_rounds
from vdpcr.inference.resolve import resolve_dialogs
from vdpcr.models.model import Model
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.training.loop import train
from vdpcr.training.objectives.base import Objective
from vdpcr.training.objectives.dense import DenseObjective
from vdpcr.training.objectives.ranking import CoreferenceSupervision, RankingObjective

TASKS = (
    "rank",
    "rank_pruned",
    "rank_shared",
    "rank_generative",
    "resolve",
    "train_joint",
    "train_dense",
)
PRUNED_TASKS = ("rank_pruned", "train_dense")
JOINT_BATCH_SIZE = 14
JOINT_CONFIG = JointTrainingConfig(
    epochs=1,
    schedule_epochs=None,
    batch_size=JOINT_BATCH_SIZE,
    encoder_rate=5e-6,
    head_rate=5e-5,
    floor_rate=0,
    warmup=0.1,
    weight_decay=0.01,
    adam_epsilon=1e-6,
    max_grad_norm=None,
    dropout=0.1,
    validations=1,
    validation_rounds=1,
    wrong_answers=1,
    favour_common=0,
    masked_tokens=0.1,
    masked_regions=0.15,
    masked_weight=1,
    pcr_weight=0.1,
    start="base",
)


class BenchmarkSizes(NamedTuple):
    dialog_count: int
    unit_counts: dict[str, int]
    """By task, the rounds that vdpcr is timed on or, for `resolve`, the dialogs."""
    step_counts: dict[str, tuple[int, int]]
    """By task, vdpcr's warmup steps and timed steps."""
    dense_batch_size: int
    baseline_option_count: int
    """With padding, every option costs the baseline the same, so its time is extrapolated."""
    baseline_dialog_count: int
    baseline_repeat_count: int


CPU_SIZES = BenchmarkSizes(
    dialog_count=280,
    unit_counts={
        "rank": 5,
        "rank_pruned": 5,
        "rank_shared": 30,
        "rank_generative": 10,
        "resolve": 64,
        "train_joint": JOINT_BATCH_SIZE,
        "train_dense": 1,
    },
    step_counts={"train_joint": (1, 2), "train_dense": (1, 1)},
    dense_batch_size=1,
    baseline_option_count=10,
    baseline_dialog_count=2,
    baseline_repeat_count=2,
)
GPU_SIZES = BenchmarkSizes(
    dialog_count=1400,
    unit_counts={
        "rank": 1400,
        "rank_pruned": 1400,
        "rank_shared": 7000,
        "rank_generative": 2800,
        "resolve": 1400,
        "train_joint": 1400,
        "train_dense": 80,
    },
    step_counts={"train_joint": (30, 170), "train_dense": (2, 6)},
    dense_batch_size=10,
    baseline_option_count=OPTION_COUNT,
    baseline_dialog_count=JOINT_BATCH_SIZE,
    baseline_repeat_count=4,
)


class TaskResult(NamedTuple):
    """`seconds` and `flops` are per unit of the task: a round, a dialog or a step."""

    seconds: float
    peak_gb: float
    flops: float = 0


def measure_training_steps(
    objective: Objective, config: TrainingConfig, precision: Precision, step_counts: tuple[int, int]
) -> TaskResult:
    """`step_counts` are the warmup steps and the timed steps, which together `config` must give."""
    model, (warmup_steps, timed_steps), total_steps = objective.model, step_counts, sum(step_counts)
    timestamps: list[float] = []
    step_counter = count(1)

    def record_step(*_: object) -> None:
        if next(step_counter) in (warmup_steps, total_steps):
            timestamps.append(get_synchronized_time(model.device))

    with register_optimizer_step_post_hook(record_step), count_flops(model) as flop_counts:
        _, peak_gb = measure_call(
            lambda: train(model, objective, config, precision=precision), model.device
        )
    start, end = timestamps
    return TaskResult((end - start) / timed_steps, peak_gb, sum(flop_counts) / total_steps)


@dataclass
class Benchmark:
    base_model: Model
    workload: Workload
    device: torch.device
    sizes: BenchmarkSizes

    def create_model(self, task: str) -> Model:
        changes: dict[str, Any] = {
            "coreference_config": M_L_SPAN_HEAD if task == "resolve" else MB_JC_SPAN_HEAD,
            "history": "cap" if task in PRUNED_TASKS else "all",
            "scoring": "shared" if task == "rank_shared" else "per_candidate",
        }
        if task == "rank_generative":
            changes = {"backbone": "vd_bert", "scoring": "generative", "vision_config": None}
        return self.base_model.copy_with_config(**changes).to(self.device).eval()

    def tokenize_dialogs(self, task: str, unit_count: int) -> TokenizedDialogs:
        dialogs = (
            self.workload.dialogs.select(range(unit_count))
            if task == "resolve"
            else self.workload.sample_rounds(unit_count, task in PRUNED_TASKS)
        )
        return TokenizedDialogs.tokenize(dialogs, self.base_model.tokenizer)

    def measure_vdpcr(self, task: str, model: Model, precision: Precision) -> TaskResult:
        release_memory()
        if task.startswith("train"):
            return self._measure_training(task, model, precision)
        return self._measure_inference(task, model, precision)

    def _measure_inference(self, task: str, model: Model, precision: Precision) -> TaskResult:
        # Only the frozen copy is on the device, as when a stored model is run.
        frozen = optimize_for_inference(model.cpu(), precision, self.device)
        unit_count, store = self.sizes.unit_counts[task], self.workload.store

        def run_task(unit_count: int) -> None:
            dialogs = self.tokenize_dialogs(task, unit_count)
            if task == "resolve":
                resolve_dialogs(frozen, dialogs, store)
            else:
                score_rounds(frozen, dialogs, store).compute_ranks(dialogs)

        run_task(max(1, unit_count // 20))  # Warmup.
        with count_flops(frozen) as flop_counts:
            seconds, peak_gb = measure_call(lambda: run_task(unit_count), self.device)
        return TaskResult(seconds / unit_count, peak_gb, sum(flop_counts) / unit_count)

    def _measure_training(self, task: str, model: Model, precision: Precision) -> TaskResult:
        dialogs = self.tokenize_dialogs(task, self.sizes.unit_counts[task])
        store, clusters = self.workload.store, self.workload.clusters
        objective: Objective
        if task == "train_joint":
            coreference = CoreferenceSupervision(clusters, JOINT_CONFIG.pcr_weight, 0)
            objective = RankingObjective(model, dialogs, store, JOINT_CONFIG, 0, coreference)
            batch_size = JOINT_BATCH_SIZE
        else:
            objective = DenseObjective(model, [dialogs], store, {})
            batch_size = self.sizes.dense_batch_size
        step_counts = self.sizes.step_counts[task]
        epochs = sum(step_counts) * batch_size // len(objective)
        config = msgspec.structs.replace(JOINT_CONFIG, batch_size=batch_size, epochs=epochs)
        return measure_training_steps(objective, config, precision, step_counts)

    def measure_baseline(self, task: str, model: Model) -> TaskResult:
        release_memory()
        runner, sizes = BaselineRunner(model, self.workload), self.sizes
        dialogs = self.tokenize_dialogs(task, sizes.baseline_dialog_count)
        option_count = sizes.baseline_option_count
        scale = OPTION_COUNT / option_count
        run_task: Callable[[], object]
        if task == "resolve":
            run_task, scale = partial(runner.resolve_dialog, dialogs, 0), 1.0
        elif task == "rank_generative":
            run_task = partial(runner.score_options_generatively, dialogs, 0, option_count)
        elif task == "train_joint":
            round_indices = list(range(sizes.baseline_dialog_count))
            run_task = partial(runner.compute_joint_gradients, dialogs, round_indices)
            scale = JOINT_BATCH_SIZE / len(round_indices)
        elif task == "train_dense":
            run_task = partial(runner.compute_dense_gradients, dialogs, 0, option_count)
            scale *= sizes.dense_batch_size
        else:
            run_task = partial(runner.score_options, dialogs, 0, option_count, task in PRUNED_TASKS)
        runs, update_durations = [], []
        for _ in range(1 + sizes.baseline_repeat_count):
            runs.append(measure_call(run_task, self.device))
            update_durations.append(measure_call(runner.update_weights, self.device).seconds)
        # The baseline's minimum time is compared with vdpcr's mean.
        seconds = scale * min(run.seconds for run in runs)
        if task.startswith("train"):
            seconds += min(update_durations)
        return TaskResult(seconds, max(run.peak_gb for run in runs))
