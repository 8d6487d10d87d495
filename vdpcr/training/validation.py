"""The metrics by which a training stage selects its weights."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import Precision
from vdpcr.data.coreferent_rounds import CoreferentRounds
from vdpcr.data.mentions import Clusters
from vdpcr.data.scores import RankedRound
from vdpcr.data.vispro import read_documents
from vdpcr.features.store import FeatureStore
from vdpcr.inference.rank import score_rounds
from vdpcr.inference.resolve import resolve_at_thresholds
from vdpcr.metrics.pronouns import compute_pronoun_metrics
from vdpcr.metrics.ranking import compute_ranking_metrics
from vdpcr.models.model import Model
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.training.distributed import map_distributed
from vdpcr.training.loop import ModelSelection

logger = logging.getLogger(__name__)

THRESHOLDS = sorted((step / 2 for step in range(-8, 3)), key=abs)
"""Of those with equal F1, the first is chosen."""


def select_by_mrr(
    dialogs: TokenizedDialogs, store: FeatureStore | None, round_count: int
) -> ModelSelection:
    """On a fixed sample of `round_count` rounds."""
    indices = np.sort(np.random.default_rng(0).permutation(len(dialogs.rounds))[:round_count])
    return _select_by_ranking("mrr", dialogs, store, {}, indices)


def select_by_ndcg(
    dialogs: TokenizedDialogs, store: FeatureStore | None, coreferent_rounds: CoreferentRounds
) -> ModelSelection:
    return _select_by_ranking(
        "ndcg", dialogs, store, coreferent_rounds, dialogs.dense_round_indices
    )


def _select_by_ranking(
    metric: str,
    dialogs: TokenizedDialogs,
    store: FeatureStore | None,
    coreferent_rounds: CoreferentRounds,
    round_indices: np.ndarray,
) -> ModelSelection:
    def compute_metrics(model: Model) -> dict[str, Any]:
        def rank_rounds(local_indices: np.ndarray) -> list[RankedRound]:
            scores = score_rounds(model, dialogs, store, coreferent_rounds, local_indices)
            return scores.compute_ranks(dialogs)

        return compute_ranking_metrics(map_distributed(rank_rounds, round_indices), dialogs)

    return ModelSelection(metric, compute_metrics)


class ResolverValidation:
    """Pronoun metrics on VisPro val."""

    def __init__(self, dialogs: Path, documents: Path, store: FeatureStore | None) -> None:
        self.dialogs, self.documents = TokenizedDialogs.open(dialogs), read_documents(documents)
        self.store = store

    def select_by_f1(self) -> ModelSelection:
        return ModelSelection("f1", lambda model: self.compute_metrics(model, [0])[0])

    def compute_metrics(self, model: Model, thresholds: Sequence[float]) -> list[dict[str, Any]]:
        """The pronoun metrics at each threshold."""

        def resolve_shard(image_ids: np.ndarray) -> list[tuple[Clusters, ...]]:
            requests = [(image_id, None) for image_id in image_ids.tolist()]
            clusters = resolve_at_thresholds(model, self.dialogs, self.store, requests, thresholds)
            return list(zip(*clusters, strict=True))

        documents = self.documents
        by_dialog = map_distributed(resolve_shard, np.array([doc.image_id for doc in documents]))
        predictions = [
            [
                doc.to_word_clusters(clusters)
                for doc, clusters in zip(documents, column, strict=True)
            ]
            for column in zip(*by_dialog, strict=True)
        ]
        return [compute_pronoun_metrics(documents, prediction) for prediction in predictions]

    def tune_threshold(self, model: Model, precision: Precision) -> dict[str, Any]:
        """Set the model's `no_antecedent_score` to that with the best F1, and return its metrics.

        Eq. 3 spreads a span's probability over all of its gold antecedents, so each alone can
        score below "no antecedent" although their sum does not. At 0, recall is therefore low.
        """
        frozen = optimize_for_inference(model, precision, model.device)
        results = self.compute_metrics(frozen, THRESHOLDS)
        for threshold, metrics in sorted(zip(THRESHOLDS, results, strict=True)):
            values = (metrics[name] for name in ("precision", "recall", "f1"))
            logger.info("threshold %.1f: precision %.3f, recall %.3f, f1 %.3f", threshold, *values)
        best_index = int(np.argmax([metrics["f1"] for metrics in results]))
        assert model.config.coreference_config is not None
        tuned = msgspec.structs.replace(
            model.config.coreference_config, no_antecedent_score=THRESHOLDS[best_index]
        )
        model.config = msgspec.structs.replace(model.config, coreference_config=tuned)
        return results[best_index]
