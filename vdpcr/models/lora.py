"""Low-rank adaptation (LoRA), through peft. A saved or frozen model has the adapters merged."""

from torch import Tensor, nn

_ADAPTER_NAME = "default"


def add_lora_adapters(backbone: nn.Module, rank: int) -> None:
    """Freeze the pretrained weights, and add an adapter to each of transformers' linear layers."""
    import peft  # It takes seconds.

    # Subclasses are this package's heads, which are trained in full.
    linear_layers = {n: m for n, m in backbone.named_modules() if isinstance(m, nn.Linear)}
    targets = [name for name, layer in linear_layers.items() if type(layer) is nn.Linear]
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets)
    peft.inject_adapter_in_model(config, backbone, _ADAPTER_NAME)
    for name in linear_layers.keys() - targets:
        linear_layers[name].requires_grad_(True)


def merge_state_dict(model: nn.Module) -> dict[str, Tensor]:
    """The state dict of the equivalent model without adapters."""
    state_dict = {
        name.replace(".base_layer.", "."): weight
        for name, weight in model.state_dict().items()
        if ".lora_" not in name
    }
    for name, module in model.named_modules():
        if get_delta_weight := getattr(module, "get_delta_weight", None):
            key = f"{name}.weight"
            state_dict[key] = state_dict[key] + get_delta_weight(_ADAPTER_NAME).detach()
    return state_dict
