"""Index arithmetic for ragged arrays: variable-length rows concatenated without padding."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def compute_offsets(lengths: ArrayLike) -> np.ndarray:
    """The start offset of each row, then the total length: [2, 3] gives [0, 2, 5]."""
    lengths = np.asarray(lengths, np.int64)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def concatenate_ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each row, concatenated: `[sum(lengths)]`."""
    offsets = compute_offsets(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def pad_ranges(
    starts: np.ndarray, lengths: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ranges as an index matrix, and its mask (False at padding), both `[rows, width]`.

    Each row is padded with its last index, so every index is in bounds for a gather.
    """
    columns = np.arange(width)
    return starts[:, None] + np.minimum(columns, lengths[:, None] - 1), columns < lengths[:, None]


def stack_rows(rows: Sequence[np.ndarray]) -> np.ndarray:
    """A matrix if the rows have one length, and otherwise a 1-D array of the rows.

    Either way, `result[i]` is row `i`.
    """
    if len({len(row) for row in rows}) <= 1:
        return np.array(rows)
    return np.fromiter(rows, object, len(rows))


def flatten_rows(rows: np.ndarray) -> np.ndarray:
    """The concatenation of the rows of `stack_rows`."""
    return rows.ravel() if rows.ndim == 2 else np.concatenate(list(rows))
