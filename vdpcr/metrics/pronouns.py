"""VisPro's precision, recall and F1 over (pronoun, noun phrase) pairs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vdpcr.data.mentions import PRONOUNS
from vdpcr.data.vispro import Document, WordClusters, WordSpan
from vdpcr.metrics.ratio_metric import RatioMetric
from vdpcr.metrics.summary import summarize_ratios

_HAS_ANTECEDENT = 0


def compute_pronoun_metrics(
    documents: Sequence[Document], predictions: Sequence[WordClusters]
) -> dict[str, Any]:
    metrics = compute_pronoun_ratios(documents, [predictions])
    return summarize_ratios(
        metrics,
        gold_pairs=int(metrics["recall"].denominators.sum()),
        predicted_pairs=int(metrics["precision"].denominators.sum()),
        correct_pairs=int(metrics["precision"].numerators.sum()),
    )


def compute_pronoun_ratios(
    documents: Sequence[Document], predictions_by_seed: Iterable[Sequence[WordClusters]]
) -> dict[str, RatioMetric]:
    """Each seed has the clusters of every document."""
    counts = [count_pairs(documents, predictions).T for predictions in predictions_by_seed]
    gold, predicted, correct = np.stack(counts, axis=1)
    return {
        "precision": RatioMetric(correct, predicted),
        "recall": RatioMetric(correct, gold),
        "f1": RatioMetric(2 * correct, gold + predicted),
    }


def count_pairs(documents: Sequence[Document], predictions: Sequence[WordClusters]) -> np.ndarray:
    """[dialogs, 3]: the gold, predicted and correct pairs."""
    pairs = zip(documents, predictions, strict=True)
    return np.array([_count_document_pairs(document, clusters) for document, clusters in pairs])


def _count_document_pairs(document: Document, clusters: WordClusters) -> tuple[int, int, int]:
    gold_count = predicted_count = correct_count = 0
    for pronoun in document.pronouns:
        gold_count += len(pronoun.correct_NPs)
        if pronoun.reference_type != _HAS_ANTECEDENT:
            continue
        pronoun_start = pronoun.current_pronoun[0]
        cluster = next((c for c in clusters if any(start == pronoun_start for start, _ in c)), [])
        candidates, antecedents = list(pronoun.candidate_NPs), list(pronoun.correct_NPs)
        for start, end in cluster:
            if start == end and document.words[start].lower() in PRONOUNS:
                continue
            if _remove_match((start, end), candidates):
                predicted_count += 1
                correct_count += _remove_match((start, end), antecedents)
    return gold_count, predicted_count, correct_count


def _remove_match(mention: WordSpan, phrases: list[WordSpan]) -> bool:
    """Remove the first of `phrases` that contains `mention` or lies in it, if there is one."""
    mention_start, mention_end = mention
    for start, end in phrases:
        if (start <= mention_start and mention_end <= end) or (
            mention_start <= start and end <= mention_end
        ):
            phrases.remove((start, end))
            return True
    return False
