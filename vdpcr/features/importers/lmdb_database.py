"""visdial-bert's LMDB: one pickled record per image, and their keys under `keys`."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb

from vdpcr.errors import InputError
from vdpcr.features.importers.records import (
    ENCODED_FIELDS,
    Records,
    UnsupportedLayoutError,
    decode_regions,
    translate_record_errors,
)
from vdpcr.io.pickles import ForbiddenGlobalError, RestrictedUnpickler
from vdpcr.io.reading import format_names

_RECORDS_PER_MAPPING = 200


def read_lmdb(path: Path) -> Records:
    with _open_transaction(path) as transaction:
        if transaction.get(b"keys") is None:
            names = format_names(transaction.cursor().iternext(values=False))
            raise UnsupportedLayoutError(path, f"an LMDB without the key 'keys'; it has {names}")
        listed_keys = _load_value(transaction, b"keys", f"{path}, key 'keys'")
        keys = [key if isinstance(key, bytes) else str(key).encode() for key in listed_keys]
    # Reopen periodically: pages that were read count toward the RSS while they are mapped.
    for start in range(0, len(keys), _RECORDS_PER_MAPPING):
        with _open_transaction(path) as transaction:
            for key in keys[start : start + _RECORDS_PER_MAPPING]:
                location = f"{path}, key {key.decode(errors='replace')!r}"
                record = _load_value(transaction, key, location)
                if not isinstance(record, Mapping):
                    raise UnsupportedLayoutError(location, f"a pickled {type(record).__name__}")
                if any(name not in record for name in ENCODED_FIELDS):
                    raise UnsupportedLayoutError(location, f"the fields {format_names(record)}")
                with translate_record_errors(location):
                    regions = decode_regions(record)
                yield location, regions


@contextmanager
def _open_transaction(path: Path) -> Iterator[Any]:
    with translate_record_errors(str(path)):
        try:
            database = lmdb.open(str(path), subdir=False, readonly=True, lock=False)
        except lmdb.InvalidError as error:
            raise UnsupportedLayoutError(path, "a file without an LMDB header") from error
        with database:
            # LMDB uses mmap, so reading past the end of a truncated file would raise SIGBUS.
            if path.stat().st_size < (database.info()["last_pgno"] + 1) * database.stat()["psize"]:
                raise InputError(f"{path}: the database is truncated. Download it again.")
            with database.begin() as transaction:
                yield transaction


def _load_value(transaction: Any, key: bytes, location: str) -> Any:
    with translate_record_errors(location):
        if (value := transaction.get(key)) is None:
            raise LookupError("the key is absent")
        try:
            return RestrictedUnpickler(io.BytesIO(value), encoding="latin-1").load()
        except ForbiddenGlobalError as error:
            raise UnsupportedLayoutError(location, str(error)) from error
