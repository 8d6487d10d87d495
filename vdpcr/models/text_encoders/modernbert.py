"""ModernBERT (Warner et al. 2024): pre-norm, rotary positions, GeGLU and sliding windows."""

import torch
from torch import Tensor, nn

from vdpcr.batching.collator import Batch
from vdpcr.models.config import ModelConfig
from vdpcr.models.layers import Dropout, Linear
from vdpcr.models.text_encoders.base import TextEncoder


class ModernBertBlock(nn.Module):
    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__()
        hidden_size, intermediate_size = config.hidden_size, config.intermediate_size
        # The first layer's input is already normalized.
        self.attention_norm = _create_norm(config) if index else nn.Identity()
        self.q_proj = Linear(hidden_size, hidden_size, bias=False)
        self.kv_proj = Linear(hidden_size, 2 * hidden_size, bias=False)
        self.o_proj = Linear(hidden_size, hidden_size, bias=False)
        self.mlp_norm = _create_norm(config)
        self.gate_proj = Linear(hidden_size, intermediate_size, bias=False, gelu=True)
        self.up_proj = Linear(hidden_size, intermediate_size, bias=False)
        self.down_proj = Linear(intermediate_size, hidden_size, bias=False)
        self.dropout = Dropout()

    def update_states(self, hidden_states: Tensor, head_outputs: Tensor) -> Tensor:
        """Add the attention's output, [queries, heads, head_size], and apply the MLP."""
        hidden_states = hidden_states + self.dropout(self.o_proj(head_outputs.flatten(1)))
        normalized = self.mlp_norm(hidden_states)
        mlp_output = self.down_proj(self.gate_proj(normalized) * self.up_proj(normalized))
        return hidden_states + self.dropout(mlp_output)


class ModernBert(TextEncoder):
    is_pre_norm = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.head_shape = config.num_attention_heads, config.head_size
        self.rope_thetas = config.rope_thetas
        self.token_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        # The pretrained model has no token types, so the converter sets these to zero.
        self.token_type_embeddings = nn.Embedding(2, config.hidden_size)
        self.embedding_norm = _create_norm(config)
        self.dropout = Dropout()
        self.layers = nn.ModuleList(
            ModernBertBlock(config, index) for index in range(config.num_hidden_layers)
        )
        self.final_norm = _create_norm(config)

    def embed_tokens(self, batch: Batch) -> Tensor:
        return self.token_embeddings(batch.input_ids)

    def project_qkv(
        self, index: int, query_states: Tensor, key_states: Tensor, positions: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        layer, theta = self.layers[index], self.rope_thetas[index]
        key_inputs = layer.attention_norm(key_states)
        is_self = query_states is key_states
        query_inputs = key_inputs if is_self else layer.attention_norm(query_states)
        queries = layer.q_proj(query_inputs).view(-1, *self.head_shape)
        keys, values = layer.kv_proj(key_inputs).view(-1, 2, *self.head_shape).unbind(1)
        keys = _apply_rotary_embedding(keys, positions[1], theta)
        return _apply_rotary_embedding(queries, positions[0], theta), torch.stack([keys, values], 1)


def _create_norm(config: ModelConfig) -> nn.Module:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps, bias=False)


def _apply_rotary_embedding(states: Tensor, position_ids: Tensor, theta: float) -> Tensor:
    """Rotate [tokens, heads, head_size], in which dimension `i` pairs with `i + head_size / 2`."""
    pair_count = states.shape[-1] // 2
    frequencies = 1 / theta ** (torch.arange(pair_count, device=states.device) / pair_count)
    angles = position_ids[:, None, None] * frequencies
    cos, sin, (first, second) = angles.cos(), angles.sin(), states.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(states.dtype)
