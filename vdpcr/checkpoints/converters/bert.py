"""Converting transformers' BERT, and the models that share its architecture."""

from typing import Any, NamedTuple

import torch

from vdpcr.checkpoints.converters.state_dict import (
    BERT_BLOCK_NAMES,
    BERT_MLM_HEAD_NAMES,
    TEXT_ENCODER,
    StateDictConverter,
)


class WeightNames(NamedTuple):
    base_model: str = "bert"
    layers: str = "encoder.layer"
    block: dict[str, str] = BERT_BLOCK_NAMES
    mlm_head: tuple[str, str, str] = BERT_MLM_HEAD_NAMES
    positions_start_after_padding: bool = False


_ROBERTA_NAMES = WeightNames(
    "roberta",
    mlm_head=("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
    positions_start_after_padding=True,
)
_DISTILBERT_BLOCK_NAMES = {
    "q_proj": "attention.q_lin",
    "k_proj": "attention.k_lin",
    "v_proj": "attention.v_lin",
    "o_proj": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "up_proj": "ffn.lin1",
    "down_proj": "ffn.lin2",
    "output_norm": "output_layer_norm",
}
WEIGHT_NAMES = {
    "bert": WeightNames(),
    "roberta": _ROBERTA_NAMES,
    "xlm-roberta": _ROBERTA_NAMES,
    "distilbert": WeightNames(
        "distilbert",
        "transformer.layer",
        _DISTILBERT_BLOCK_NAMES,
        ("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
    ),
}


def is_supported(config: Any) -> bool:
    activation = getattr(config, "hidden_act", getattr(config, "activation", None))
    position_type = getattr(config, "position_embedding_type", "absolute")
    return activation == "gelu" and position_type == "absolute"


def convert_weights(converter: StateDictConverter, config: Any) -> dict[str, Any]:
    """Copy the weights, and return the ModelConfig fields whose names differ between families."""
    names = WEIGHT_NAMES[config.model_type]
    if config.model_type == "distilbert":
        key = "distilbert.embeddings.token_type_embeddings.weight"
        converter.source_state_dict[key] = torch.zeros(1, config.hidden_size)
    position_offset = config.pad_token_id + 1 if names.positions_start_after_padding else 0
    converter.copy_embeddings(f"{names.base_model}.embeddings.", position_offset)
    for index in range(config.num_hidden_layers):
        source_prefix = f"{names.base_model}.{names.layers}.{index}."
        converter.copy_block(f"{TEXT_ENCODER}layers.{index}.", source_prefix, names.block)
    converter.copy_mlm_head(*names.mlm_head)
    return {
        "max_position_embeddings": config.max_position_embeddings - position_offset,
        "intermediate_size": converter.get_shape(f"{TEXT_ENCODER}layers.0.up_proj")[0],
        "layer_norm_eps": getattr(config, "layer_norm_eps", 1e-12),
    }
