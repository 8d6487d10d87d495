"""VisDial's metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vdpcr.data.dialogs import UNKNOWN_GT_INDEX, Dialogs
from vdpcr.data.scores import RankedRound
from vdpcr.errors import InputError
from vdpcr.metrics.ratio_metric import RatioMetric
from vdpcr.metrics.summary import summarize_ratios


def compute_ndcg(ranks: np.ndarray, relevance: np.ndarray) -> float:
    """NDCG at the number of relevant options, with relevance as the gain. Both are [options]."""
    cutoff = np.count_nonzero(relevance)
    discounts = 1 / np.log2(np.arange(cutoff) + 2)
    gains = relevance[np.argsort(ranks)][:cutoff]
    return float(gains @ discounts / (np.sort(relevance)[::-1][:cutoff] @ discounts))


def compute_round_metrics(
    ranked: Sequence[RankedRound], dialogs: Dialogs
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each metric, the indices of the rounds that have it, and its value in each.

    NDCG exists only for rounds with a relevant option: elsewhere it is 0 / 0.
    """
    indices = np.array([dialogs.round_indices[r.image_id, r.round_id] for r in ranked], int)
    gt_indices = dialogs.gt_indices[indices]
    if not len(indices) or (gt_indices == UNKNOWN_GT_INDEX).any():
        raise InputError(
            f"{dialogs.source}: some rounds have no gt_index or no answer among their "
            "candidates, so they cannot be scored here. Submit VisDial's test ranks to EvalAI."
        )
    gt_ranks = np.array([r.ranks[i] for r, i in zip(ranked, gt_indices.tolist(), strict=True)])
    ndcgs = {
        indices[position]: compute_ndcg(np.array(ranked[position].ranks), relevance)
        for position in np.flatnonzero(np.isin(indices, dialogs.dense_round_indices)).tolist()
        if (relevance := dialogs.get_relevance(indices[position])).any()
    }
    dense = {"ndcg": (np.array(list(ndcgs)), np.array(list(ndcgs.values())))} if ndcgs else {}
    recalls = {f"r{k}": gt_ranks <= k for k in (1, 5, 10)}
    sparse = {"mrr": 1 / gt_ranks, **recalls, "mean_rank": gt_ranks}
    return dense | {name: (indices, values) for name, values in sparse.items()}


def compute_ranking_ratios(
    ranks_by_seed: Sequence[Sequence[RankedRound]],
    dialogs: Dialogs,
    round_mask: np.ndarray | None = None,
) -> dict[str, RatioMetric]:
    """Each metric over the rounds that `round_mask` selects.

    The rounds of a dialog are not independent, so the bootstrap resamples them together.
    """
    image_ids, dialog_indices = np.unique(dialogs.round_image_ids, return_inverse=True)
    mask = np.ones(len(dialog_indices), bool) if round_mask is None else round_mask
    totals: dict[str, list[list[np.ndarray]]] = {}
    for ranked in ranks_by_seed:
        for name, (indices, values) in compute_round_metrics(ranked, dialogs).items():
            terms = values * mask[indices], mask[indices]
            sums = [np.bincount(dialog_indices[indices], term, len(image_ids)) for term in terms]
            totals.setdefault(name, []).append(sums)
    return {name: RatioMetric(*np.swapaxes(sums, 0, 1)) for name, sums in totals.items()}


def compute_ranking_metrics(
    ranked: Sequence[RankedRound], dialogs: Dialogs, *, ndcg_only: bool = False, **counts: int
) -> dict[str, Any]:
    """`counts` are added to the summary's own."""
    metrics = compute_ranking_ratios([ranked], dialogs)
    dense_round_count = int(metrics["ndcg"].denominators.sum()) if "ndcg" in metrics else 0
    if ndcg_only:
        metrics = {"ndcg": metrics["ndcg"]}
    return summarize_ratios(metrics, rounds=len(ranked), dense_rounds=dense_round_count, **counts)
