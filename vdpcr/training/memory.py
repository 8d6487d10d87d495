"""The size of a training micro-batch, from the memory that is available for activations."""

import torch

from vdpcr.errors import InputError
from vdpcr.models.model import Model
from vdpcr.training.distributed import get_world_size

_GIB = 2**30
_CPU_ACTIVATION_BYTES = 4 * _GIB
# The rest covers the temporary tensors of the backward pass and the allocator's fragmentation.
_USABLE_GPU_MEMORY_FRACTION = 0.8
# The bytes that a block saves for the backward pass, per hidden-state value. The second value is
# for float32 with the attention weights of 256 keys, which bucketed attention stores.
_BYTES_PER_VALUE, _BUCKETED_GPU_BYTES_PER_VALUE = 50, 110


def compute_token_budget(
    model: Model, use_varlen: bool = False, activation_memory_gb: float | None = None
) -> int:
    """The number of tokens, image regions included, whose activations fit in memory.

    `activation_memory_gb` defaults to 4 on a CPU. On a GPU it is derived from the free memory, so
    call this after the weights are allocated and before the gradients and optimizer state are.
    Processes need not agree on the result: they synchronize once per step, not per micro-batch.
    """
    is_gpu = model.device.type == "cuda"
    if activation_memory_gb is not None:
        activation_bytes = int(activation_memory_gb * _GIB)
    else:
        activation_bytes = _compute_gpu_activation_bytes(model) if is_gpu else _CPU_ACTIVATION_BYTES
    is_bucketed = not use_varlen or model.template.is_generative
    bytes_per_value = _BUCKETED_GPU_BYTES_PER_VALUE if is_gpu and is_bucketed else _BYTES_PER_VALUE
    values_per_token = model.config.hidden_size * model.backbone.block_count
    return max(1, activation_bytes // (bytes_per_value * values_per_token))


def _compute_gpu_activation_bytes(model: Model) -> int:
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info(model.device)
    # Gradients, AdamW's two moments, autocast's half-size weights and DDP's gradient buckets.
    copy_count = 1 + 2 + 0.5 + (get_world_size() > 1)
    state_bytes = copy_count * sum(p.nbytes for p in model.parameters() if p.requires_grad)
    if free_bytes <= state_bytes:
        raise InputError(
            f"GPU {model.device} has {free_bytes / _GIB:.1f} GB free, but the gradients and the "
            f"optimizer state need {state_bytes / _GIB:.1f} GB. Stop the other processes on this "
            "GPU, or use a larger one."
        )
    return int(_USABLE_GPU_MEMORY_FRACTION * (free_bytes - state_bytes))
