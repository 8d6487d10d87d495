"""What a caller can ask of a backbone, and what it gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from vdpcr.data.heads import Head


@dataclass(frozen=True)
class OutputSelection:
    """The outputs that the caller will read. A backbone computes nothing else."""

    scores: bool = False
    pooled_states: bool = False
    token_states: bool = False
    heads: Sequence[Head] = ()
    """The heads whose outputs are read, by ascending layer."""
    attention_maps: bool = False


@dataclass
class EncoderOutput:
    """A field that was not selected may be None."""

    scores: Tensor | None = None
    """[candidates], in float32. Higher is better."""
    log_likelihoods: Tensor | None = None
    """[candidates], with `scores`, from a backbone that is also trained as a language model."""
    pooled_states: Tensor | None = None
    """[pooled tokens, hidden_size]: the last layer at `batch.attention.pooled_indices`."""
    token_states: Tensor | None = None
    """[tokens, hidden_size]: the last layer."""
    head_outputs: Tensor | None = None
    """[tokens, selected heads * head_size]."""
    attention_maps: Iterator[Tensor] | None = None
    """For each input, which must have no candidate: [layers, heads, text tokens, text tokens]."""
    masked_losses: dict[str, Tensor] = field(default_factory=dict)
    """For each mask that was applied to the batch, by its name, the sum of its losses."""
