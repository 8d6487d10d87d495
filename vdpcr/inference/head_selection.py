"""Selecting the attention heads that follow coreference (the paper's Eq. 13-15)."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from vdpcr.batching.collator import Batch
from vdpcr.batching.prefetch import move_to_device
from vdpcr.batching.spans import SpanCandidates, TokenMention
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import HeadSelectionConfig
from vdpcr.data.heads import Head, MentionAttention
from vdpcr.data.mentions import Clusters
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore
from vdpcr.models.model import Model
from vdpcr.models.optimization import compute_inference_token_budget
from vdpcr.models.outputs import OutputSelection

_EXAMPLE_MENTION_COUNT = 7


@torch.inference_mode()
def compute_head_margins(
    model: Model,
    dialogs: TokenizedDialogs,
    labels: Mapping[int, Clusters],
    store: FeatureStore | None = None,
) -> np.ndarray:
    """[layers, heads]: the mean attention within clusters, minus that across clusters."""
    collator, config = model.backbone.create_collator(store, dialogs), model.config
    inputs, mentions_by_image = [], {}
    for image_id in dialogs.image_ids.tolist():
        item = model.template.build_dialog_input(dialogs, image_id)
        mentions = SpanCandidates(dialogs, item).locate_mentions(labels[image_id])
        if len({mention.cluster_id for mention in mentions}) > 1:
            inputs.append(item)
            mentions_by_image[image_id] = mentions
    if not inputs:
        raise InputError(f"{dialogs.source}: no dialog has two clusters, so no head can be chosen.")
    total = torch.zeros(config.num_hidden_layers, config.num_attention_heads, device=model.device)
    for chunk in collator.split_batches(inputs, compute_inference_token_budget(model) // 4):
        attention_maps = compute_attention_maps(model, collator.collate(chunk))
        for item, attention in zip(chunk, attention_maps, strict=True):
            mentions = mentions_by_image[item.context.image_id]
            weights = compute_margin_weights(mentions, item.token_count)
            total += torch.tensordot(attention, torch.from_numpy(weights).to(attention))
    return (total / len(inputs)).cpu().numpy()


@torch.inference_mode()
def compute_example_attention(
    model: Model,
    dialogs: TokenizedDialogs,
    labels: Mapping[int, Clusters],
    store: FeatureStore | None = None,
) -> MentionAttention:
    """The attention between the mentions of a dialog that has few, in two clusters or more."""

    def get_sort_key(image_id: int) -> tuple[bool, int]:
        clusters = labels[image_id]
        return len(clusters) < 2, abs(sum(map(len, clusters)) - _EXAMPLE_MENTION_COUNT)

    image_id = min(dialogs.image_ids.tolist(), key=get_sort_key)
    item = model.template.build_dialog_input(dialogs, image_id)
    mentions = SpanCandidates(dialogs, item).locate_mentions(labels[image_id])
    batch = model.backbone.create_collator(store, dialogs).collate([item])
    (attention,) = compute_attention_maps(model, batch)
    pooling, decode = (
        _build_pooling_matrix(mentions, item.token_count),
        model.tokenizer.backend.decode,
    )
    return MentionAttention(
        image_id,
        [decode(item.context.input_ids[m.start : m.end + 1].tolist()).strip() for m in mentions],
        [mention.cluster_id for mention in mentions],
        (pooling @ attention.cpu().numpy() @ pooling.T).round(6).tolist(),
    )


def compute_attention_maps(model: Model, batch: Batch) -> Iterator[Tensor]:
    """For each input, the self-attention of its text: [layers, heads, tokens, tokens]."""
    selection = OutputSelection(attention_maps=True)
    return model.backbone(move_to_device(batch, model.device), selection).attention_maps


def compute_margin_weights(mentions: list[TokenMention], token_count: int) -> np.ndarray:
    """[tokens, tokens]: the margin is the inner product of these and an attention map."""
    cluster_ids, pooling = np.array(mentions)[:, :1], _build_pooling_matrix(mentions, token_count)
    count = len(np.unique(cluster_ids))
    pair_weights = np.where(cluster_ids == cluster_ids.T, 1 / count, -2 / (count * (count - 1)))
    np.fill_diagonal(pair_weights, 0)
    return pooling.T @ pair_weights @ pooling


def _build_pooling_matrix(mentions: list[TokenMention], token_count: int) -> np.ndarray:
    """[mentions, tokens]: each row averages over a mention's tokens."""
    _, starts, ends = np.array(mentions).T[:, :, None]
    is_inside = (starts <= np.arange(token_count)) & (np.arange(token_count) <= ends)
    return is_inside / is_inside.sum(axis=1, keepdims=True)


def select_heads(margins: np.ndarray, config: HeadSelectionConfig) -> list[Head]:
    """The heads within both limits, by ascending layer and then by descending margin."""
    top_indices = np.argsort(-margins, axis=None, kind="stable")[: config.top_k]
    if config.threshold is not None:
        top_indices = top_indices[margins.flat[top_indices] > config.threshold]
    if not len(top_indices):
        raise InputError(
            f"No head's margin exceeds heads.threshold ({config.threshold}); the largest is "
            f"{margins.max():.3f}. Reduce it."
        )
    heads = (divmod(int(index), margins.shape[1]) for index in top_indices)
    return sorted(heads, key=lambda head: head[0])
