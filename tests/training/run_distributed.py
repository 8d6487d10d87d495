"""python -m tests.training.run_distributed MODEL STORE OUTPUT: the runs of test_distributed.py.

It is a separate program, since the processes must be forked before torch has computed anything.
"""

import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

import msgspec
import torch

from tests.helpers import (
    GOLDEN,
    JOINT_CONFIG,
    create_objective,
    generate_dialogs,
    generate_labels,
    tokenize_dialogs,
    write_json,
)
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.checkpoints.converters.released import convert_released_checkpoint
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.errors import InputError
from vdpcr.inference.rank import score_rounds
from vdpcr.io.provenance import Provenance
from vdpcr.models.layers import Dropout
from vdpcr.steps.training_job import TrainingJob
from vdpcr.training import loop, validation
from vdpcr.training.distributed import get_rank, get_world_size, launch_processes
from vdpcr.training.memory import compute_token_budget
from vdpcr.training.objectives.coreference import CoreferenceObjective
from vdpcr.training.objectives.dense import DenseObjective
from vdpcr.training.state import CheckpointManager

# The batches have 3, 3 and 1 dialogs, so the processes' slices are unequal and one is empty.
DIALOG_COUNT = 7
CONFIG = msgspec.structs.replace(JOINT_CONFIG, epochs=2, batch_size=3, dropout=0.0)
start_directory, store_path, output_directory = map(Path, sys.argv[1:])


def create_model(stage):
    """Without dropout, which depends on the rank."""
    if stage == "generative":
        tokenizer = DialogTokenizer.read_wordpieces(GOLDEN / "vocab.txt")
        model = convert_released_checkpoint(
            GOLDEN / "vdbert.safetensors", GOLDEN / "vdbert_config.json", tokenizer, generative=True
        )
    else:
        scoring = "shared" if stage == "shared" else "per_candidate"
        model = load_model(start_directory).copy_with_config(scoring=scoring)
    for module in model.modules():
        if isinstance(module, Dropout):
            module.training_rate = 0
    return model


def train_stage(stage, send_sigterm=False):
    name, model = f"{stage}_{get_world_size()}", create_model(stage)
    if get_world_size() == 1:
        save_model(model, output_directory / f"{stage}_0")
    (local_directory := output_directory / str(os.getpid())).mkdir(exist_ok=True)
    dialogs = tokenize_dialogs(generate_dialogs(DIALOG_COUNT), model, local_directory, dense=True)
    dialogs.save(local_directory / "dialogs")
    # The micro-batch size and count differ by rank, as on GPUs with unequal free memory.
    tokens_per_gb = compute_token_budget(model, activation_memory_gb=1)
    job = TrainingJob(
        output=output_directory / name,
        inputs={
            "start": [start_directory],
            "features": [store_path],
            "dialogs": [local_directory / "dialogs"],
        },
        objective=stage,
        settings=msgspec.structs.asdict(CONFIG),
        precision="float32",
        provenance=Provenance.create({}, [0], []),
        state_directory=output_directory / "state" / name,
        activation_memory_gb=250 * (1 + get_rank()) / tokens_per_gb,
    )
    if stage == "resolver":
        objective = CoreferenceObjective(model, [dialogs], generate_labels(dialogs), job.store, 1)
    elif stage == "dense":
        objective = DenseObjective(model, [dialogs], job.store, {}, "listmle", 5)
    else:
        objective = create_objective(model, dialogs, job.store)
    if send_sigterm and get_rank() == 1:
        model.backbone.register_forward_pre_hook(terminate_launcher)
    job.train_and_save(objective, validation.select_by_mrr(dialogs, job.store, DIALOG_COUNT))


def train_all_stages():
    for stage in ("joint", "shared", "resolver", "dense", "generative"):
        train_stage(stage)


def terminate_launcher(*_):
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(0.2)


class DelayedCheckpointManager(CheckpointManager):
    """Rank 0 installs its SIGTERM handler late, as on a busy machine."""

    def __init__(self, *arguments):
        time.sleep(0.3 * (get_rank() == 0))
        super().__init__(*arguments)


def record_and_score_rounds(*arguments):
    path = output_directory / f"rounds_{get_rank()}_of_{get_world_size()}.json"
    write_json(path, arguments[-1].tolist())
    return score_rounds(*arguments)


loop.CheckpointManager = DelayedCheckpointManager
validation.score_rounds = record_and_score_rounds
torch.cuda.device_count, torch.cuda.is_available = lambda: 0, lambda: False
launch_processes(2, train_all_stages)
try:
    launch_processes(2, partial(train_stage, "resumed", send_sigterm=True))
except InputError as error:
    (output_directory / "sigterm_error.txt").write_text(str(error))
launch_processes(2, partial(train_stage, "resumed"))
launch_processes(1, train_all_stages)
