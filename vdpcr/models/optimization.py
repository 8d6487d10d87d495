"""Preparing a model for fast inference."""

import torch
from torch import nn

from vdpcr.config import Precision
from vdpcr.models.layers import Float32Linear, PrepackedLinear
from vdpcr.models.lora import merge_state_dict
from vdpcr.models.model import Model, create_empty_model
from vdpcr.runtime import get_default_device, resolve_dtype


def optimize_for_inference(
    model: Model, precision: Precision = "auto", device: torch.device | None = None
) -> Model:
    """A frozen copy in the given precision. It cannot be trained or saved."""
    device = device or get_default_device()
    dtype = resolve_dtype(precision, device)
    frozen = create_empty_model(model.config, model.tokenizer)
    frozen.custom_history_rule = model.custom_history_rule
    frozen.load_state_dict(merge_state_dict(model), assign=True)
    for name, module in list(frozen.named_modules()):
        if isinstance(module, nn.Linear) and not isinstance(module, Float32Linear):
            frozen.set_submodule(name, PrepackedLinear(module, device, dtype))
    for module in frozen.backbone.modules():
        if not isinstance(module, Float32Linear):
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.to(dtype)
    return frozen.to(device).eval().requires_grad_(False)


def compute_inference_token_budget(model: Model) -> int:
    """The tokens in a batch: enough to saturate a GPU, or few enough to stay in a CPU's cache."""
    value_count = 2**21
    if model.device.type == "cuda":
        # A hidden-state value takes up to about 100 bytes in float32. The rest of the GPU's memory
        # holds the weights and, during validation, the optimizer state.
        total_bytes = torch.cuda.get_device_properties(model.device).total_memory
        value_count = min(2**26, total_bytes // 256)
    # Every second token of a generative model has logits over the whole vocabulary.
    max_token_count = 2**15 if model.template.is_generative else 2**17
    return min(value_count // model.config.hidden_size, max_token_count)
