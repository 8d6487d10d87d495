"""A set of dialogs as three Arrow tables.

Utterance 0 is the caption. Round r (1-based) has utterances 2r - 1 and 2r.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from vdpcr import ragged
from vdpcr.io.parquet import combine_chunks, read_table, to_list_array, to_rows, write_table
from vdpcr.io.writing import atomic_output_path

TABLES = ("texts", "dialogs", "rounds")
UNKNOWN_GT_INDEX = -1

type RoundKey = tuple[int, int]
"""`(image_id, round_id)`: the key of every join."""


def get_question_index(round_id: int) -> int:
    return 2 * round_id - 1


def get_round_id(utterance_index: int) -> int:
    """The round id of an utterance, or 0 for the caption."""
    return (utterance_index + 1) // 2


@dataclass(frozen=True, eq=False)
class Dialogs:
    source: str
    texts: pa.Table
    """Column `text`. The other tables store indices into it."""
    dialogs: pa.Table
    """Columns `image_id` and `utterances`. Own dialogs also have `id`, as JSON, and their
    `image_id` is a hash of the dialog.
    """
    rounds: pa.Table
    """The rounds with options: `image_id`, `round_id`, `options`, `gt_index`, `relevance`."""

    @staticmethod
    def build(
        source: str,
        texts: Sequence[str],
        utterances: Mapping[int, Sequence[int]],
        round_keys: Sequence[RoundKey] = (),
        options: np.ndarray | None = None,
        gt_indices: Sequence[int] = (),
    ) -> "Dialogs":
        keys = np.array(round_keys, np.int64).reshape(-1, 2)
        dialogs = {
            "image_id": pa.array(list(utterances), pa.int64()),
            "utterances": pa.array(list(utterances.values()), pa.list_(pa.int32())),
        }
        rounds = {
            "image_id": keys[:, 0],
            "round_id": keys[:, 1],
            "options": to_list_array(np.empty((0, 1), np.int32) if options is None else options),
            "gt_index": pa.array(gt_indices, pa.int32()),
            "relevance": pa.nulls(len(keys), pa.list_(pa.float32())),
        }
        text_table = pa.table({"text": pa.array(texts, pa.string())})
        return Dialogs(source, text_table, pa.table(dialogs), pa.table(rounds))

    @staticmethod
    def from_utterances(source: str, utterances: Mapping[int, Sequence[str]]) -> "Dialogs":
        """Dialogs without options, from the utterances of each image."""
        texts: list[str] = []
        text_indices = {}
        for image_id, dialog in utterances.items():
            text_indices[image_id] = range(len(texts), len(texts) + len(dialog))
            texts += dialog
        return Dialogs.build(source, texts, text_indices)

    def write_parquet(self, directory: Path) -> None:
        with atomic_output_path(directory) as temporary_path:
            for name in TABLES:
                write_table(temporary_path / f"{name}.parquet", getattr(self, name))

    @staticmethod
    def read_parquet(directory: Path) -> "Dialogs":
        return Dialogs(
            str(directory), *(read_table(directory / f"{name}.parquet") for name in TABLES)
        )

    @cached_property
    def image_ids(self) -> np.ndarray:
        return combine_chunks(self.dialogs["image_id"]).to_numpy()

    @cached_property
    def dialog_indices(self) -> dict[int, int]:
        return {image_id: index for index, image_id in enumerate(self.image_ids.tolist())}

    def get_id(self, image_id: int) -> int | str:
        """The id that the dialog has in the user's file. In VisDial it is the image id."""
        if not self.has_own_ids:
            return image_id
        return json.loads(self.dialogs["id"][self.dialog_indices[image_id]].as_py())

    @property
    def has_own_ids(self) -> bool:
        return "id" in self.dialogs.column_names

    @property
    def id_name(self) -> str:
        """For messages."""
        return "dialog" if self.has_own_ids else "image"

    @cached_property
    def image_ids_by_id(self) -> dict[int | str, int]:
        return {self.get_id(image_id): image_id for image_id in self.image_ids.tolist()}

    def get_utterance_indices(self, image_id: int) -> np.ndarray:
        """The index in `texts` of each utterance of the dialog: `[utterances]`."""
        return self.dialogs["utterances"][self.dialog_indices[image_id]].values.to_numpy()

    def get_utterances(self, image_id: int) -> list[str]:
        return self.get_texts(self.get_utterance_indices(image_id))

    def get_texts(self, text_indices: np.ndarray) -> list[str]:
        return self.texts["text"].take(text_indices).to_pylist()

    @cached_property
    def round_image_ids(self) -> np.ndarray:
        return combine_chunks(self.rounds["image_id"]).to_numpy()

    @cached_property
    def round_ids(self) -> np.ndarray:
        return combine_chunks(self.rounds["round_id"]).to_numpy()

    def get_round_key(self, round_index: int) -> RoundKey:
        return int(self.round_image_ids[round_index]), int(self.round_ids[round_index])

    @cached_property
    def round_indices(self) -> dict[RoundKey, int]:
        keys = zip(self.round_image_ids.tolist(), self.round_ids.tolist(), strict=True)
        return {key: index for index, key in enumerate(keys)}

    @cached_property
    def options(self) -> np.ndarray:
        """For each round, its options' indices in `texts`, as `ragged.stack_rows` gives them."""
        return to_rows(self.rounds["options"])

    @cached_property
    def option_counts(self) -> np.ndarray:
        return combine_chunks(self.rounds["options"]).value_lengths().to_numpy()

    @cached_property
    def gt_indices(self) -> np.ndarray:
        return combine_chunks(self.rounds["gt_index"]).to_numpy()

    @cached_property
    def answered_round_indices(self) -> np.ndarray:
        """The indices of the `rounds` whose `gt_index` is known."""
        return np.flatnonzero(self.gt_indices != UNKNOWN_GT_INDEX)

    @cached_property
    def ground_truth_counts(self) -> np.ndarray:
        """The number of rounds in which each text is the ground-truth option: `[texts]`."""
        indices = self.answered_round_indices
        positions = ragged.compute_offsets(self.option_counts)[indices] + self.gt_indices[indices]
        return np.bincount(ragged.flatten_rows(self.options)[positions], minlength=len(self.texts))

    @cached_property
    def dense_round_indices(self) -> np.ndarray:
        """The indices of the `rounds` that have relevance labels."""
        return np.flatnonzero(self.rounds["relevance"].is_valid().to_numpy())

    def get_relevance(self, round_index: int) -> np.ndarray:
        return self.rounds["relevance"][round_index].values.to_numpy()

    def add_relevance(self, relevance: Sequence[list[float] | None]) -> Self:
        """A copy with these labels, of which there is an entry for each round."""
        column = pa.array(relevance, pa.list_(pa.float32()))
        rounds = self.rounds.drop_columns("relevance").append_column("relevance", column)
        return replace(self, rounds=rounds)

    def select_rounds(self, dense_only: bool) -> np.ndarray:
        return self.dense_round_indices if dense_only else np.arange(len(self.rounds))

    def describe_round(self, key: RoundKey) -> dict[str, int | str]:
        """The fields that identify a round in an output file."""
        return {"id" if self.has_own_ids else "image_id": self.get_id(key[0]), "round_id": key[1]}

    def select(self, image_ids: Collection[int]) -> Self:
        selected_ids = np.fromiter(image_ids, np.int64)
        return replace(
            self,
            dialogs=self.dialogs.filter(np.isin(self.image_ids, selected_ids)),
            rounds=self.rounds.filter(np.isin(self.round_image_ids, selected_ids)),
        )
