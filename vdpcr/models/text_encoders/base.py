"""The layer loop of a text encoder, which skips all work on outputs that are not read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from vdpcr.batching.attention_layouts import AttentionLayout
from vdpcr.batching.collator import Batch
from vdpcr.models.attention import (
    compute_attention,
    compute_attention_weights,
    compute_window_bias,
    restrict_to_window,
)
from vdpcr.models.config import ModelConfig
from vdpcr.models.layers import gather_rows
from vdpcr.models.outputs import EncoderOutput, OutputSelection


class TextEncoder(nn.Module, ABC):
    """Each of `layers` has `dropout` and `update_states`, as a TransformerBlock does."""

    is_pre_norm: bool
    """Whether the states between layers are an unnormalized residual stream."""
    token_embeddings: nn.Embedding
    token_type_embeddings: nn.Embedding
    embedding_norm: nn.Module
    dropout: nn.Module
    layers: Any
    final_norm: nn.Module

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.sliding_windows = config.sliding_windows or [None] * config.num_hidden_layers

    @abstractmethod
    def embed_tokens(self, batch: Batch) -> Tensor:
        """[tokens, hidden_size]: token embeddings, plus absolute positions if it has them."""

    @abstractmethod
    def project_qkv(
        self, index: int, query_states: Tensor, key_states: Tensor, positions: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Layer `index`'s [queries, heads, head_size] and [keys, 2, heads, head_size].

        `positions` are those of the queries and of the keys.
        """

    def normalize_embeddings(self, embeddings: Tensor, batch: Batch) -> Tensor:
        """From `embed_tokens` to the first layer's input."""
        token_types = self.token_type_embeddings(batch.token_type_ids)
        return self.dropout(self.embedding_norm(embeddings + token_types))

    def count_layers(self, selection: OutputSelection) -> int:
        """The layers that `selection` needs: fewer than all if it has only heads."""
        reads_all = selection.pooled_states or selection.token_states or selection.attention_maps
        return len(self.layers) if reads_all or not selection.heads else selection.heads[-1][0] + 1

    def forward(
        self,
        hidden_states: Tensor,
        batch: Batch,
        selection: OutputSelection,
        before_layer: Callable[[int, Tensor], Tensor] | None = None,
    ) -> EncoderOutput:
        """Apply the layers to [tokens, hidden_size]. `before_layer` may change a layer's input."""

        @cache
        def get_layout(query_indices: Tensor | None, window: int | None) -> AttentionLayout:
            attention, positions = batch.attention, batch.position_ids
            layout = attention.layout if query_indices is None else attention.pooled_layout
            assert layout is not None
            if window is None:
                return layout
            query_positions = gather_rows(positions, query_indices)
            return restrict_to_window(layout, query_positions, positions, window)

        layer_count, query_indices = self.count_layers(selection), None
        reads_states = selection.pooled_states or selection.token_states
        head_outputs, projections = [], []
        for index, layer in zip(range(layer_count), self.layers, strict=False):
            if before_layer:
                hidden_states = before_layer(index, hidden_states)
            is_last = index == layer_count - 1
            heads = [head for layer_index, head in selection.heads if layer_index == index]
            if is_last and not (selection.token_states or selection.attention_maps or heads):
                query_indices = batch.attention.pooled_indices
            query_states = gather_rows(hidden_states, query_indices)
            positions = gather_rows(batch.position_ids, query_indices), batch.position_ids
            queries, keys_values = self.project_qkv(index, query_states, hidden_states, positions)
            layout = get_layout(query_indices, self.sliding_windows[index])
            outputs = compute_attention(queries, keys_values, layout, layer.dropout.rate)
            head_outputs += [outputs[:, head] for head in heads]
            if selection.attention_maps:
                projections.append((queries, keys_values[:, 0]))
            if reads_states or not is_last:
                hidden_states = layer.update_states(query_states, outputs)

        output = EncoderOutput()
        hidden_states = self.final_norm(hidden_states) if reads_states else hidden_states
        if selection.pooled_states:
            pooled_indices = batch.attention.pooled_indices if query_indices is None else None
            output.pooled_states = gather_rows(hidden_states, pooled_indices)
        if selection.token_states:
            output.token_states = hidden_states
        if selection.heads:
            output.head_outputs = torch.cat(head_outputs, dim=1)
        if selection.attention_maps:
            output.attention_maps = self._compute_attention_maps(projections, batch)
        return output

    def _compute_attention_maps(
        self, projections: list[tuple[Tensor, Tensor]], batch: Batch
    ) -> Iterator[Tensor]:
        """`projections` has each layer's queries and keys, both [tokens, heads, head_size]."""
        lengths = batch.lengths.tolist()
        all_queries, all_keys = (
            torch.stack([tensor.transpose(0, 1) for tensor in side]).float().split(lengths, dim=2)
            for side in zip(*projections, strict=True)
        )
        all_positions = batch.position_ids.split(lengths)
        for queries, keys, positions, text_length in zip(
            all_queries, all_keys, all_positions, batch.prefix_lengths, strict=True
        ):
            bias = None
            if any(self.sliding_windows):
                windows = (window or 2**31 for window in self.sliding_windows)
                biases = [compute_window_bias(positions, positions, window) for window in windows]
                bias = torch.stack(biases)[:, None]
            yield compute_attention_weights(queries, keys, bias)[..., -text_length:, -text_length:]
