"""The content of a model directory's config.json. Sizes have Hugging Face's names."""

from typing import Any

import msgspec

from vdpcr.batching.spans import SpanPruning
from vdpcr.config import Scoring
from vdpcr.data.heads import Head
from vdpcr.features.extractors import PUBLISHED

FORMAT_VERSION = 2


class VisionConfig(msgspec.Struct, frozen=True):
    """ViLBERT's image stream."""

    hidden_size: int
    num_attention_heads: int
    intermediate_size: int
    co_attention_size: int
    num_co_attention_heads: int
    num_classes: int
    """0 when the features have no class probabilities; there is then no region head."""
    co_attention_layers: list[int]
    """The text layers that a co-attention layer precedes."""


class VlmConfig(msgspec.Struct, frozen=True):
    """A vision-language model's decoder and prompt."""

    text_config: dict[str, Any]
    """That of transformers."""
    tie_word_embeddings: bool
    prompt_ids: list[int]
    """The user's turn, with an `image_token_id` for each of the image's tokens."""
    image_token_id: int
    question_prefix_ids: list[int]
    question_suffix_ids: list[int]


class CoreferenceConfig(msgspec.Struct, frozen=True):
    """The span head."""

    hidden_size: int
    feature_size: int
    heads: list[Head] = []
    """The heads whose outputs it reads, by ascending layer; with none, it reads the last layer."""
    pruning: SpanPruning = SpanPruning()
    no_antecedent_score: float = 0
    """At inference, a span is linked only to an antecedent with a higher score."""


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    backbone: str = "vilbert"
    text_encoder: str = "bert"
    vocab_size: int
    max_position_embeddings: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    layer_norm_eps: float = 1e-12
    rope_thetas: list[float] = []
    """For each layer, if positions are rotary."""
    sliding_windows: list[int | None] = []
    """For each layer, if any is local: the largest distance between a query and its keys."""
    max_length: int = 256
    feature_size: int | None = None
    """Of a region. None for a model that reads only text."""
    extractor: str = PUBLISHED
    """What produced the features that the model was trained on."""
    vision_config: VisionConfig | None = None
    vlm_config: VlmConfig | None = None
    coreference_config: CoreferenceConfig | None = None
    can_rank: bool = True
    """False if the scores are untrained, or the backbone has since been trained without them."""
    scoring: Scoring = "per_candidate"
    history: str = "all"
    """The name of its history rule."""

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads
