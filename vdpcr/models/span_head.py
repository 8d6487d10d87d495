"""End-to-end coreference with coarse-to-fine pruning (Lee et al. 2018), for a batch of dialogs.

The first layer of each scorer acts on a concatenation. It is stored here as one matrix per
component, so that tokens are projected before spans gather them, and spans before they are paired.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vdpcr.batching.spans import MAX_SPAN_WIDTH, SpanBatch
from vdpcr.models.config import CoreferenceConfig
from vdpcr.models.layers import Dropout, Float32Linear, Linear, gather_rows

_DISTANCE_BUCKET_COUNT = 10
_MENTION_PRIOR_LOGIT = -4.0
NEGATIVE_INFINITY = float("-inf")


@dataclass
class CoreferenceOutput:
    mention_scores: Tensor
    """[spans]."""
    top_spans: Tensor
    """[top spans]: the indices of the spans that survive pruning, in text order."""
    antecedents: Tensor
    """[top spans, antecedents]: indices into `top_spans`."""
    antecedent_scores: Tensor
    """[top spans, 1 + antecedents]. Column 0 is "no antecedent"; padding is -inf."""


class FeatureEmbedding(nn.Embedding):
    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)


class SpanHead(nn.Module):
    def __init__(self, input_size: int, config: CoreferenceConfig) -> None:
        super().__init__()
        self.pruning = config.pruning
        hidden_size, feature_size = config.hidden_size, config.feature_size
        span_size = 3 * input_size + feature_size
        self.dropout, self.bilinear_dropout = Dropout(), Dropout()
        self.set_dropout(0.3)

        self.token_attention = Float32Linear(input_size, 1)
        self.width_embedding = FeatureEmbedding(MAX_SPAN_WIDTH, feature_size)
        self.mention_start = Linear(input_size, hidden_size, bias=False)
        self.mention_end = Linear(input_size, hidden_size, bias=False)
        self.mention_width = Linear(feature_size, hidden_size)
        self.mention_mean = Linear(input_size, hidden_size, bias=False)
        self.mention_score = Float32Linear(hidden_size, 1)
        self.prior_width_embedding = FeatureEmbedding(MAX_SPAN_WIDTH, feature_size)
        self.prior_hidden = Float32Linear(feature_size, hidden_size)
        self.prior_score = Float32Linear(hidden_size, 1)

        self.bilinear = Linear(span_size, span_size)
        self.coarse_distance_embedding = FeatureEmbedding(_DISTANCE_BUCKET_COUNT, feature_size)
        self.coarse_distance_score = Float32Linear(feature_size, 1)

        self.same_speaker_embedding = FeatureEmbedding(2, feature_size)
        self.genre_embedding = FeatureEmbedding(1, feature_size)
        self.distance_embedding = FeatureEmbedding(_DISTANCE_BUCKET_COUNT, feature_size)
        self.pair_span = Linear(span_size, hidden_size, bias=False)
        self.pair_antecedent = Linear(span_size, hidden_size, bias=False)
        self.pair_product = Linear(span_size, hidden_size, bias=False)
        self.pair_features = Linear(3 * feature_size, hidden_size)
        self.pair_score = Float32Linear(hidden_size, 1)
        self.gate = Linear(2 * span_size, span_size)

    def set_dropout(self, rate: float) -> None:
        """The bilinear term's rate is 0.5 where the others' is 0.3, and keeps that ratio."""
        self.dropout.training_rate, self.bilinear_dropout.training_rate = rate, rate / 0.6

    def initialize_for_mention_loss(self) -> None:
        """Start from the prior that few spans are mentions, and with no random coarse scores.

        Otherwise the first steps' gradients are huge, and AdamW's second moment, which averages
        over a thousand steps, shrinks every update of a short run.
        """
        nn.init.constant_(self.mention_score.bias, _MENTION_PRIOR_LOGIT)
        nn.init.zeros_(self.bilinear.weight)
        nn.init.zeros_(self.bilinear.bias)

    def forward(self, token_states: Tensor, spans: SpanBatch) -> CoreferenceOutput:
        """`token_states` is [tokens of the backbone's batch, input_size]."""
        token_states = gather_rows(token_states, spans.token_indices)
        mention_scores, top_spans, span_states = self._score_mentions(token_states, spans)
        top_scores = gather_rows(mention_scores, top_spans)
        coarse_scores, distances = self._score_coarse(span_states, top_scores, spans)
        span_indices = torch.arange(len(top_spans), device=top_spans.device)[:, None]
        antecedents = span_indices - distances

        cells = spans.pair_cells
        pair_spans, pair_antecedents = cells // spans.antecedent_count, antecedents.flatten()[cells]
        speaker_ids = spans.speaker_ids[top_spans]
        is_same_speaker = speaker_ids[pair_spans] == speaker_ids[pair_antecedents]
        features = [
            self.same_speaker_embedding(is_same_speaker.long()),
            self.genre_embedding(torch.zeros_like(pair_spans)),
            self.distance_embedding(bucketize_distances(pair_spans - pair_antecedents)),
        ]
        pair_features = self.pair_features(self.dropout(torch.cat(features, dim=1)))

        def score_antecedents(states: Tensor) -> Tensor:
            states = states.to(pair_features.dtype)
            products = gather_rows(states, pair_spans) * gather_rows(states, pair_antecedents)
            hidden = self.pair_product(products)
            hidden += gather_rows(self.pair_span(states), pair_spans)
            hidden += gather_rows(self.pair_antecedent(states), pair_antecedents)
            hidden += pair_features
            fine_scores = self.pair_score(self.dropout(hidden.relu_())).flatten()
            scores = coarse_scores.flatten().index_add(0, cells, fine_scores)
            return F.pad(scores.view_as(coarse_scores), (1, 0))

        # Second-order inference: refine each span with its expected antecedent, and score again.
        weights = score_antecedents(span_states).softmax(dim=1)
        expected = _sum_rows(span_states, torch.cat([span_indices, antecedents], dim=1), weights)
        gate = self.gate(torch.cat([span_states, expected], dim=1)).float().sigmoid()
        antecedent_scores = score_antecedents(span_states.lerp(expected, gate))
        return CoreferenceOutput(mention_scores, top_spans, antecedents, antecedent_scores)

    def _score_mentions(
        self, token_states: Tensor, spans: SpanBatch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns [spans] scores, [top spans] indices and [top spans, span_size] states."""
        starts, ends = spans.span_starts, spans.span_ends
        window = starts[:, None] + torch.arange(MAX_SPAN_WIDTH, device=token_states.device)
        is_outside = window > ends[:, None]
        window = window.minimum(ends[:, None])
        weights = gather_rows(self.token_attention(token_states).flatten(), window)
        weights = weights.masked_fill(is_outside, NEGATIVE_INFINITY).softmax(dim=1)
        widths = self.dropout(self.width_embedding(ends - starts)).float()

        hidden = _sum_rows(self.mention_mean(token_states), window, weights)
        hidden = hidden + gather_rows(self.mention_start(token_states), starts)
        hidden += gather_rows(self.mention_end(token_states), ends)
        hidden += self.mention_width(widths)
        prior_hidden = self.prior_hidden(self.prior_width_embedding.weight).relu()
        prior = self.prior_score(self.dropout(prior_hidden))
        scores = self.mention_score(self.dropout(hidden.relu_())) + gather_rows(
            prior, ends - starts
        )
        scores = scores.flatten()

        padded = scores.detach()[spans.padded_spans].masked_fill(
            ~spans.span_mask, NEGATIVE_INFINITY
        )
        columns = padded.topk(spans.padded_top_spans.shape[1]).indices
        columns = columns.masked_fill(~spans.top_span_mask, padded.shape[1] - 1).sort().values
        top_spans = spans.padded_spans.gather(1, columns).flatten()[spans.top_span_cells]
        means = _sum_rows(token_states, window[top_spans], gather_rows(weights, top_spans))
        components = [
            gather_rows(token_states, starts[top_spans]),
            gather_rows(token_states, ends[top_spans]),
            gather_rows(widths, top_spans),
            means,
        ]
        return scores, top_spans, torch.cat([tensor.float() for tensor in components], dim=1)

    def _score_coarse(
        self, span_states: Tensor, mention_scores: Tensor, spans: SpanBatch
    ) -> tuple[Tensor, Tensor]:
        """The scores and distances of the best antecedents, both [top spans, antecedents]."""
        padded_spans = spans.padded_top_spans
        queries = gather_rows(
            self.bilinear_dropout(self.bilinear(span_states)).float(), padded_spans
        )
        with torch.autocast(span_states.device.type, enabled=False):
            scores = queries @ gather_rows(self.bilinear_dropout(span_states), padded_spans).mT
        padded_scores = gather_rows(mention_scores, padded_spans)
        scores = scores + padded_scores[:, :, None] + padded_scores[:, None, :]
        scores = gather_rows(scores.flatten(0, 1), spans.top_span_cells)
        positions = torch.arange(padded_spans.shape[1], device=padded_spans.device)
        distances = (spans.top_span_positions[:, None] - positions).clamp(min=0)
        distance_embeddings = self.dropout(self.coarse_distance_embedding.weight)
        distance_scores = self.coarse_distance_score(distance_embeddings).flatten()
        scores = scores + gather_rows(distance_scores, bucketize_distances(distances))
        scores = scores.masked_fill(distances == 0, NEGATIVE_INFINITY)
        scores, columns = scores.topk(spans.antecedent_count)
        return scores, distances.gather(1, columns)


def bucketize_distances(distances: Tensor) -> Tensor:
    """The buckets are 0, 1, 2, 3, 4, 5-7, 8-15, 16-31, 32-63 and 64 or more."""
    # Adding 0.5 keeps a power of two clear of the logarithm's rounding error.
    logarithmic = ((distances + 0.5).log2().long() + 3).clamp(max=_DISTANCE_BUCKET_COUNT - 1)
    return torch.where(distances <= 4, distances, logarithmic)


def _sum_rows(states: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """`(states[indices] * weights[..., None]).sum(1)`, without the large intermediate tensor."""
    return F.embedding_bag(indices, states.float(), per_sample_weights=weights, mode="sum")
