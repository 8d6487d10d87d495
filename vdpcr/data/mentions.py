"""Coreference clusters as character spans, independent of tokenizer, template and pruning."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from vdpcr.io.parquet import read_table, write_table

PRONOUNS = frozenset(
    ["it", "its", "he", "him", "his", "she", "her", "hers", "they", "them", "their", "theirs"]
)
PRONOUN_PATTERN = re.compile(rf"\b({'|'.join(sorted(PRONOUNS))})\b", re.IGNORECASE)


class Mention(NamedTuple):
    """`utterances[utterance][start:end]` of a dialog."""

    utterance: int
    start: int
    end: int

    def get_text(self, utterances: Sequence[str]) -> str:
        return utterances[self.utterance][self.start : self.end]

    def is_pronoun(self, utterances: Sequence[str]) -> bool:
        return self.get_text(utterances).lower() in PRONOUNS


type Clusters = list[list[Mention]]


def write_clusters(path: Path, clusters: Mapping[int, Clusters]) -> None:
    mention_type = pa.struct([(field, pa.int32()) for field in Mention._fields])
    columns = {
        "image_id": pa.array(list(clusters), pa.int64()),
        "clusters": pa.array(list(clusters.values()), pa.list_(pa.list_(mention_type))),
    }
    write_table(path, pa.table(columns))


class StoredClusters(Mapping[int, Clusters]):
    """The clusters of each image id, converted to Python objects lazily, on access."""

    def __init__(self, path: Path) -> None:
        table = read_table(path)
        self._clusters = table["clusters"]
        self._indices = {
            image_id: index for index, image_id in enumerate(table["image_id"].to_pylist())
        }

    def __getitem__(self, image_id: int) -> Clusters:
        clusters = self._clusters[self._indices[image_id]].as_py()
        return [[Mention(**mention) for mention in cluster] for cluster in clusters]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)
