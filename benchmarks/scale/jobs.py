"""python -m benchmarks.scale.jobs JOB DIRECTORY: run one pipeline job and print its metrics.

As in the pipeline, each job has its own process and imports only what it needs.
"""

import gc
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.memory import read_memory_gb
from vdpcr.config import DialogLimits, SpanHeadConfig, TuningConfig
from vdpcr.features.store import FeatureStore
from vdpcr.steps import prepare

LOADER_WORKER_COUNT, LOADER_WARMUP_STEPS, LOADER_TIMED_STEPS = 2, 50, 1000
STORED_IMAGE_FRACTION = 0.02
"""The features of all images would take 65 GB."""


def import_dialogs(directory: Path) -> None:
    for split in ("train", "val"):
        dense_labels = directory / f"{split}_dense.json"
        prepare.import_visdial(directory / f"{split}.zip", dense_labels, directory / split)


def import_own_dialogs(directory: Path) -> None:
    prepare.import_own_dialogs(directory / "own.jsonl", "train", directory / "own")


def split_dialogs(directory: Path) -> None:
    prepare.split_dialogs(
        visdial=[directory / "train", directory / "val"],
        vispro_files=[],
        vispro_split="file",
        limits=DialogLimits(train=None, dense=None, val=None, test=None, vispro=None),
        tuning=TuningConfig(source="val", dialogs=50, dense_dialogs=50),
        splits=directory / "splits.json",
        documents=[],
        gold=directory / "gold",
    )


def tokenize_dialogs(directory: Path) -> None:
    splits, model = directory / "splits.json", directory.parent / "model"
    for split in ("train", "val"):
        output = directory / f"{split}_tokens"
        prepare.tokenize_split(directory / split, splits, split, model, output)


def import_features(directory: Path) -> None:
    prepare.import_features([directory / "features.mdb"], directory / "regions.h5")


def start_training(directory: Path) -> None:
    """The process exits when the model gets its first batch."""
    from torch.nn.modules.module import register_module_forward_pre_hook

    from benchmarks.tasks import JOINT_CONFIG
    from vdpcr.io.provenance import Provenance
    from vdpcr.steps.training_job import TrainingJob
    from vdpcr.steps.training_stages import run_stage

    hashed_inputs = {
        "start": directory.parent / "model",
        "dialogs": directory / "train_tokens",
        "labels": directory / "labels",
        "tuning": directory / "val_tokens",
    }
    inputs = hashed_inputs | {"features": directory / "regions.h5"}
    job = TrainingJob(
        output=directory / "output",
        inputs={role: [path] for role, path in inputs.items()},
        objective="ranking",
        settings=msgspec.structs.asdict(JOINT_CONFIG),
        span_head=SpanHeadConfig(
            hidden=1000,
            hidden_on_heads=512,
            feature_size=20,
            mention_weight=0,
            spans_per_token=0.4,
            max_antecedents=50,
            tune_threshold=False,
            dropout=0.3,
        ),
        provenance=Provenance.create({}, [0], list(hashed_inputs.values())),
    )
    register_module_forward_pre_hook(lambda *_: report_and_exit({}))
    run_stage(job)


class CyclicFeatureStore(FeatureStore):
    """Maps every image id to one of the images whose features are on disk."""

    def read(self, image_id: int, name: str) -> np.ndarray | None:
        return super().read(image_id % int(STORED_IMAGE_FRACTION * len(self._rows)), name)


def load_batches(directory: Path) -> dict[str, float]:
    """The batches of joint training, prepared as for a GPU."""
    from benchmarks.tasks import JOINT_BATCH_SIZE, JOINT_CONFIG
    from benchmarks.workload import M_L_SPAN_HEAD
    from vdpcr.batching.prefetch import prefetch
    from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
    from vdpcr.checkpoints.storage import load_model
    from vdpcr.data.mentions import StoredClusters
    from vdpcr.models.span_head import SpanHead
    from vdpcr.training.loop import StepSampler
    from vdpcr.training.objectives.ranking import CoreferenceSupervision, RankingObjective

    model = load_model(directory.parent / "model")
    model.span_head = SpanHead(1, M_L_SPAN_HEAD)  # Batching reads only its `pruning`.
    dialogs = TokenizedDialogs.open(directory / "train_tokens")
    store = CyclicFeatureStore(directory / "regions.h5")
    coreference = CoreferenceSupervision(StoredClusters(directory / "labels"), 0.1, 0)
    objective = RankingObjective(model, dialogs, store, JOINT_CONFIG, 0, coreference)
    objective.collator = replace(objective.collator, use_varlen_attention=True)
    sampler = StepSampler(objective, JOINT_BATCH_SIZE, 0)
    steps = range(1, LOADER_WARMUP_STEPS + LOADER_TIMED_STEPS + 20)
    loader = prefetch(sampler.prepare_step, steps, model.device, worker_count=LOADER_WORKER_COUNT)

    def load_steps(step_count: int) -> int:
        """Returns the number of sequences."""
        micro_batches = (item for _ in range(step_count) for item in next(loader)[0])
        return sum(len(micro_batch.batch.lengths) for micro_batch in micro_batches)

    load_steps(LOADER_WARMUP_STEPS)
    start = time.perf_counter()
    sequences_per_second = load_steps(LOADER_TIMED_STEPS) / (time.perf_counter() - start)
    worker_private_gb = max(
        read_memory_gb(f"{worker.pid}/smaps_rollup", "Private_Dirty")
        for worker in multiprocessing.active_children()
    )
    return {"sequences_a_second": sequences_per_second, "worker_own_gb": worker_private_gb}


def report_and_exit(metrics: dict[str, float]) -> None:
    print(json.dumps(metrics | {"peak_gb": read_memory_gb("self/status", "VmHWM")}), flush=True)
    os._exit(0)


JOBS: dict[str, Callable[[Path], dict[str, float] | None]] = {
    "import_dialogs": import_dialogs,
    "import_own_dialogs": import_own_dialogs,
    "split_dialogs": split_dialogs,
    "tokenise": tokenize_dialogs,
    "import_features": import_features,
    "start_training": start_training,
    "load": load_batches,
}
"""By their keys in the JSON report."""

if __name__ == "__main__":
    gc.set_threshold(50_000)  # As in workflow/scripts/job.py.
    report_and_exit(JOBS[sys.argv[1]](Path(sys.argv[2])) or {})
