"""Converting transformers' ModernBERT."""

from typing import Any

import torch

from vdpcr.checkpoints.converters.state_dict import TEXT_ENCODER, StateDictConverter


def is_supported(config: Any) -> bool:
    has_bias = (
        config.attention_bias or config.mlp_bias or config.norm_bias or config.classifier_bias
    )
    rope_types = {parameters["rope_type"] for parameters in config.rope_parameters.values()}
    activations = {config.hidden_activation, config.classifier_activation}
    return not has_bias and rope_types == {"default"} and activations == {"gelu"}


def convert_weights(converter: StateDictConverter, config: Any) -> dict[str, Any]:
    """Copy the weights, and return the ModelConfig fields that BERT does not share."""
    hidden_size = config.hidden_size

    def get_weight(name: str) -> torch.Tensor:
        return converter.get_tensor(f"{name}.weight")

    weights = {
        "token_embeddings": get_weight("model.embeddings.tok_embeddings"),
        "token_type_embeddings": torch.zeros(2, hidden_size),
        "embedding_norm": get_weight("model.embeddings.norm"),
        "final_norm": get_weight("model.final_norm"),
    }
    for index in range(config.num_hidden_layers):
        source = f"model.layers.{index}"
        q_proj, kv_proj = get_weight(f"{source}.attn.Wqkv").tensor_split([hidden_size])
        gate_proj, up_proj = get_weight(f"{source}.mlp.Wi").chunk(2)
        layer = {
            "q_proj": q_proj,
            "kv_proj": kv_proj,
            "o_proj": get_weight(f"{source}.attn.Wo"),
            "mlp_norm": get_weight(f"{source}.mlp_norm"),
            "gate_proj": gate_proj,
            "up_proj": up_proj,
            "down_proj": get_weight(f"{source}.mlp.Wo"),
        } | ({"attention_norm": get_weight(f"{source}.attn_norm")} if index else {})
        weights |= {f"layers.{index}.{name}": weight for name, weight in layer.items()}
    converter.target_state_dict |= {
        **{f"{TEXT_ENCODER}{name}.weight": weight for name, weight in weights.items()},
        "backbone.mlm_head.transform.weight": get_weight("head.dense"),
        "backbone.mlm_head.transform.bias": torch.zeros(hidden_size),
        "backbone.mlm_head.norm.weight": get_weight("head.norm"),
    }
    if config.decoder_bias:
        converter.target_state_dict["backbone.mlm_head.bias"] = converter.get_tensor("decoder.bias")
    return {
        "text_encoder": "modernbert",
        "max_position_embeddings": config.max_position_embeddings,
        "intermediate_size": config.intermediate_size,
        "layer_norm_eps": config.norm_eps,
        "rope_thetas": [config.rope_parameters[kind]["rope_theta"] for kind in config.layer_types],
        "sliding_windows": [
            config.sliding_window if kind == "sliding_attention" else None
            for kind in config.layer_types
        ],
    }
