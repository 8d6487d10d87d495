"""The training state, and the checkpoints from which an interrupted run resumes."""

import logging
import pickle
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vdpcr.errors import InputError
from vdpcr.io.writing import open_atomic
from vdpcr.models.model import Model
from vdpcr.training.distributed import all_gather_object, get_rank, handle_sigterm

logger = logging.getLogger(__name__)


class StateFile(NamedTuple):
    path: Path
    """Any state at this path is resumed, so its name must identify the settings and the data."""
    save_interval_minutes: float


@dataclass
class TrainingState:
    """A step's data and dropout are determined by its number, so no random state is saved."""

    model: Model
    optimizer: torch.optim.Optimizer
    step: int = 0
    best_metrics: dict[str, Any] = field(default_factory=dict)
    best_state_dict: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        state_dicts = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        with open_atomic(path) as stream:
            torch.save(vars(self) | state_dicts, stream)

    def restore(self, path: Path) -> None:
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            self.model.load_state_dict(saved.pop("model"))
            self.optimizer.load_state_dict(saved.pop("optimizer"))
        except (OSError, EOFError, RuntimeError, ValueError, pickle.UnpicklingError) as error:
            raise InputError(
                f"{path}: cannot be resumed ({type(error).__name__}). Delete it to restart."
            ) from error
        vars(self).update(saved)
        logger.info("resuming after step %d", self.step)


class CheckpointManager(ExitStack):
    """Resumes a state, and saves it at intervals and on SIGTERM. Without a file, does nothing."""

    def __init__(self, state: TrainingState, file: StateFile | None) -> None:
        super().__init__()
        self._state, self._file, self._received_sigterm = state, file, False
        if file and file.path.exists():
            state.restore(file.path)
        if file:
            self.enter_context(handle_sigterm(self._record_sigterm))
        self._last_save_time = time.monotonic()

    def _record_sigterm(self) -> None:
        self._received_sigterm = True

    def end_step(self, force_save: bool) -> None:
        if not self._file:
            return
        is_due = time.monotonic() - self._last_save_time >= 60 * self._file.save_interval_minutes
        should_stop = any(all_gather_object(self._received_sigterm))
        if get_rank() == 0 and (force_save or is_due or should_stop):
            self._state.save(self._file.path)
            self._last_save_time = time.monotonic()
        if should_stop:
            all_gather_object(None)  # No process exits until the state is saved.
            raise InputError(
                f"Stopped by SIGTERM after step {self._state.step}. The state is in "
                f"{self._file.path}: run the same command again to resume."
            )
