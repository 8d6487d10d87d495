"""A model's scores for each option, and the ranks and EvalAI files derived from them."""

import zlib
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from vdpcr import ragged
from vdpcr.data.dialogs import Dialogs, RoundKey
from vdpcr.errors import InputError
from vdpcr.io.parquet import read_table, to_list_array, to_rows, write_table
from vdpcr.io.reading import read_json_lines
from vdpcr.io.writing import write_json


class RankedRound(msgspec.Struct):
    """A row of an EvalAI file: `ranks[j]` is the 1-based rank of option `j`."""

    image_id: int
    round_id: int
    ranks: list[int]


@dataclass(frozen=True)
class Scores:
    keys: list[RoundKey]
    values: np.ndarray
    """A row for each round, as `ragged.stack_rows` gives them. Higher is better."""

    def write(self, path: Path) -> None:
        image_ids, round_ids = np.array(self.keys, np.int64).reshape(-1, 2).T
        scores = to_list_array(self.values)
        write_table(
            path, pa.table({"image_id": image_ids, "round_id": round_ids, "scores": scores})
        )

    @staticmethod
    def read(path: Path) -> "Scores":
        table = read_table(path)
        keys = zip(table["image_id"].to_pylist(), table["round_id"].to_pylist(), strict=True)
        return Scores(list(keys), to_rows(table["scores"]))

    def compute_ranks(self, dialogs: Dialogs) -> list[RankedRound]:
        """Rank each round's options.

        `gt_index` is not uniformly distributed in VisDial, so option order must not break ties.
        Ties are broken by a hash of the text, then by random numbers seeded with the round key.
        """
        ranked_rounds = []
        for key, scores in zip(self.keys, self.values, strict=True):
            tie_breakers = []
            if len(np.unique(scores)) < len(scores):
                texts = dialogs.get_texts(dialogs.options[dialogs.round_indices[key]])
                hashes = np.array([zlib.crc32(f"{text}{key}".encode()) for text in texts])
                tie_breakers = [np.random.default_rng(key).random(len(scores)), hashes]
            order = np.lexsort([*tie_breakers, -scores])
            ranked_rounds.append(RankedRound(*key, (order.argsort() + 1).tolist()))
        return ranked_rounds


class _PredictionRow(msgspec.Struct):
    round_id: int
    image_id: int | str | None = None
    id: int | str | None = None
    ranks: list[int] | None = None
    scores: list[float] | None = None


def write_ranks(
    path: Path, ranked_rounds: list[RankedRound], dialogs: Dialogs | None = None
) -> None:
    """With the user's own `dialogs`, a row has their `id` in place of `image_id`."""
    rows: list[Any] = ranked_rounds
    if dialogs and dialogs.has_own_ids:
        rows = [dialogs.describe_round((r.image_id, r.round_id)) | {"ranks": r.ranks} for r in rows]
    write_json(path, rows, indent=-1)


def read_ranks(path: Path, dialogs: Dialogs) -> list[RankedRound]:
    """Read every row of an EvalAI file, including those of rounds outside `dialogs`.

    The file must rank every round of `dialogs`, or at least every round with dense labels.
    """
    return [RankedRound(*key, ranks) for key, ranks in _read_rows(path, dialogs, False).items()]


def read_external_scores(path: Path, dialogs: Dialogs) -> Scores:
    """Another system's scores of `dialogs`: a scores table, or rows with `scores` or `ranks`.

    A rank becomes the score -log(rank), so that its probability is proportional to 1 / rank.
    """
    if path.suffix == ".parquet":
        stored = Scores.read(path)
        rows = dict(zip(stored.keys, stored.values, strict=True))
        for key, scores in rows.items():
            _check_scores(scores, key, dialogs, f"{path}, round {key}")
        _check_coverage(path, rows, dialogs)
    else:
        rows = _read_rows(path, dialogs, as_scores=True)
    keys = list(dialogs.round_indices)
    if not all(key in rows for key in keys):
        keys = [keys[index] for index in dialogs.dense_round_indices]
    return Scores(keys, ragged.stack_rows([np.array(rows[key], np.float64) for key in keys]))


def _read_rows(path: Path, dialogs: Dialogs, as_scores: bool) -> dict[RoundKey, Any]:
    rows: dict[RoundKey, Any] = {}
    unknown_ids: dict[int | str, int] = {}
    for location, row in read_json_lines(path, _PredictionRow, ".json"):
        dialog_id = row.id if dialogs.has_own_ids and row.id is not None else row.image_id
        values = row.scores if as_scores and row.scores is not None else row.ranks
        if dialog_id is None or values is None:
            missing_field = "image_id" if dialog_id is None else "ranks"
            raise InputError(f"{location}: missing required field `{missing_field}`. Add it.")
        location = f"{location} ({dialogs.id_name} {dialog_id}, round {row.round_id})"
        key = _find_image_id(dialog_id, dialogs, unknown_ids), row.round_id
        if row.round_id < 1:  # Every other row would then be joined to the preceding round.
            raise InputError(f"{location}: round_id counts from 1. Renumber the rounds.")
        if key in rows:
            raise InputError(f"{location}: the round is ranked twice. Keep one row.")
        if values is row.scores:
            _check_scores(values, key, dialogs, location)
        elif key in dialogs.round_indices:
            count = dialogs.option_counts[dialogs.round_indices[key]]
            if sorted(values) != list(range(1, count + 1)):
                raise InputError(
                    f"{location}: ranks must contain each of 1 to {count} exactly once."
                )
            values = (-np.log(values)).tolist() if as_scores else values
        rows[key] = values
    _check_coverage(path, rows, dialogs)
    return rows


def _find_image_id(
    dialog_id: int | str, dialogs: Dialogs, unknown_ids: dict[int | str, int]
) -> int:
    """A dialog outside `dialogs` that has no integer id gets a negative one, from `unknown_ids`."""
    if not dialogs.has_own_ids and (isinstance(dialog_id, int) or dialog_id.isdecimal()):
        return int(dialog_id)
    image_id = dialogs.image_ids_by_id.get(dialog_id)
    return (
        unknown_ids.setdefault(dialog_id, -1 - len(unknown_ids)) if image_id is None else image_id
    )


def _check_scores(scores: Any, key: RoundKey, dialogs: Dialogs, location: str) -> None:
    if key in dialogs.round_indices:
        count = dialogs.option_counts[dialogs.round_indices[key]]
        if len(scores) != count or not np.isfinite(scores).all():
            raise InputError(f"{location}: scores must be {count} finite numbers, one per option.")


def _check_coverage(path: Path, keys: Container[RoundKey], dialogs: Dialogs) -> None:
    dense_keys = [dialogs.get_round_key(index) for index in dialogs.dense_round_indices]
    if missing_keys := [key for key in dense_keys or dialogs.round_indices if key not in keys]:
        image_id, round_id = missing_keys[0]
        raise InputError(
            f"{path}: no row for {dialogs.id_name} "
            f"{dialogs.get_id(image_id)}, round {round_id} ({len(missing_keys)} missing). "
            f"Rank every round of {dialogs.source} or, for NDCG only, every round of --dense."
        )
