"""Parquet files with a format version in their schema metadata."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vdpcr import ragged
from vdpcr.errors import InputError
from vdpcr.io.reading import check_exists, translate_read_errors
from vdpcr.io.writing import open_atomic

FORMAT_VERSION = 1
# Reading or writing a row group takes several times its size in memory.
_ROW_GROUP_SIZE = 2**14


def check_version(path: Path, actual: object, expected: int) -> None:
    if actual != expected:
        raise InputError(
            f"{path}: format version {actual}, but this vdpcr reads version {expected}. "
            "Check that vdpcr wrote it, and upgrade vdpcr if a newer one did."
        )


def write_table(path: Path, table: pa.Table) -> None:
    versioned_table = table.replace_schema_metadata({"format_version": str(FORMAT_VERSION)})
    with open_atomic(path) as stream:
        pq.write_table(versioned_table, stream, row_group_size=_ROW_GROUP_SIZE)


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    with translate_read_errors(check_exists(path)), pq.ParquetFile(path) as file:
        version = (file.schema_arrow.metadata or {}).get(b"format_version", 0)
        check_version(path, int(version), FORMAT_VERSION)
        return file.read(columns)


def combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    """The column as one contiguous array. A single (memory-mapped) chunk is not copied."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_list_array(rows: np.ndarray) -> pa.Array:
    """`rows` is from `ragged.stack_rows`."""
    values = ragged.flatten_rows(rows)
    if rows.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values, rows.shape[1])
    return pa.LargeListArray.from_arrays(ragged.compute_offsets([*map(len, rows)]), values)


def to_rows(column: pa.ChunkedArray) -> np.ndarray:
    """The inverse of `to_list_array`."""
    array = combine_chunks(column)
    values = array.flatten().to_numpy()
    if pa.types.is_fixed_size_list(column.type) or not len(array):
        return values.reshape(-1, getattr(column.type, "list_size", 1))
    return ragged.stack_rows(np.split(values, array.value_lengths().to_numpy().cumsum()[:-1]))
