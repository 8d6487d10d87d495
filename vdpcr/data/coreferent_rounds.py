"""For each question, the earlier rounds that name what its pronouns refer to."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from vdpcr.data.dialogs import RoundKey, get_question_index, get_round_id
from vdpcr.data.mentions import Clusters
from vdpcr.io.parquet import read_table, write_table

type CoreferentRounds = Mapping[RoundKey, list[int]]


def get_coreferent_rounds(
    clusters: Clusters, utterances: Sequence[str], round_id: int
) -> list[int]:
    """The earlier rounds with a noun phrase in the cluster of a pronoun in this question."""
    question_index = get_question_index(round_id)
    return sorted(
        {
            get_round_id(mention.utterance)
            for cluster in clusters
            if any(m.utterance == question_index and m.is_pronoun(utterances) for m in cluster)
            for mention in cluster
            if mention.utterance < question_index and not mention.is_pronoun(utterances)
        }
    )


def write_coreferent_rounds(path: Path, rounds: CoreferentRounds) -> None:
    columns = {
        "image_id": pa.array([image_id for image_id, _ in rounds], pa.int64()),
        "round_id": pa.array([round_id for _, round_id in rounds], pa.int64()),
        "relevant": pa.array(list(rounds.values()), pa.list_(pa.int32())),
    }
    write_table(path, pa.table(columns))


def read_coreferent_rounds(path: Path) -> CoreferentRounds:
    records = read_table(path).to_pylist()
    return {(record["image_id"], record["round_id"]): record["relevant"] for record in records}
