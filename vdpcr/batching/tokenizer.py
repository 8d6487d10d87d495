"""A tokenizer, with the special tokens that the templates need."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tokenizers import BertWordPieceTokenizer, Tokenizer

from vdpcr.errors import InputError
from vdpcr.io.reading import read_bytes, read_json
from vdpcr.io.writing import write_json

BERT_SPECIAL_TOKENS = {"cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"}
BERT_REQUIRED_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[unused2]", "[unused3]", "?")
"""The tokens that a WordPiece vocabulary needs to serve both ViLBERT and VD-BERT."""


class DialogTokenizer:
    def __init__(
        self, backend: Tokenizer, special_tokens: dict[str, str] = BERT_SPECIAL_TOKENS
    ) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A "[SEP]" in a dialog is tokenized as text.
        self.backend, self.special_tokens = backend, special_tokens
        token_ids = backend.get_vocab()
        self.cls_id, self.sep_id, self.mask_id = (
            token_ids[special_tokens[role]] for role in BERT_SPECIAL_TOKENS
        )

    def __len__(self) -> int:
        return self.backend.get_vocab_size()

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.backend.to_str().encode()).hexdigest()

    @classmethod
    def from_wordpieces(cls, wordpieces: list[str]) -> Self:
        """A BERT tokenizer, which is cased if `wordpieces` are."""
        token_ids = {token: index for index, token in enumerate(wordpieces)}
        backend = BertWordPieceTokenizer(token_ids, lowercase="A" not in token_ids)
        return cls(Tokenizer.from_str(backend.to_str()))

    @classmethod
    def read_wordpieces(cls, path: Path) -> Self:
        """Read a `vocab.txt`."""
        lines = read_bytes(path, ".txt").rstrip().splitlines()
        wordpieces = [line.decode(errors="replace") for line in lines]
        if missing := {"[UNK]", *BERT_SPECIAL_TOKENS.values()} - set(wordpieces):
            raise InputError(
                f"{path}: no {min(missing)}. Give a BERT vocab.txt, with one token per line."
            )
        return cls.from_wordpieces(wordpieces)

    def save(self, directory: Path) -> None:
        write_json(directory / "tokenizer_config.json", self.special_tokens)
        self.backend.save(str(directory / "tokenizer.json"))

    @classmethod
    def load(cls, directory: Path) -> Self:
        config = read_json(directory / "tokenizer_config.json", dict[str, Any])
        path = directory / "tokenizer.json"
        try:
            backend = Tokenizer.from_buffer(read_bytes(path, ".json"))
        except ValueError as error:
            raise InputError(f"{path}: invalid tokenizer ({error}). Copy it again.") from error
        try:
            return cls(backend, {role: config[role] for role in BERT_SPECIAL_TOKENS})
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{directory}: tokenizer_config.json must map {', '.join(BERT_SPECIAL_TOKENS)} to "
                "tokens of tokenizer.json. Give a vdpcr model's directory or, to --vocab, a "
                "vocab.txt."
            ) from error
