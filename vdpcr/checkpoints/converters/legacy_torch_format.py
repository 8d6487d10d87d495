"""The format of `torch.save` before version 1.6, which the released checkpoints have.

Torch reads it only by running the file's code. It is five pickles: a magic number, a version,
system information, the content and the storages' keys. Each storage's length and bytes follow.
"""

import pickle
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vdpcr.io.pickles import RestrictedUnpickler

_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _TensorReference(NamedTuple):
    """A placeholder during unpickling, so that the pickle has no access to a real tensor."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _CheckpointUnpickler(RestrictedUnpickler):
    def __init__(self, stream: BufferedReader) -> None:
        super().__init__(stream)
        self.storages: dict[str, tuple[torch.dtype, int]] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch", _ if name in _DTYPES:
                return name
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _TensorReference(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
        return super().find_class(module, name)

    def persistent_load(self, reference: Any) -> str:
        _, storage_type, key, _, length, view_metadata = reference
        if view_metadata is not None:
            raise pickle.UnpicklingError("it refers to a view of a storage")
        self.storages[key] = _DTYPES[storage_type], length
        return key


def load_legacy_checkpoint(path: Path) -> Any:
    """The content, with the tensors that its nested dicts hold; None for any other pickle."""
    with path.open("rb") as stream:
        if RestrictedUnpickler(stream).load() != torch.serialization.MAGIC_NUMBER:
            return None
        for _ in ("version", "system information"):
            RestrictedUnpickler(stream).load()
        reader = _CheckpointUnpickler(stream)
        content = reader.load()
        storages = {
            key: _read_storage(stream, *reader.storages[key])
            for key in RestrictedUnpickler(stream).load()
        }

    def resolve_tensors(item: Any) -> Any:
        if isinstance(item, _TensorReference):
            return storages[item.storage].as_strided(item.shape, item.strides, item.offset)
        if isinstance(item, dict):
            return {key: resolve_tensors(value) for key, value in dict.items(item)}
        return item

    return resolve_tensors(content)


def _read_storage(stream: BufferedReader, dtype: torch.dtype, length: int) -> Tensor:
    if int.from_bytes(stream.read(8), "little") != length:
        raise ValueError("a storage's length differs from its declared length")
    values = torch.empty(length, dtype=dtype)
    buffer: np.ndarray = values.view(torch.uint8).numpy()
    if stream.readinto(buffer) != values.nbytes:
        raise EOFError
    return values
