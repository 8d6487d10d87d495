"""Plain PyTorch that reproduces the released code's computation, on a vdpcr model's weights.

It runs in float32, pads every sequence, computes the attention softmax explicitly, embeds the
image for each candidate and applies the MLM and region heads at every position. Its span head
takes one dialog at a time and concatenates every pair.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vdpcr.models.span_head import CoreferenceOutput

_MASK_BIAS = -10000.0


class PaddedBatch(NamedTuple):
    input_ids: Tensor
    """[sequences, length], as are `token_type_ids` and `attention_mask`."""
    token_type_ids: Tensor
    attention_mask: Tensor
    """False at padding."""
    features: Tensor
    """[sequences, regions, feature_size]."""
    locations: Tensor
    """[sequences, regions, location_size]."""


class BaselineOutput(NamedTuple):
    scores: Tensor
    """[sequences]."""
    token_logits: Tensor
    """[sequences, length, vocab_size]."""
    region_logits: Tensor
    """[sequences, regions, num_classes]."""
    span_input: Tensor
    """[sequences, length, the span head's input size]."""


class BaselineNetwork:
    def __init__(self, model: Any) -> None:
        self.model = model

    def run_vilbert(self, batch: PaddedBatch) -> BaselineOutput:
        backbone = self.model.backbone
        encoder, image_embeddings = backbone.text_encoder, backbone.image_embeddings
        text = encoder.token_embeddings(batch.input_ids)
        text = text + encoder.token_type_embeddings(batch.token_type_ids)
        positions = encoder.position_embeddings.weight[: text.shape[1]]
        text = self._apply_dropout(encoder.embedding_norm(text + positions))
        image = image_embeddings.feature_proj(batch.features)
        image = image + image_embeddings.location_proj(batch.locations)
        image = self._apply_dropout(image_embeddings.norm(image))
        bias = (~batch.attention_mask)[:, None, None] * _MASK_BIAS
        head_outputs = []
        for index, layer in enumerate(encoder.layers):
            if str(index) in backbone.co_attention_layers:
                co_attention = backbone.co_attention_layers[str(index)]
                updated_text, _ = self._run_block(co_attention.text_block, text, image, 0)
                image, _ = self._run_block(co_attention.image_block, image, text, bias)
                image, _ = self._run_block(co_attention.image_self_attention, image, image, 0)
                text = updated_text
            text, layer_head_outputs = self._run_block(layer, text, text, bias)
            head_outputs.append(layer_head_outputs)
        nsp_head, heads = backbone.nsp_head, self.model.config.coreference_config.heads
        logits = nsp_head.classifier(
            nsp_head.text_pooler(text[:, 0]).relu() * nsp_head.image_pooler(image[:, 0]).relu()
        )
        selected_outputs = [head_outputs[layer][:, :, head] for layer, head in heads]
        return BaselineOutput(
            logits[:, 0] - logits[:, 1],
            backbone.compute_token_logits(text),
            backbone.region_head(image),
            torch.cat(selected_outputs, dim=-1) if selected_outputs else text,
        )

    def run_vd_bert(self, batch: PaddedBatch, position_ids: Tensor, text_mask: Tensor) -> Tensor:
        """The text's last hidden states: [sequences, length, hidden_size].

        Token `i` attends to token `j` where `text_mask`, [sequences, length, length], is True.
        """
        backbone, region_count = self.model.backbone, batch.features.shape[1]
        encoder, region_embeddings = backbone.text_encoder, backbone.region_embeddings
        text = encoder.token_embeddings(batch.input_ids)
        text = text + encoder.position_embeddings(position_ids + region_count * (position_ids > 0))
        image = region_embeddings.feature_proj(batch.features).relu()
        image += region_embeddings.location_proj(batch.locations).relu()
        token_types = encoder.token_type_embeddings(F.pad(batch.token_type_ids, (region_count, 0)))
        hidden_states = encoder.embedding_norm(torch.cat([image, text], dim=1) + token_types)
        # A region has the mask of [CLS], and every token attends to the regions.
        mask = torch.cat([text_mask[:, :1].expand(-1, region_count, -1), text_mask], dim=1)
        bias = F.pad(~mask[:, None] * _MASK_BIAS, (region_count, 0))
        for layer in encoder.layers:
            hidden_states, _ = self._run_block(layer, hidden_states, hidden_states, bias)
        return hidden_states[:, region_count:]

    def run_span_head(
        self, token_states: Tensor, starts: Tensor, ends: Tensor, speaker_ids: Tensor
    ) -> CoreferenceOutput:
        """For one dialog. `token_states` is [tokens, input_size], and `speaker_ids` is [tokens].

        `starts` and `ends`, which are inclusive, are [spans].
        """
        head, device, dropout = self.model.span_head, token_states.device, self._apply_dropout
        token_indices = torch.arange(len(token_states), device=device)
        is_inside = (starts[:, None] <= token_indices) & (token_indices <= ends[:, None])
        token_weights = (head.token_attention(token_states).T + is_inside.log()).softmax(dim=1)
        means = token_weights @ token_states
        widths = dropout(head.width_embedding(ends - starts), 0.3)
        components = [token_states[starts], token_states[ends], widths, means]
        layers = [head.mention_start, head.mention_end, head.mention_width, head.mention_mean]
        prior_inputs = [head.prior_width_embedding.weight]
        prior = self._run_scorer([head.prior_hidden], head.prior_score, prior_inputs)
        mention_scores = self._run_scorer(layers, head.mention_score, components)
        mention_scores = mention_scores + prior[ends - starts]
        top_count = int(head.pruning.spans_per_token * len(token_states))
        top_spans = mention_scores.topk(top_count).indices.sort().values
        span_states = torch.cat(components, dim=1)[top_spans]
        top_scores, speaker_ids = mention_scores[top_spans], speaker_ids[starts[top_spans]]

        span_indices = token_indices[:top_count]
        distances = span_indices[:, None] - span_indices
        boundaries = torch.tensor([1, 2, 3, 4, 5, 8, 16, 32, 64], device=device)
        buckets = torch.bucketize(distances, boundaries, right=True)
        coarse_scores = dropout(head.bilinear(span_states), 0.5) @ dropout(span_states, 0.5).T
        distance_scores = head.coarse_distance_score(head.coarse_distance_embedding.weight)
        coarse_scores = coarse_scores + distance_scores[buckets, 0]
        coarse_scores = coarse_scores + top_scores[:, None] + top_scores + (distances > 0).log()
        coarse_scores, antecedents = coarse_scores.topk(
            min(head.pruning.max_antecedents, top_count)
        )
        features = [
            head.same_speaker_embedding((speaker_ids[:, None] == speaker_ids[antecedents]).long()),
            head.genre_embedding(torch.zeros_like(antecedents)),
            head.distance_embedding(buckets.gather(1, antecedents)),
        ]
        layers = [head.pair_span, head.pair_antecedent, head.pair_product, head.pair_features]

        def score_antecedents(states: Tensor) -> Tensor:
            antecedent_states = states[antecedents]
            states = states[:, None].expand_as(antecedent_states)
            pair_features = dropout(torch.cat(features, dim=2), 0.3)
            inputs = [states, antecedent_states, states * antecedent_states, pair_features]
            return F.pad(coarse_scores + self._run_scorer(layers, head.pair_score, inputs), (1, 0))

        weights = score_antecedents(span_states).softmax(dim=1)
        choices = torch.cat([span_states[:, None], span_states[antecedents]], dim=1)
        expected = (weights[..., None] * choices).sum(dim=1)
        gate = head.gate(torch.cat([span_states, expected], dim=1)).sigmoid()
        antecedent_scores = score_antecedents(gate * expected + (1 - gate) * span_states)
        return CoreferenceOutput(mention_scores, top_spans, antecedents, antecedent_scores)

    def _apply_dropout(self, inputs: Tensor, rate: float = 0.1) -> Tensor:
        return F.dropout(inputs, rate, self.model.training)

    def _run_block(
        self, block: Any, hidden_states: Tensor, source_states: Tensor, bias: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """Returns [sequences, length, hidden_size] and [sequences, length, heads, head_size]."""
        projections = block.q_proj(hidden_states), *block.kv_proj(source_states).chunk(2, dim=-1)
        queries, keys, values = (
            tensor.unflatten(-1, block.head_shape).transpose(1, 2) for tensor in projections
        )
        weights = (queries @ keys.mT / math.sqrt(keys.shape[-1]) + bias).softmax(dim=-1)
        head_outputs = (self._apply_dropout(weights) @ values).transpose(1, 2)
        hidden_states = block.attention_norm(
            hidden_states + self._apply_dropout(block.o_proj(head_outputs.flatten(2)))
        )
        mlp_output = self._apply_dropout(block.down_proj(block.up_proj(hidden_states)))
        return block.output_norm(hidden_states + mlp_output), head_outputs

    def _run_scorer(
        self, input_layers: list[nn.Linear], output_layer: nn.Linear, inputs: list[Tensor]
    ) -> Tensor:
        """An MLP on the concatenation of `inputs`, each [..., size], to scores of shape [...]."""
        weight = torch.cat([layer.weight for layer in input_layers], dim=1)
        (bias,) = (layer.bias for layer in input_layers if layer.bias is not None)
        hidden = F.linear(torch.cat(inputs, dim=-1), weight, bias).relu()
        return output_layer(self._apply_dropout(hidden, 0.3))[..., 0]
