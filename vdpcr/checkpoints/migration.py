"""Reading a model of format 1, whose config keys and weights have other names."""

import re
from typing import Any

from torch import Tensor

_CONFIG_KEYS = {
    "vocabulary_size": "vocab_size",
    "positions": "max_position_embeddings",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "norm_eps": "layer_norm_eps",
    "max_tokens": "max_length",
    "slot_features": "feature_size",
    "image": "vision_config",
    "spans": "coreference_config",
    "ranks": "can_rank",
    "co_width": "co_attention_size",
    "co_heads": "num_co_attention_heads",
    "class_count": "num_classes",
    "before_layers": "co_attention_layers",
}
_BLOCK_LAYERS = {
    "query": "q_proj",
    "key_value": "kv_proj",
    "merge": "o_proj",
    "expand": "up_proj",
    "contract": "down_proj",
}
# Applied in order.
_WEIGHT_PATTERNS = {
    r"^encoder\.text_embedding\.tokens": "backbone.text_encoder.token_embeddings",
    r"^encoder\.text_embedding\.positions": "backbone.text_encoder.position_embeddings",
    r"^encoder\.text_embedding\.segments": "backbone.text_encoder.token_type_embeddings",
    r"^encoder\.text_embedding\.norm": "backbone.text_encoder.embedding_norm",
    r"^encoder\.text_embedding\.slots": "backbone.region_embeddings",
    r"^encoder\.image_embedding": "backbone.image_embeddings",
    r"embeddings\.(feature|location)s\.": r"embeddings.\1_proj.",
    r"^encoder\.layers": "backbone.text_encoder.layers",
    r"^encoder\.fusions": "backbone.co_attention_layers",
    r"(\d)\.image_layer\.": r"\1.image_self_attention.",
    r"(\d)\.(text|image)\.": r"\1.\2_block.",
    **{rf"\.{old}\.": f".{new}." for old, new in _BLOCK_LAYERS.items()},
    r"^answer_head\.(text|image)": r"backbone.nsp_head.\1_pooler",
    r"^answer_head\.classify": "backbone.nsp_head.classifier",
    r"^token_head": "backbone.mlm_head",
    r"^region_head": "backbone.region_head",
    r"^span_head\.token_weight": "span_head.token_attention",
    r"^span_head\.mention_first": "span_head.mention_start",
    r"^span_head\.mention_last": "span_head.mention_end",
    r"^(span_head\.(width|prior_width|(coarse_)?distance|same_speaker|genre))\.": r"\1_embedding.",
}


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    migrated = _rename_keys(config, _CONFIG_KEYS) | {"format_version": 2}
    if isinstance(vision := migrated.get("vision_config"), dict):
        migrated["vision_config"] = _rename_keys(vision, _CONFIG_KEYS)
        migrated["feature_size"] = vision.get("feature_size")
    if isinstance(coreference := migrated.get("coreference_config"), dict):
        migrated["coreference_config"] = _rename_keys(coreference, {"hidden": "hidden_size"})
    return migrated


def migrate_state_dict(state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
    def rename_weight(name: str) -> str:
        for pattern, replacement in _WEIGHT_PATTERNS.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename_weight(name): weight for name, weight in state_dict.items()}


def _rename_keys(mapping: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in mapping.items()}
