"""A transformers decoder on a packed trie of tokens, with an optional key-value cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vdpcr.batching.attention_layouts import AttentionLayout
from vdpcr.batching.prefetch import move_to_device
from vdpcr.batching.token_trie import TokenTrie
from vdpcr.data.heads import Head
from vdpcr.models.attention import compute_attention

_ATTENTION_NAME = "vdpcr_packed"


@dataclass
class PackedAttention:
    """One forward pass's attention, and what it records. Transformers passes it to each layer."""

    layout: AttentionLayout
    dropout_rate: float = 0
    heads: Sequence[Head] = ()
    records_projections: bool = False
    head_outputs: list[Tensor] = field(default_factory=list)
    projections: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """For each layer, its queries and keys: [tokens, heads, head_size]."""

    def __call__(self, layer_index: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        outputs = compute_attention(queries, keys_values, self.layout, self.dropout_rate)
        self.head_outputs += [
            outputs[:, head] for layer, head in self.heads if layer == layer_index
        ]
        if self.records_projections:
            group_size = queries.shape[1] // keys_values.shape[2]
            self.projections.append((queries, keys_values[:, 0].repeat_interleave(group_size, 1)))
        return outputs


def _run_packed_attention(
    module: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: None, **kwargs: Any
) -> tuple[Tensor, None]:
    """In transformers' layout: [1, heads, tokens, head_size] to [1, tokens, heads, head_size]."""
    keys_values = torch.stack([keys[0].transpose(0, 1), values[0].transpose(0, 1)], dim=1)
    attention = kwargs["packed_attention"]
    return attention(module.layer_idx, queries[0].transpose(0, 1), keys_values)[None], None


def create_decoder(text_config: dict[str, Any]) -> nn.Module:
    import transformers  # It takes seconds, and the other backbones do not need it.

    transformers.AttentionInterface.register(_ATTENTION_NAME, _run_packed_attention)
    config = transformers.AutoConfig.for_model(**text_config)
    return transformers.AutoModel.from_config(
        config, attn_implementation=_ATTENTION_NAME, dtype=torch.float32
    )


def run_decoder(
    decoder: nn.Module, embeddings: Tensor, position_ids: Tensor, attention: Any
) -> Tensor:
    """[tokens, hidden_size] to the same shape. `attention` is called as PackedAttention is."""
    output = decoder(
        inputs_embeds=embeddings[None],
        position_ids=position_ids[None],
        use_cache=False,
        packed_attention=attention,
    )
    return output.last_hidden_state[0]


@dataclass
class PrefixCache:
    """The keys, values and last hidden states of one batch's tokens.

    The next batch computes only the tokens whose prefix is not among them. That makes a step of
    beam search, or a follow-up question, cost only its new tokens.
    """

    trie: TokenTrie
    keys_values: list[Tensor]
    hidden_states: Tensor


def run_cached_decoder(
    decoder: nn.Module,
    embeddings: Tensor,
    position_ids: Tensor,
    trie: TokenTrie,
    cache: PrefixCache | None,
) -> PrefixCache:
    """Encode the tokens of `trie` that `cache` lacks, and return the cache of all of them."""
    device = embeddings.device
    sources = trie.match_tokens(cache.trie) if cache else np.full(len(trie), -1)
    new_indices = np.flatnonzero(sources < 0)
    # Into the cached tokens followed by the new ones.
    sources[new_indices] = (len(cache.trie) if cache else 0) + np.arange(len(new_indices))
    source_indices = torch.from_numpy(sources).to(device)
    if cache and not len(new_indices):
        cached_keys_values = [tensor[source_indices] for tensor in cache.keys_values]
        return PrefixCache(trie, cached_keys_values, cache.hidden_states[source_indices])

    attention = PackedAttention(move_to_device(trie.build_layout(new_indices), device))
    all_keys_values = []

    def attend_with_cache(layer_index: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        if cache:
            keys_values = torch.cat([cache.keys_values[layer_index], keys_values])[source_indices]
        all_keys_values.append(keys_values)
        return attention(layer_index, queries, keys_values)

    indices = torch.from_numpy(new_indices).to(device)
    hidden_states = run_decoder(
        decoder, embeddings[indices], position_ids[indices], attend_with_cache
    )
    if cache:
        hidden_states = torch.cat([cache.hidden_states, hidden_states])[source_indices]
    return PrefixCache(trie, all_keys_values, hidden_states)
