"""Linear layers, dropout and gathering, as all networks here use them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vdpcr.runtime import apply_prepacked_linear, prepack_weight


class Linear(nn.Linear):
    """A large matmul, in the run's precision, followed by GELU if `gelu`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, gelu: bool = False
    ) -> None:
        super().__init__(in_features, out_features, bias)
        self.gelu = gelu

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = F.linear(inputs, self.weight, self.bias)
        return F.gelu(outputs) if self.gelu else outputs


class PrepackedLinear(nn.Module):
    """A Linear for inference.

    With AVX-512, oneDNN gets the weight once in its own layout and fuses the GELU. That is 20%
    faster than `F.linear` in bfloat16, and twice as fast in float32 on AMD processors. With AVX2
    it is 10% slower, and is not used.
    """

    def __init__(self, layer: nn.Linear, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.gelu, self.dtype = getattr(layer, "gelu", False), dtype
        self.bias = None if layer.bias is None else layer.bias.detach().to(device, dtype)
        self.weight = prepack_weight(layer.weight.detach().to(device, dtype))

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype)
        if self.weight.is_mkldnn:
            return apply_prepacked_linear(inputs, self.weight, self.bias, self.gelu)
        outputs = F.linear(inputs, self.weight, self.bias)
        return F.gelu(outputs) if self.gelu else outputs


class Float32Linear(nn.Linear):
    """A small matmul that stays in float32, since bfloat16 scores would tie."""

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return F.linear(inputs.float(), self.weight, self.bias)


def apply_dropout(inputs: Tensor, rate: float) -> Tensor:
    """The caller passes a `rate` of 0 outside training."""
    if not rate or inputs.device.type != "cpu":
        return F.dropout(inputs, rate) if rate else inputs
    # Torch's CPU dropout samples a number for each value, on one thread, and would take a third
    # of a training step. Here one 64-bit sample serves four values.
    samples = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    keep_mask = samples.view(torch.int16)[: inputs.numel()] >= round(rate * 65535) - 2**15
    keep_mask = keep_mask.view(torch.uint8).to(inputs.dtype).view(inputs.shape)
    return inputs * keep_mask * (1 / (1 - rate))


class Dropout(nn.Module):
    def __init__(self, rate: float = 0.1) -> None:
        super().__init__()
        self.training_rate = rate

    @property
    def rate(self) -> float:
        return self.training_rate if self.training else 0.0

    def forward(self, inputs: Tensor) -> Tensor:
        return apply_dropout(inputs, self.rate)


def gather_rows(inputs: Tensor, indices: Tensor | None) -> Tensor:
    """`inputs[indices]`, with a much faster backward pass; `inputs` itself for None."""
    if indices is None:
        return inputs
    return inputs.index_select(0, indices.flatten()).view(*indices.shape, *inputs.shape[1:])
