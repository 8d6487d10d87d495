"""Two-step fusion of models trained for MRR with one trained for NDCG (Schwartz, NAACL 2021)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vdpcr import ragged
from vdpcr.config import FusionConfig
from vdpcr.data.dialogs import Dialogs, RoundKey
from vdpcr.data.scores import Scores
from vdpcr.errors import InputError
from vdpcr.inference.ensemble import average_scores

FUSION_MEMBERS = ("base", "vd_bert", "mb_j", "mb_jc")


class RoleRanks(NamedTuple):
    """[rounds, options] ranks, from 1, under each of Schwartz's four models."""

    keys: list[RoundKey]
    f: np.ndarray
    """His FGA ensemble. Here VD-BERT, the MRR model with another architecture."""
    m: np.ndarray
    """His MRR ensemble. Here the ensemble of the base model, MB-J and MB-JC."""
    s: np.ndarray
    """His model for both metrics. Here MB-JC."""
    d: np.ndarray
    """His dense model. Here the ensemble of the dense finetunes."""


def rank_by_role(members: Mapping[str, Scores], dense: Scores, dialogs: Dialogs) -> RoleRanks:
    """For the rounds of `dense`. `members` has each of FUSION_MEMBERS."""

    def compute_ranks(scores: Scores) -> np.ndarray:
        ranks = {(r.image_id, r.round_id): r.ranks for r in scores.compute_ranks(dialogs)}
        if not ranks.keys() >= set(dense.keys):
            raise InputError("Each member of the fusion must score the dense model's rounds.")
        return ragged.stack_rows([np.array(ranks[key]) for key in dense.keys])

    ensemble = average_scores([members[name] for name in ("base", "mb_j", "mb_jc")])
    return RoleRanks(
        dense.keys, *map(compute_ranks, (members["vd_bert"], ensemble, members["mb_jc"], dense))
    )


def fuse_rankings(ranks: RoleRanks, depths: FusionConfig) -> Scores:
    """The few answers that are likely to be the ground truth go on top, and D orders the rest."""
    keys, *roles = ranks
    if ranks.d.ndim == 2:
        return Scores(keys, _fuse_ranks(ranks.f, ranks.m, ranks.s, ranks.d, depths))
    rows = [_fuse_ranks(f, m, s, d, depths) for f, m, s, d in zip(*roles, strict=True)]
    return Scores(keys, ragged.stack_rows(rows))


def _fuse_ranks(
    f: np.ndarray, m: np.ndarray, s: np.ndarray, d: np.ndarray, depths: FusionConfig
) -> np.ndarray:
    """From four [..., options] ranks to scores of the same shape."""
    best = np.minimum(f, m)
    is_pooled = (best <= depths.backed) | (s == 1)
    is_agreed = (f <= depths.agreed) & (m <= depths.confirmed)
    is_on_top = is_pooled & (is_agreed | (best <= depths.first) | (d <= depths.dense))
    # lexsort's last key comes first. D breaks ties.
    order = np.lexsort([d, np.where(is_on_top, f * m**2 * s, 3 * d + m), ~is_on_top])
    return -order.argsort().astype(float)
