"""VisPro's pronoun labels, aligned with VisDial's text."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import pyarrow as pa

from vdpcr.data.dialogs import Dialogs
from vdpcr.data.mentions import Clusters, Mention
from vdpcr.data.normalization import locate_words, normalize_treebank_words
from vdpcr.data.predicted_clusters import read_predicted_lines
from vdpcr.errors import InputError
from vdpcr.io.parquet import read_table, write_table
from vdpcr.io.reading import read_json_lines

type WordSpan = tuple[int, int]
"""Inclusive word offsets over all of a dialog's sentences."""
type WordClusters = list[list[WordSpan]]


class Pronoun(msgspec.Struct):
    current_pronoun: WordSpan
    candidate_NPs: list[WordSpan]
    correct_NPs: list[WordSpan]
    reference_type: Annotated[int, msgspec.Meta(ge=0, le=2)]


class VisproLine(msgspec.Struct):
    """A line of a VisPro file. The labels are absent from text that is only to be resolved."""

    doc_key: str
    image_file: str
    sentences: Annotated[list[list[str]], msgspec.Meta(min_length=1)]
    clusters: WordClusters | None = None
    pronoun_info: list[Pronoun] | None = None


class Prediction(msgspec.Struct):
    doc_key: str
    clusters: WordClusters


class Document(msgspec.Struct):
    """A VisPro dialog normalized to VisDial's text format."""

    doc_key: str
    image_id: int
    utterances: list[str]
    words: list[str]
    word_places: list[Mention]
    clusters: WordClusters
    pronouns: list[Pronoun]

    def get_gold_clusters(self) -> Clusters:
        char_spans = self.word_places
        return [
            [Mention(*char_spans[first][:2], char_spans[last].end) for first, last in cluster]
            for cluster in self.clusters
        ]

    def to_word_clusters(self, clusters: Clusters) -> WordClusters:
        """Expand mentions to word boundaries, and deduplicate the resulting spans."""
        expanded_clusters = [
            sorted({*filter(None, map(self._find_covering_span, cluster))}) for cluster in clusters
        ]
        return [cluster for cluster in expanded_clusters if len(cluster) > 1]

    def _find_covering_span(self, mention: Mention) -> WordSpan | None:
        indices = [
            index
            for index, (utterance, start, end) in enumerate(self.word_places)
            if utterance == mention.utterance and max(start, mention.start) < min(end, mention.end)
        ]
        return (indices[0], indices[-1]) if indices else None


def read_vispro(
    path: Path,
    *,
    require_labels: bool = True,
    get_visdial_utterances: Callable[[int], list[str] | None] = lambda image_id: None,
) -> list[Document]:
    """Read a VisPro file. `get_visdial_utterances` returns None for an unknown image."""
    documents: dict[int, Document] = {}
    doc_keys: set[str] = set()
    for location, line in read_json_lines(path, VisproLine):
        location = f"{location} ({line.doc_key})"
        if not (id_match := re.search(r"(\d{1,12})\.\w+$", line.image_file)):
            raise InputError(
                f"{location}: image_file {line.image_file!r} must end in the image id and an "
                "extension, such as dog_17.jpg."
            )
        image_id = int(id_match[1])
        if image_id in documents or line.doc_key in doc_keys:
            raise InputError(f"{location}: an earlier line has this doc_key or image. Keep one.")
        if require_labels and (line.clusters is None or line.pronoun_info is None):
            raise InputError(f"{location}: no clusters or pronoun_info. Use a labeled VisPro file.")
        doc_keys.add(line.doc_key)
        documents[image_id] = _build_document(
            line, image_id, get_visdial_utterances(image_id), location
        )
    if not documents:
        raise InputError(f"{path}: no dialogs. Download the file again.")
    return list(documents.values())


def _build_document(
    line: VisproLine, image_id: int, utterances: list[str] | None, location: str
) -> Document:
    utterances = utterances or [normalize_treebank_words(sentence) for sentence in line.sentences]
    if len(utterances) != len(line.sentences):
        raise InputError(
            f"{location}: {len(line.sentences)} sentences, but VisDial's dialog for image "
            f"{image_id} has {len(utterances)}. Use VisPro 1.1 with VisDial v1.0."
        )
    char_spans = []
    for index, (sentence, text) in enumerate(zip(line.sentences, utterances, strict=True)):
        if (sentence_spans := locate_words(sentence, text)) is None:
            raise InputError(
                f"{location}: {' '.join(sentence)!r} is {text!r} in VisDial's dialog for image "
                f"{image_id}. Use VisPro 1.1 with VisDial v1.0."
            )
        char_spans += [Mention(index, start, end) for start, end in sentence_spans]
    clusters, pronouns = line.clusters or [], line.pronoun_info or []
    pronoun_spans = [
        [info.current_pronoun, *info.candidate_NPs, *info.correct_NPs] for info in pronouns
    ]
    _check_spans(clusters + pronoun_spans, len(char_spans), location)
    for first, last in (span for cluster in clusters for span in cluster):
        if char_spans[first].utterance != char_spans[last].utterance:
            raise InputError(f"{location}: span [{first}, {last}] crosses sentences. Correct it.")
    words = [word for sentence in line.sentences for word in sentence]
    return Document(line.doc_key, image_id, utterances, words, char_spans, clusters, pronouns)


def _check_spans(groups: WordClusters, word_count: int, location: str) -> None:
    for first, last in (span for group in groups for span in group):
        if not 0 <= first <= last < word_count:
            raise InputError(
                f"{location}: span [{first}, {last}] is outside the dialog's {word_count} words. "
                "Spans are inclusive, 0-based word offsets."
            )


def read_predictions(path: Path, documents: Sequence[Document]) -> list[WordClusters]:
    """The predicted clusters of each document, in the documents' order."""
    words = {document.doc_key: document.words for document in documents}
    clusters_by_key: dict[str, WordClusters] = {}
    for location, line in read_predicted_lines(path):
        if line.doc_key not in words:
            raise InputError(f"{location}: not in the VisPro file. Use the file that was resolved.")
        if line.doc_key in clusters_by_key:
            raise InputError(f"{location}: the dialog occurs twice. Keep one line.")
        clusters_by_key[line.doc_key] = line.get_word_clusters(words[line.doc_key], location)
        _check_spans(clusters_by_key[line.doc_key], len(words[line.doc_key]), location)
    if missing_keys := [key for key in words if key not in clusters_by_key]:
        raise InputError(
            f"{path}: no line for {missing_keys[0]} ({len(missing_keys)} missing). "
            "Provide a prediction for every dialog."
        )
    return [clusters_by_key[key] for key in words]


def convert_to_dialogs(documents: Iterable[Document], source: str) -> Dialogs:
    return Dialogs.from_utterances(source, {doc.image_id: doc.utterances for doc in documents})


def write_documents(path: Path, documents: Sequence[Document]) -> None:
    write_table(path, pa.Table.from_pylist(msgspec.to_builtins(documents)))


def read_documents(path: Path) -> list[Document]:
    return msgspec.convert(read_table(path).to_pylist(), list[Document])
