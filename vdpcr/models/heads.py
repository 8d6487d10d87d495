"""The next-sentence and masked-language-model heads."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vdpcr.batching.masking import MaskedTargets
from vdpcr.batching.prefix_tree import TokenTargets
from vdpcr.models.config import ModelConfig
from vdpcr.models.layers import Float32Linear, Linear, gather_rows

# At inference, these bound the memory that logits take.
_MAX_CPU_LOGITS, _MAX_GPU_LOGITS = 2**25, 2**28


class NspHead(nn.Module):
    """Next-sentence prediction. Class 0 means that the candidate is the ground truth."""

    def __init__(
        self,
        activation: Callable[[Tensor], Tensor],
        text_size: int,
        image_size: int | None = None,
        pooled_size: int | None = None,
    ) -> None:
        super().__init__()
        self.activation, pooled_size = activation, pooled_size or text_size
        self.text_pooler = Float32Linear(text_size, pooled_size)
        if image_size:
            self.image_pooler = Float32Linear(image_size, pooled_size)
        self.classifier = Float32Linear(pooled_size, 2)

    def forward(
        self,
        text_states: Tensor,
        image_states: Tensor | None = None,
        image_indices: Tensor | None = None,
    ) -> Tensor:
        """[candidates]: the log-odds of class 0.

        `text_states` is [candidates, text_size], and `image_indices` gives each candidate's row of
        `image_states`, [inputs, image_size].
        """
        pooled = self.activation(self.text_pooler(text_states))
        if image_states is not None:
            pooled_images = self.activation(self.image_pooler(image_states))
            pooled = pooled * gather_rows(pooled_images, image_indices)
        logits = self.classifier(pooled)
        return logits[:, 0] - logits[:, 1]


class MlmHead(nn.Module):
    """BERT's masked-language-model head. Its output matrix is the token `embedding`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.transform = Linear(config.hidden_size, config.hidden_size, gelu=True)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.bias)

    def forward(self, hidden_states: Tensor, embedding: Tensor) -> Tensor:
        """[tokens, hidden_size] to logits of shape [tokens, vocab_size]."""
        return F.linear(self.norm(self.transform(hidden_states)), embedding, self.bias)

    def compute_loss(
        self, token_states: Tensor, embedding: Tensor, masked: MaskedTargets
    ) -> Tensor:
        logits = self(gather_rows(token_states, masked.indices), embedding)
        return F.cross_entropy(logits, masked.targets, reduction="sum")

    def compute_scores(
        self, pooled_states: Tensor, embedding: Tensor, targets: TokenTargets
    ) -> Tensor:
        """[candidates]: log-likelihoods."""
        hidden_states = self.norm(self.transform(pooled_states))
        return compute_log_likelihoods(hidden_states, embedding, self.bias, targets)


def compute_log_likelihoods(
    hidden_states: Tensor, weight: Tensor, bias: Tensor | None, targets: TokenTargets
) -> Tensor:
    """[candidates]: the sum of each candidate's token log-probabilities.

    `hidden_states` is [pooled tokens, hidden_size], and `weight` is [vocab_size, hidden_size].
    """

    def compute_normalizers(states: Tensor) -> Tensor:
        logits = F.linear(states, weight, bias)
        # This is logsumexp, in one kernel that does not slow down where terms underflow.
        return logits[:, 0] - logits.log_softmax(dim=1, dtype=torch.float32)[:, 0]

    max_logit_count = _MAX_GPU_LOGITS if hidden_states.is_cuda else _MAX_CPU_LOGITS
    chunks = hidden_states.split(max_logit_count // len(weight))
    normalizers = torch.cat([compute_normalizers(chunk) for chunk in chunks])
    # The targets' logits are recomputed in float32: in bfloat16, short answers would tie.
    predictors = gather_rows(hidden_states, targets.predictor_indices).float()
    target_logits = (predictors * gather_rows(weight, targets.token_ids)).sum(dim=1)
    if bias is not None:
        target_logits = target_logits + gather_rows(bias, targets.token_ids)
    log_probabilities = target_logits - gather_rows(normalizers, targets.predictor_indices)
    return (gather_rows(log_probabilities, targets.padded_indices) * targets.padding_mask).sum(
        dim=1
    )
