"""Renaming the tensors of a BERT-style checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from vdpcr.errors import InputError

TEXT_ENCODER = "backbone.text_encoder."
BERT_BLOCK_NAMES = {
    "q_proj": "attention.self.query",
    "k_proj": "attention.self.key",
    "v_proj": "attention.self.value",
    "o_proj": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up_proj": "intermediate.dense",
    "down_proj": "output.dense",
    "output_norm": "output.LayerNorm",
}
BERT_MLM_HEAD_NAMES = (
    "cls.predictions.transform.dense",
    "cls.predictions.transform.LayerNorm",
    "cls.predictions.bias",
)


@dataclass
class StateDictConverter:
    path: Path | str
    source_state_dict: dict[str, Tensor]
    target_state_dict: dict[str, Tensor] = field(default_factory=dict)
    used_keys: set[str] = field(default_factory=set)

    def get_tensor(self, key: str) -> Tensor:
        if key not in self.source_state_dict:
            raise InputError(
                f"{self.path}: no tensor {key}. Check that the config describes this "
                "checkpoint; variants with other layers are not supported."
            )
        self.used_keys.add(key)
        return self.source_state_dict[key]

    def get_shape(self, target_layer: str) -> torch.Size:
        """Of the weight of a layer that has been copied."""
        return self.target_state_dict[f"{target_layer}.weight"].shape

    def copy_layers(self, target_prefix: str, source_prefix: str, names: dict[str, str]) -> None:
        """Copy the weight and the bias of each layer. `names` maps targets to sources."""
        for target, source in names.items():
            for suffix in ("weight", "bias"):
                tensor = self.get_tensor(f"{source_prefix}{source}.{suffix}")
                self.target_state_dict[f"{target_prefix}{target}.{suffix}"] = tensor

    def copy_block(
        self, target_prefix: str, source_prefix: str, names: dict[str, str] = BERT_BLOCK_NAMES
    ) -> None:
        self.copy_layers(target_prefix, source_prefix, names)
        for suffix in ("weight", "bias"):
            keys = (f"{target_prefix}{name}.{suffix}" for name in ("k_proj", "v_proj"))
            kv_proj = torch.cat([self.target_state_dict.pop(key) for key in keys])
            self.target_state_dict[f"{target_prefix}kv_proj.{suffix}"] = kv_proj

    def copy_embeddings(self, source_prefix: str, position_offset: int = 0) -> None:
        self.copy_layers(TEXT_ENCODER, source_prefix, {"embedding_norm": "LayerNorm"})
        tokens, positions, token_types = (
            self.get_tensor(f"{source_prefix}{name}_embeddings.weight")
            for name in ("word", "position", "token_type")
        )
        self.target_state_dict |= {
            f"{TEXT_ENCODER}token_embeddings.weight": tokens,
            f"{TEXT_ENCODER}position_embeddings.weight": positions[position_offset:],
            # RoBERTa has one token type, which then serves as both.
            f"{TEXT_ENCODER}token_type_embeddings.weight": token_types[:2]
            .expand(2, -1)
            .contiguous(),
        }

    def copy_mlm_head(self, transform: str, norm: str, bias: str) -> None:
        self.copy_layers("backbone.mlm_head.", "", {"transform": transform, "norm": norm})
        self.target_state_dict["backbone.mlm_head.bias"] = self.get_tensor(bias)
