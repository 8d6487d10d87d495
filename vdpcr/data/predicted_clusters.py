"""The lines of a coreference prediction file, as vdpcr and other resolvers write them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from vdpcr.errors import InputError
from vdpcr.io.reading import decode_json, read_json_lines

type Spans = list[list[tuple[int, int]]]

_PREDICTION_KEY_PATTERN = re.compile(r"cluster|^pred", re.IGNORECASE)


class PredictedLine(msgspec.Struct):
    doc_key: str
    clusters: Spans | None = None
    """vdpcr's prediction. If `predicted_clusters` is present, a copy of the gold labels."""
    predicted_clusters: Spans | None = None
    sentences: list[list[str]] = []
    subtoken_map: list[int] | None = None
    """If present, spans index wordpieces, and this maps each wordpiece to its word index."""

    def get_word_clusters(self, words: Sequence[str], location: str) -> Spans:
        """The prediction as inclusive offsets into `words`."""
        clusters = self.clusters if self.predicted_clusters is None else self.predicted_clusters
        if clusters is None:
            raise InputError(f"{location}: no predicted_clusters or clusters. Add the prediction.")
        if self.subtoken_map is not None:
            clusters = _map_to_words(clusters, self.subtoken_map, location)
        else:
            tokens = (token for sentence in self.sentences for token in sentence)
            for index, (token, word) in enumerate(zip(tokens, words, strict=False)):
                if token.lower() != word.lower():
                    raise InputError(
                        f"{location}: token {index} is {token!r}, but {word!r} in the VisPro file. "
                        "Spans must index VisPro's words."
                    )
        if self.predicted_clusters is None:
            return clusters
        # Visual_PCR appends a pool of noun phrases to the dialog. None is a candidate in VisPro.
        return [[span for span in cluster if min(span) < len(words)] for cluster in clusters]


def _map_to_words(clusters: Spans, subtoken_map: list[int], location: str) -> Spans:
    word_indices = dict(enumerate(subtoken_map))
    try:
        return [
            [(word_indices[start], word_indices[end]) for start, end in cluster]
            for cluster in clusters
        ]
    except KeyError as error:
        raise InputError(
            f"{location}: offset {error} is outside subtoken_map, which has "
            f"{len(subtoken_map)} entries. Correct the span."
        ) from error


def read_predicted_lines(path: Path) -> Iterator[tuple[str, PredictedLine]]:
    """Yield `(location, line)`. Raises `InputError` if `clusters` may be the gold labels."""
    records = list(read_json_lines(path, dict[str, Any]))
    keys = {key for _, record in records for key in record if _PREDICTION_KEY_PATTERN.search(key)}
    for location, record in records:
        line = decode_json(msgspec.json.encode(record), PredictedLine, location)
        location = f"{location} ({line.doc_key})"
        if line.predicted_clusters is None and (other_keys := keys - {"clusters"}):
            raise InputError(
                f"{location}: no predicted_clusters, and the file also has the key "
                f"{min(other_keys)}, so clusters may be the gold labels. "
                "Put every line's prediction under predicted_clusters."
            )
        yield location, line
