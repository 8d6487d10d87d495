"""Users' own dialogs: JSON Lines, with one dialog per line. docs/own-data.md has the format."""

import hashlib
import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from vdpcr import ragged
from vdpcr.data.dialogs import UNKNOWN_GT_INDEX, Dialogs, RoundKey
from vdpcr.data.mentions import Clusters, Mention
from vdpcr.data.normalization import normalize_text
from vdpcr.data.visdial import Index, Relevance
from vdpcr.data.vispro import Document, Pronoun
from vdpcr.errors import InputError
from vdpcr.io.reading import enumerate_json_lines

SUFFIXES = (".jsonl", ".jsonlines", ".ndjson")
_SAMPLED_NEGATIVE_COUNT = 99
_SNIFFED_BYTES = 2**16

type CharClusters = list[list[tuple[Index, Index, Index]]]


class Round(msgspec.Struct):
    question: str
    answer: str | None = None
    candidates: list[str] | None = None
    relevance: Relevance | None = None


class Record(msgspec.Struct):
    rounds: Annotated[list[Round], msgspec.Meta(min_length=1)]
    id: int | str | None = None
    image: str | None = None
    caption: str | None = None
    clusters: CharClusters | None = None

    def list_utterances(self) -> list[str]:
        """As they were written. A missing answer is empty, or omitted if it is the last."""
        texts = [text or "" for r in self.rounds for text in (r.question, r.answer)]
        return [self.caption or "", *(texts[:-1] if self.rounds[-1].answer is None else texts)]


class KeyedRecord(NamedTuple):
    location: str
    image_id: int
    """A hash of the dialog, so a dialog that occurs in two splits has one id in both."""
    record: Record


def is_json_lines_file(path: Path) -> bool:
    if path.suffix.lower() == ".json" and path.is_file():
        with path.open("rb") as stream:  # VisDial's files have no such key.
            return bool(re.search(rb'"rounds"\s*:', stream.read(_SNIFFED_BYTES)))
    return path.suffix.lower() in SUFFIXES


def read_records(path: Path) -> Iterator[KeyedRecord]:
    """Each validated record. Its `id` defaults to its line's number."""
    ids: set[int | str] = set()
    occurrences: Counter[bytes] = Counter()
    for number, location, record in enumerate_json_lines(path, Record, ".json"):
        record.id = number if record.id is None else record.id
        if record.id in ids:
            raise InputError(f"{location}: an earlier dialog has the id {record.id!r}. Change one.")
        ids.add(record.id)
        utterances = record.list_utterances()
        if record.clusters is not None:
            check_clusters(record.clusters, utterances, location)
        for round_id, round_ in enumerate(record.rounds, start=1):
            if round_.relevance and len(round_.relevance) != len(round_.candidates or ()):
                raise InputError(
                    f"{location}, round {round_id}: {len(round_.relevance)} values in relevance, "
                    f"for {len(round_.candidates or ())} candidates. Give one for each."
                )
        digest = hashlib.sha256(msgspec.json.encode([record.image, utterances])).digest()
        occurrences[digest] += 1
        image_id = (int.from_bytes(digest[:8]) >> 5) + occurrences[digest]
        yield KeyedRecord(location, image_id, record)
    if not ids:
        raise InputError(f"{path}: no dialogs. Write one JSON object per line.")


def check_clusters(clusters: CharClusters, utterances: list[str], location: str) -> None:
    for index, start, end in (mention for cluster in clusters for mention in cluster):
        if not (index < len(utterances) and start < end <= len(utterances[index])):
            raise InputError(
                f"{location}: the mention {[index, start, end]} is outside the dialog's text. It "
                "is [utterance, start, end] in characters, and the caption is utterance 0."
            )


