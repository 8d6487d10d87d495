"""AdamW and its learning rate schedule."""

from collections import defaultdict

import torch

from vdpcr.config import TrainingConfig
from vdpcr.models.model import Model


def create_optimizer(model: Model, config: TrainingConfig) -> torch.optim.Optimizer:
    """Each parameter group has its `peak_lr`. Biases and norms have no weight decay."""
    groups, backbone = defaultdict(list), model.backbone
    encoder_parameters = set(backbone.parameters()) - set(backbone.list_head_parameters())
    for parameter in model.parameters():
        peak_lr = config.encoder_rate if parameter in encoder_parameters else config.head_rate
        groups[peak_lr, config.weight_decay if parameter.ndim > 1 else 0.0].append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": peak_lr, "weight_decay": weight_decay}
            for (peak_lr, weight_decay), parameters in groups.items()
        ],
        eps=config.adam_epsilon,
        fused=True,
    )


def compute_learning_rate(
    peak_lr: float, step: int, schedule_steps: int, config: TrainingConfig
) -> float:
    """Linear warmup, then linear decay to `config.floor_rate`. Steps count from 1."""
    warmup_steps = int(config.warmup * schedule_steps)
    if step <= warmup_steps:
        return peak_lr * step / warmup_steps
    decayed = peak_lr * (schedule_steps - step + 1) / (schedule_steps - warmup_steps)
    return max(decayed, min(config.floor_rate, peak_lr))
