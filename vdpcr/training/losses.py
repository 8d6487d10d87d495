"""The losses. Each returns a sum, which its objective turns into a mean over the whole step."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vdpcr.models.layers import gather_rows
from vdpcr.models.span_head import NEGATIVE_INFINITY, CoreferenceOutput


def compute_nsp_loss(scores: Tensor) -> Tensor:
    """Binary cross-entropy on [rounds, options], in which column 0 is the ground truth."""
    return -F.logsigmoid(scores[:, 0]).sum() - F.logsigmoid(-scores[:, 1:]).sum()


def compute_softmax_loss(scores: Tensor) -> Tensor:
    """Cross-entropy on [rounds, options], in which column 0 is the ground truth."""
    return -scores.log_softmax(dim=1)[:, 0].sum()


def compute_listnet_loss(scores: Tensor, relevance: Tensor) -> Tensor:
    """Eq. 16-17: cross-entropy between the softmaxes of two [..., options] tensors."""
    return -(relevance.softmax(dim=-1) * scores.log_softmax(dim=-1)).sum()


def compute_listmle_loss(scores: Tensor, relevance: Tensor) -> Tensor:
    """The negative Plackett-Luce log-likelihood of the stable order of [options] by relevance."""
    ascending = gather_rows(scores, relevance.argsort(descending=True, stable=True).flip(0))
    return (ascending.logcumsumexp(dim=0) - ascending).sum()


def compute_approx_ndcg_loss(scores: Tensor, relevance: Tensor) -> Tensor:
    """The negative NDCG of the soft ranks of [options]."""
    gains = 2**relevance - 1
    # The sum includes the option itself, as sigmoid(0) = 0.5.
    soft_ranks = 0.5 + (scores - scores[:, None]).sigmoid().sum(dim=1)
    ideal_ranks = torch.arange(1, len(gains) + 1, device=gains.device)
    ideal_dcg = (gains.sort(descending=True).values / (1 + ideal_ranks).log2()).sum()
    return -(gains / (1 + soft_ranks).log2()).sum() / ideal_dcg.clamp(min=1e-9)


LIST_LOSSES = {
    "listnet": compute_listnet_loss,
    "listmle": compute_listmle_loss,
    "approx_ndcg": compute_approx_ndcg_loss,
}


def compute_coreference_loss(
    output: CoreferenceOutput, cluster_ids: Tensor, mention_weight: float
) -> Tensor:
    """`cluster_ids` is [spans], with 0 for a span in no cluster."""
    loss = compute_antecedent_loss(output, cluster_ids)
    if not mention_weight:
        return loss
    return loss + mention_weight * compute_mention_loss(output, cluster_ids)


def compute_antecedent_loss(output: CoreferenceOutput, cluster_ids: Tensor) -> Tensor:
    """Eq. 3. The target is "no antecedent" for a span whose gold antecedents were all pruned."""
    top_ids, scores = cluster_ids[output.top_spans][:, None], output.antecedent_scores
    is_gold = (top_ids.flatten()[output.antecedents] == top_ids) & (top_ids > 0)
    is_gold &= scores[:, 1:].isfinite()
    is_gold = torch.cat([~is_gold.any(dim=1, keepdim=True), is_gold], dim=1)
    gold_scores = scores.masked_fill(~is_gold, NEGATIVE_INFINITY)
    return (scores.logsumexp(dim=1) - gold_scores.logsumexp(dim=1)).sum()


def compute_mention_loss(output: CoreferenceOutput, cluster_ids: Tensor) -> Tensor:
    """Whether each span is in a cluster. With few labels, Eq. 3 alone is slow to find mentions."""
    is_mention = (cluster_ids > 0).float()
    return F.binary_cross_entropy_with_logits(output.mention_scores, is_mention, reduction="sum")
