"""A training run's progress bar, log lines and TensorBoard curves."""

import logging
import math
import sys
from contextlib import ExitStack
from pathlib import Path

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from vdpcr.errors import InputError
from vdpcr.training.distributed import all_gather_object, get_rank

logger = logging.getLogger(__name__)

# Reading a loss synchronizes the device, so it is done only this often.
_LOG_INTERVAL = 50


class MetricsLogger(ExitStack):
    def __init__(self, initial_step: int, total_steps: int, log_directory: Path | None) -> None:
        super().__init__()
        self._writer, is_main_process = None, get_rank() == 0
        if log_directory and is_main_process:
            writer = SummaryWriter(log_directory, purge_step=initial_step + 1)
            self._writer = self.enter_context(writer)
        self._progress = self.enter_context(
            tqdm(
                desc=log_directory.name if log_directory else "train",
                initial=initial_step,
                total=total_steps,
                disable=not is_main_process,
                unit="step",
                mininterval=1 if sys.stderr.isatty() else 60,
            )
        )
        self._loss_sums: dict[str, Tensor] = {}
        self._last_logged_step = initial_step

    def add_losses(self, losses: dict[str, Tensor], weight: float) -> None:
        for name, loss in losses.items():
            self._loss_sums[name] = self._loss_sums.get(name, 0.0) + weight * loss.detach()

    def end_step(self, step: int, learning_rate: float, force_log: bool) -> None:
        self._progress.update()
        if not force_log and step % _LOG_INTERVAL:
            return
        all_sums = all_gather_object({name: sum_.item() for name, sum_ in self._loss_sums.items()})
        step_count = step - self._last_logged_step
        means = {name: sum(sums[name] for sums in all_sums) / step_count for name in all_sums[0]}
        self._loss_sums, self._last_logged_step = {}, step
        if not math.isfinite(sum(means.values())):
            raise InputError(
                f"The loss is not finite by step {step}: {means}. Reduce the learning rates, "
                f"`encoder_rate` and `head_rate` (the current one is {learning_rate:.3g})."
            )
        self._progress.set_postfix(means, refresh=False)
        losses = {f"loss/{name}": mean for name, mean in means.items()}
        self.log_scalars(step, losses | {"learning_rate": learning_rate})

    def log_scalars(self, step: int, scalars: dict[str, float]) -> None:
        logger.info("step %d: %s", step, ", ".join(f"{k} {v:.4g}" for k, v in scalars.items()))
        if self._writer:
            for name, value in scalars.items():
                self._writer.add_scalar(name, value, step)
