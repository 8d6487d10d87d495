"""Pronoun coreference resolution."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain

import torch
from tqdm import tqdm

from vdpcr.batching.collator import Batch
from vdpcr.batching.prefetch import prefetch
from vdpcr.batching.spans import SpanBatch, SpanCandidates, collate_spans
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data.coreferent_rounds import CoreferentRounds, get_coreferent_rounds
from vdpcr.data.dialogs import RoundKey, get_question_index
from vdpcr.data.mentions import PRONOUN_PATTERN, Clusters
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore
from vdpcr.models.model import Model
from vdpcr.models.optimization import compute_inference_token_budget
from vdpcr.models.span_head import CoreferenceOutput

_DIALOGS_PER_JOB = 128

type Request = tuple[int, int | None]
"""An image id, and the last utterance to read; None for the whole dialog."""


@dataclass
class _PreparedBatch:
    batch: Batch
    spans: SpanBatch
    candidates: list[SpanCandidates]
    request_indices: list[int]


def resolve_dialogs(
    model: Model,
    dialogs: TokenizedDialogs,
    store: FeatureStore | None = None,
    image_ids: Iterable[int] | None = None,
) -> dict[int, Clusters]:
    """The clusters of whole dialogs, by default all of them."""
    image_ids = dialogs.image_ids.tolist() if image_ids is None else list(image_ids)
    requests: list[Request] = [(image_id, None) for image_id in image_ids]
    return dict(zip(image_ids, _resolve_requests(model, dialogs, store, requests), strict=True))


def find_coreferent_rounds(
    model: Model,
    dialogs: TokenizedDialogs,
    store: FeatureStore | None = None,
    keys: Sequence[RoundKey] | None = None,
) -> CoreferentRounds:
    """For these questions, by default all with options, the rounds that their pronouns refer to.

    The resolver reads the dialog up to the question and nothing later.
    """
    keys = list(dialogs.round_indices) if keys is None else keys
    prefixes = {}
    for image_id, round_id in keys:
        text_indices = dialogs.get_utterance_indices(image_id)[: get_question_index(round_id) + 1]
        utterances = dialogs.get_texts(text_indices)
        if PRONOUN_PATTERN.search(utterances[-1]):
            prefixes[image_id, round_id] = utterances
    requests = [(image_id, get_question_index(round_id)) for image_id, round_id in prefixes]
    clusters = dict(zip(prefixes, _resolve_requests(model, dialogs, store, requests), strict=True))
    return {
        key: get_coreferent_rounds(clusters[key], prefixes[key], key[1]) if key in prefixes else []
        for key in keys
    }


def _resolve_requests(
    model: Model, dialogs: TokenizedDialogs, store: FeatureStore | None, requests: Sequence[Request]
) -> list[Clusters]:
    if not (config := model.config.coreference_config):
        raise InputError("This model has no span head. Resolve with m_s, m_l, mb_j or mb_jc.")
    return resolve_at_thresholds(model, dialogs, store, requests, [config.no_antecedent_score])[0]


@torch.inference_mode()
def resolve_at_thresholds(
    model: Model,
    dialogs: TokenizedDialogs,
    store: FeatureStore | None,
    requests: Sequence[Request],
    thresholds: Sequence[float],
) -> list[list[Clusters]]:
    """For each score of "no antecedent", each request's clusters. The model runs once."""
    collator, template = model.backbone.create_collator(store, dialogs), model.template
    # A dialog has ten times as many span pairs as tokens.
    max_batch_tokens = compute_inference_token_budget(model) // 3

    def prepare_job(job: Sequence[int]) -> list[_PreparedBatch]:
        inputs = {index: template.build_dialog_input(dialogs, *requests[index]) for index in job}
        indices = sorted(job, key=lambda index: inputs[index].token_count)
        prepared = []
        for chunk in collator.split_batches([inputs[i] for i in indices], max_batch_tokens):
            batch = collator.collate(chunk)
            candidates = [SpanCandidates(dialogs, item) for item in chunk]
            spans = collate_spans(candidates, batch, model.span_head.pruning)
            prepared.append(_PreparedBatch(batch, spans, candidates, indices[: len(chunk)]))
            indices = indices[len(chunk) :]
        return prepared

    jobs = list(batched(range(len(requests)), _DIALOGS_PER_JOB))
    results: list[list[Clusters]] = [[[] for _ in requests] for _ in thresholds]
    with tqdm(
        desc="resolve", total=len(requests), unit="dialog", disable=None, leave=False
    ) as progress:
        for prepared in chain.from_iterable(prefetch(prepare_job, jobs, model.device)):
            output = model(prepared.batch, prepared.spans).coreference
            for threshold_results, threshold in zip(results, thresholds, strict=True):
                span_clusters = decode_span_clusters(output, prepared.spans, threshold)
                all_clusters = map(_convert_to_mentions, prepared.candidates, span_clusters)
                for index, clusters in zip(prepared.request_indices, all_clusters, strict=True):
                    threshold_results[index] = clusters
            progress.update(len(prepared.request_indices))
    return results


def _convert_to_mentions(candidates: SpanCandidates, clusters: list[list[int]]) -> Clusters:
    mentions = (list(filter(None, map(candidates.get_mention, cluster))) for cluster in clusters)
    return [cluster for cluster in mentions if len(cluster) > 1]


def decode_span_clusters(
    output: CoreferenceOutput, spans: SpanBatch, threshold: float = 0
) -> Iterator[list[list[int]]]:
    """Link each span to its best antecedent, if that scores above `threshold`.

    Yields each dialog's clusters, as indices of its candidate spans.
    """
    best_scores, best_columns = output.antecedent_scores[:, 1:].max(dim=1, keepdim=True)
    best = output.antecedents.gather(1, best_columns).masked_fill(best_scores <= threshold, -1)
    top_spans, antecedents = torch.stack([output.top_spans, best.flatten()]).tolist()
    for dialog_index, span_offset in enumerate(spans.span_offsets[:-1].tolist()):
        roots: dict[int, int] = {}
        clusters: dict[int, list[int]] = {}
        for span in range(*spans.top_span_offsets[dialog_index : dialog_index + 2]):
            roots[span] = roots.get(antecedents[span], span)
            clusters.setdefault(roots[span], []).append(top_spans[span] - span_offset)
        yield [cluster for cluster in clusters.values() if len(cluster) > 1]
