"""The one training loop. A stage is an objective, its config and a metric for model selection."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from vdpcr.batching.prefetch import prefetch
from vdpcr.config import Precision, TrainingConfig
from vdpcr.errors import InputError
from vdpcr.models.model import Model
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.runtime import configure_malloc, resolve_dtype
from vdpcr.training.distributed import get_local_slice, get_rank, get_world_size
from vdpcr.training.memory import compute_token_budget
from vdpcr.training.metrics_logger import MetricsLogger
from vdpcr.training.objectives.base import Objective
from vdpcr.training.optimizer import compute_learning_rate, create_optimizer
from vdpcr.training.state import CheckpointManager, StateFile, TrainingState

logger = logging.getLogger(__name__)


class ModelSelection(NamedTuple):
    """The weights with the highest `metric`, among those that `compute_metrics` gives, are kept."""

    metric: str
    compute_metrics: Callable[[Model], dict[str, Any]]


class StepSampler:
    """A step's data is determined by the seed and the step's number, which counts from 1."""

    def __init__(self, objective: Objective, batch_size: int, seed: int) -> None:
        self.objective, self.batch_size, self.seed = objective, batch_size, seed
        self.steps_per_epoch = math.ceil(len(objective) / batch_size)
        self._get_permutation = lru_cache(maxsize=1)(self._permute_examples)

    def _permute_examples(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.objective))

    def prepare_step(self, step: int) -> tuple[Sequence[Any], int]:
        """This process's micro-batches, and the weight of their loss."""
        epoch, batch_index = divmod(step - 1, self.steps_per_epoch)
        examples = self._get_permutation(epoch)[batch_index * self.batch_size :][: self.batch_size]
        local_slice, weight = get_local_slice(len(examples)), 1
        if not len(examples[local_slice]):  # The other processes would wait for its gradient.
            local_slice, weight = slice(1), 0
        rng = np.random.default_rng([self.seed, 1, step - 1])
        return self.objective.prepare_step(examples, epoch, rng, local_slice), weight

    def seed_dropout(self, step: int) -> None:
        rng = np.random.default_rng([self.seed, 3, step, get_rank()])
        torch.manual_seed(int(rng.integers(2**63)))


class _ObjectiveModule(nn.Module):
    """An objective's forward pass in `dtype`, as the module that DistributedDataParallel wraps."""

    def __init__(self, model: Model, objective: Objective, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.objective, self.dtype = model, objective, dtype

    def forward(self, micro_batch: Any) -> dict[str, Tensor]:
        """The losses, in float32."""
        is_mixed_precision = self.dtype != torch.float32
        with torch.autocast(self.model.device.type, self.dtype, enabled=is_mixed_precision):
            losses = self.objective.compute_losses(micro_batch)
        return {name: loss.float() for name, loss in losses.items()}


def _distribute_module(module: nn.Module, device: torch.device) -> nn.Module:
    """With several processes, wrap `module` in DistributedDataParallel, which is a barrier."""
    if get_world_size() == 1:
        return module
    device_ids = [device] if device.type == "cuda" else None
    # Each stage leaves some heads or layers out of its loss.
    return DistributedDataParallel(module, device_ids, find_unused_parameters=True)


def train(
    model: Model,
    objective: Objective,
    config: TrainingConfig,
    selection: ModelSelection | None = None,
    *,
    seed: int = 0,
    precision: Precision = "auto",
    log_directory: Path | None = None,
    state_file: StateFile | None = None,
    activation_memory_gb: float | None = None,
) -> dict[str, Any]:
    """Train `model` on its device, and return the metrics of the weights that it keeps.

    Those are the best by `selection` or, without it, the last.
    """
    device = model.device
    dtype = resolve_dtype(precision, device)
    use_varlen = model.backbone.supports_varlen_attention(device, dtype)
    objective.collator = replace(objective.collator, use_varlen_attention=use_varlen)
    objective.max_batch_tokens = compute_token_budget(model, use_varlen, activation_memory_gb)
    sampler = StepSampler(objective, config.batch_size, seed)
    total_steps = sampler.steps_per_epoch * config.epochs
    schedule_steps = sampler.steps_per_epoch * max(config.schedule_epochs or 0, config.epochs)
    validation_steps = {
        math.ceil(total_steps * (index + 1) / config.validations)
        for index in range(config.validations)
    }
    configure_malloc(device, training=True)
    model.train().set_backbone_dropout(config.dropout)
    state = TrainingState(model, create_optimizer(model, config))
    logger.info(
        "%d steps on %d x %s in %s, at most %d tokens per micro-batch",
        *(total_steps, get_world_size(), device, dtype, objective.max_batch_tokens),
    )

    def run_training_step(micro_batches: Sequence[Any], weight: int) -> None:
        sampler.seed_dropout(state.step)
        for group in state.optimizer.param_groups:
            group["lr"] = compute_learning_rate(
                group["peak_lr"], state.step, schedule_steps, config
            )
        no_sync = module.no_sync if isinstance(module, DistributedDataParallel) else nullcontext
        for micro_batch in micro_batches:
            is_last = micro_batch is micro_batches[-1]
            with nullcontext() if is_last else no_sync():
                losses = module(micro_batch)
                # DistributedDataParallel averages the gradients, and the step needs their sum.
                scale = weight * get_world_size()
                (scale * torch.stack(list(losses.values())).sum()).backward()
            metrics_logger.add_losses(losses, weight)
        if config.max_grad_norm:
            nn.utils.clip_grad_norm_(model.parameters(), config.max_grad_norm)
        state.optimizer.step()
        state.optimizer.zero_grad()

    def run_validation() -> None:
        if not selection or state.step not in validation_steps:
            return
        metrics = selection.compute_metrics(optimize_for_inference(model, precision, device))
        value = metrics[selection.metric]
        metrics_logger.log_scalars(state.step, {f"validation/{selection.metric}": value})
        if value >= state.best_metrics.get(selection.metric, -math.inf):
            weights = model.state_dict() if state.step < total_steps else {}
            state.best_metrics = metrics
            state.best_state_dict = {name: w.to("cpu", copy=True) for name, w in weights.items()}

    with (
        CheckpointManager(state, state_file) as checkpoints,
        MetricsLogger(state.step, total_steps, log_directory) as metrics_logger,
    ):
        # This is a barrier, so no process trains until all of them handle SIGTERM.
        module = _distribute_module(_ObjectiveModule(model, objective, dtype), device)
        # A state is saved before its validation, which may outlast the grace period of a kill.
        run_validation()
        steps = range(state.step + 1, total_steps + 1)
        with closing(prefetch(sampler.prepare_step, steps, device, ignore_sigterm=True)) as loader:
            for state.step, (micro_batches, weight) in zip(steps, loader, strict=True):
                run_training_step(micro_batches, weight)
                is_validation_step = state.step in validation_steps
                learning_rate = state.optimizer.param_groups[0]["lr"]
                metrics_logger.end_step(state.step, learning_rate, force_log=is_validation_step)
                checkpoints.end_step(force_save=is_validation_step)
                run_validation()
    if state.best_state_dict:
        model.load_state_dict(state.best_state_dict)
    for name, parameter in model.named_parameters():
        if not parameter.isfinite().all():
            raise InputError(
                f"Parameter `{name}` is not finite after step {total_steps}. Reduce "
                f"`encoder_rate` ({config.encoder_rate}) and `head_rate` ({config.head_rate})."
            )
    model.eval()
    return state.best_metrics
