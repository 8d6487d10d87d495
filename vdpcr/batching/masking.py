"""What the backbones' masked losses share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vdpcr import ragged


class Mask(NamedTuple):
    """The tokens or regions of one input that are to be predicted."""

    indices: np.ndarray
    replacements: np.ndarray
    """For a token, the id that replaces it; for a region, whether its features are zeroed."""


@dataclass
class MaskedTargets:
    indices: Tensor
    """[masked]: into a batch's tokens or regions."""
    targets: Tensor
    """[masked] token ids, or [masked, classes] probabilities."""


def sample_token_mask(
    texts: Sequence[np.ndarray],
    marker_ids: Sequence[int],
    rate: float,
    rng: np.random.Generator,
    get_replacements: Callable[[np.ndarray], np.ndarray],
) -> list[Mask]:
    """Select each token but `marker_ids` with probability `rate`.

    `get_replacements` maps the selected token ids to those that the model sees.
    """
    input_ids = np.concatenate(texts)
    offsets = ragged.compute_offsets([len(text) for text in texts])
    indices = np.flatnonzero(~np.isin(input_ids, marker_ids))
    indices = indices[rng.random(len(indices)) < rate]
    replacements, bounds = get_replacements(input_ids[indices]), indices.searchsorted(offsets)
    return [
        Mask(indices[start:end] - offset, replacements[start:end])
        for offset, start, end in zip(offsets, bounds, bounds[1:], strict=False)
    ]


def apply_token_mask(
    input_ids: Tensor, text_starts: np.ndarray, masks: Sequence[Mask]
) -> MaskedTargets:
    """Replace the masked tokens of `input_ids` in place, and return the originals."""
    ids, (indices, replacements) = input_ids.numpy(), concatenate_masks(masks, text_starts)
    masked = MaskedTargets(torch.from_numpy(indices), torch.from_numpy(ids[indices]))
    ids[indices] = replacements
    return masked


def concatenate_masks(masks: Sequence[Mask], starts: np.ndarray) -> Mask:
    """One mask for a batch, in which input `i` begins at `starts[i]`."""
    indices, replacements = zip(*masks, strict=True)
    offsets = np.repeat(starts, [len(mask.indices) for mask in masks])
    return Mask(np.concatenate(indices) + offsets, np.concatenate(replacements))