def read_json_lines_dialogs(
    path: Path, purpose: Literal["rank", "val", "train"] = "rank"
) -> Dialogs:
    """A round with `candidates` can be ranked, and its `answer` among them is the ground truth.

    For `val`, each such round must have one. For `train`, every round with an answer is used: the
    answer is added to candidates that lack it, and other answers serve where there are none.
    """
    text_indices: dict[str, int] = {}
    indices_by_original: dict[str, int] = {}

    def add_text(original: str) -> int:
        if original not in indices_by_original:
            index = text_indices.setdefault(normalize_text(original)[0], len(text_indices))
            indices_by_original[original] = index
        return indices_by_original[original]

    utterances, ids = {}, []
    keys: list[RoundKey] = []
    rounds: list[_RankedRound] = []
    for location, image_id, record in read_records(path):
        utterances[image_id] = [add_text(text) for text in record.list_utterances()]
        ids.append(json.dumps(record.id))
        for round_id, round_ in enumerate(record.rounds, start=1):
            options, relevance = (
                [add_text(text) for text in round_.candidates or ()],
                round_.relevance,
            )
            answer = None if round_.answer is None else add_text(round_.answer)
            if answer is None and relevance and any(relevance) and purpose != "rank":
                answer = options[int(np.argmax(relevance))]
            if purpose == "train" and answer is not None and answer not in options:
                options, relevance = [*options, answer], relevance and [*relevance, 1.0]
            gt_index = options.index(answer) if answer in options else UNKNOWN_GT_INDEX
            if options and gt_index == UNKNOWN_GT_INDEX and purpose == "val":
                raise InputError(
                    f"{location}, round {round_id}: its answer ({round_.answer!r}) is not one of "
                    "its candidates, so it cannot be evaluated. Add it, or remove the candidates."
                )
            if options and (purpose != "train" or answer is not None):
                keys.append((image_id, round_id))
                rounds.append(
                    _RankedRound(np.array(options, np.int32), gt_index, relevance or None)
                )
    if purpose == "train":
        rounds = _add_negatives(rounds)
    all_options = ragged.stack_rows([r.options for r in rounds]) if rounds else None
    gt_indices = [r.gt_index for r in rounds]
    dialogs = Dialogs.build(
        str(path), list(text_indices), utterances, keys, all_options, gt_indices
    )
    table = dialogs.dialogs.append_column("id", pa.array(ids, pa.string()))
    return replace(dialogs, dialogs=table).add_relevance([r.relevance for r in rounds])


class _RankedRound(NamedTuple):
    options: np.ndarray
    gt_index: int
    relevance: list[float] | None


def _add_negatives(rounds: list[_RankedRound]) -> list[_RankedRound]:
    """Give each round that has only its answer a uniform sample of the other rounds' answers."""
    answers = np.unique([r.options[r.gt_index] for r in rounds]).astype(np.int32)
    rng, count = np.random.default_rng(0), min(_SAMPLED_NEGATIVE_COUNT + 1, len(answers))

    def sample_options(answer: np.ndarray) -> _RankedRound:
        sampled = answers[rng.choice(len(answers), count, replace=False)]
        return _RankedRound(np.append(answer, sampled[sampled != answer][: count - 1]), 0, None)

    return [sample_options(r.options) if len(r.options) == 1 else r for r in rounds]


def read_json_lines_documents(path: Path) -> list[Document]:
    """The dialogs that have `clusters`, with the pronoun labels that VisPro's metric reads.

    A pronoun's candidates are the earlier noun phrases of all clusters.
    """
    return [
        _build_document(image_id, record)
        for _, image_id, record in read_records(path)
        if record.clusters is not None
    ]


def _build_document(image_id: int, record: Record) -> Document:
    utterances, char_offsets = zip(*map(normalize_text, record.list_utterances()), strict=True)
    word_spans = [
        Mention(index, *match.span())
        for index, text in enumerate(utterances)
        for match in re.finditer(r"\w+|\S", text)
    ]
    words = [span.get_text(utterances) for span in word_spans]
    document = Document(str(record.id), image_id, list(utterances), words, word_spans, [], [])
    clusters: Clusters = [
        [
            Mention(
                index,
                bisect_left(char_offsets[index], start),
                bisect_left(char_offsets[index], end),
            )
            for index, start, end in cluster
        ]
        for cluster in record.clusters or ()
    ]
    document.clusters = document.to_word_clusters(clusters)
    mentions = [span for cluster in document.clusters for span in cluster]
    pronouns = {(a, b) for a, b in mentions if a == b and word_spans[a].is_pronoun(utterances)}
    for cluster in document.clusters:
        for pronoun in filter(pronouns.__contains__, cluster):
            phrases = sorted({span for span in mentions if span < pronoun} - pronouns)
            antecedents = [span for span in phrases if span in cluster]
            document.pronouns.append(Pronoun(pronoun, phrases, antecedents, int(not antecedents)))
    return document


def list_image_paths(path: Path) -> dict[int, Path]:
    """Each dialog's photograph, by its `image_id`. All must exist."""
    paths = {}
    for location, image_id, record in read_records(path):
        if not record.image:
            raise InputError(f"{location}: no `image`, but the model reads images. Add one.")
        # Windows writes a backslash between directories.
        candidates = [
            path.parent / name for name in (record.image, record.image.replace("\\", "/"))
        ]
        if not (existing := [candidate for candidate in candidates if candidate.is_file()]):
            raise InputError(
                f"{location}: no file {candidates[0]}. `image` is relative to {path.name}."
            )
        paths[image_id] = existing[0]
    return paths
