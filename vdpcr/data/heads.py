"""Serialized results of the attention head analysis."""

import msgspec

type Head = tuple[int, int]
"""`(layer_index, head_index)` of a text self-attention head, both 0-based."""


class SelectedHeads(msgspec.Struct):
    heads: list[Head]
    margins: list[list[float]]


class MentionAttention(msgspec.Struct):
    """Attention between the mentions of one dialog, which are ordered by cluster."""

    image_id: int
    mentions: list[str]
    clusters: list[int]
    attention: list[list[list[list[float]]]]
    """`[layers, heads, mentions, mentions]`, computed by the paper's Eq. 13."""
