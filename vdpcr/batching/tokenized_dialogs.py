"""Dialogs with their tokens: tokenized once, then memory-mapped by every later step."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from vdpcr import ragged
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.data.dialogs import TABLES, Dialogs
from vdpcr.errors import InputError
from vdpcr.io.parquet import FORMAT_VERSION, check_version, combine_chunks
from vdpcr.io.reading import check_exists
from vdpcr.io.writing import atomic_output_path

_TEXTS_PER_CHUNK = 20_000
_TOKEN_COLUMNS = ("tokens", "starts", "ends")


@dataclass(frozen=True, eq=False)
class TokenizedDialogs(Dialogs):
    """`texts` gains `tokens`, which end in [SEP], and their character offsets `starts`, `ends`."""

    fingerprint: str

    @classmethod
    def tokenize(cls, dialogs: Dialogs, tokenizer: DialogTokenizer) -> Self:
        # A subset of a split keeps the split's whole text table, so unused texts are skipped.
        is_unused = np.ones(len(dialogs.texts), bool)
        is_unused[ragged.flatten_rows(dialogs.options)] = False
        is_unused[combine_chunks(dialogs.dialogs["utterances"]).flatten().to_numpy()] = False
        schema = pa.schema(dict.fromkeys(_TOKEN_COLUMNS, pa.list_(pa.int32())))
        chunks = []
        for start in range(0, len(is_unused), _TEXTS_PER_CHUNK):
            texts = dialogs.texts["text"].slice(start, _TEXTS_PER_CHUNK).to_pylist()
            texts = [
                "" if skip else text for text, skip in zip(texts, is_unused[start:], strict=False)
            ]
            encodings = tokenizer.backend.encode_batch(texts, add_special_tokens=False)
            char_offsets = [[*encoding.offsets, (0, 0)] for encoding in encodings]
            columns = [
                [[*encoding.ids, tokenizer.sep_id] for encoding in encodings],
                [[start for start, _ in offsets] for offsets in char_offsets],
                [[end for _, end in offsets] for offsets in char_offsets],
            ]
            chunks.append(pa.table(columns, schema=schema))
        table = pa.concat_tables(chunks).append_column("text", dialogs.texts["text"])
        return cls(
            dialogs.source,
            table.combine_chunks(),
            dialogs.dialogs,
            dialogs.rounds,
            tokenizer.fingerprint,
        )

    def save(self, directory: Path) -> None:
        metadata = {"format_version": str(FORMAT_VERSION), "tokenizer": self.fingerprint}
        with atomic_output_path(directory) as temporary_path:
            temporary_path.mkdir()
            for name in TABLES:
                table = getattr(self, name).combine_chunks().replace_schema_metadata(metadata)
                with pa.ipc.new_file(str(temporary_path / f"{name}.arrow"), table.schema) as writer:
                    writer.write_table(table)

    @classmethod
    def open(cls, directory: Path) -> Self:
        paths = (check_exists(directory / f"{name}.arrow") for name in TABLES)
        texts, dialogs, rounds = (
            pa.ipc.open_file(pa.memory_map(str(path))).read_all() for path in paths
        )
        metadata = texts.schema.metadata
        check_version(directory, int(metadata[b"format_version"]), FORMAT_VERSION)
        return cls(str(directory), texts, dialogs, rounds, metadata[b"tokenizer"].decode())

    def check_tokenizer(self, tokenizer: DialogTokenizer) -> None:
        if tokenizer.fingerprint != self.fingerprint:
            raise InputError(
                f"{self.source}: tokenized with another tokenizer than the model's. "
                "Tokenize it again."
            )

    @cached_property
    def _flat_columns(self) -> dict[str, np.ndarray]:
        columns = {name: combine_chunks(self.texts[name]) for name in _TOKEN_COLUMNS}
        values = {name: column.values.to_numpy() for name, column in columns.items()}
        return values | {"offsets": columns["tokens"].offsets.to_numpy()}

    def get_tokens(self, text_indices: np.ndarray, column: str = "tokens") -> list[np.ndarray]:
        """For each text, its token ids or, by `column`, their `starts` or `ends`."""
        values, offsets = self._flat_columns[column], self._flat_columns["offsets"]
        starts, ends = offsets[text_indices].tolist(), offsets[text_indices + 1].tolist()
        return [values[start:end] for start, end in zip(starts, ends, strict=True)]
