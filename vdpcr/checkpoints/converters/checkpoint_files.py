"""Reading a released checkpoint, and its config."""

import pickle
import re
import struct
import zipfile
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from vdpcr.checkpoints.converters.legacy_torch_format import load_legacy_checkpoint
from vdpcr.checkpoints.storage import read_safetensors
from vdpcr.config import NonNegativeFloat, NonNegativeInt, PositiveInt
from vdpcr.errors import InputError
from vdpcr.io.pickles import ForbiddenGlobalError
from vdpcr.io.reading import check_exists, format_names
from vdpcr.models.backbones import vd_bert

_ZIP_SIGNATURE = b"PK\x03\x04"
_LOAD_ERRORS = (
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    RuntimeError,
    EOFError,
    OSError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
    MemoryError,
    struct.error,
)


class LayerHeads(msgspec.Struct, frozen=True):
    layer: NonNegativeInt
    heads: tuple[NonNegativeInt, ...]


class ReleasedConfig(msgspec.Struct):
    """What the weights' shapes do not determine. The defaults are the published values."""

    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    layer_norm_eps: NonNegativeFloat = vd_bert.LAYER_NORM_EPS
    """Read for VD-BERT only. The rest is for ViLBERT only."""
    v_num_attention_heads: PositiveInt = 8
    bi_num_attention_heads: PositiveInt = 8
    t_biattention_id: tuple[NonNegativeInt, ...] = (6, 7, 8, 9, 10, 11)
    heads_for_coref: tuple[LayerHeads, ...] = (
        LayerHeads(6, (10,)),
        LayerHeads(8, (10,)),
        LayerHeads(9, (8, 0)),
        LayerHeads(10, (10,)),
    )


class UnsupportedCheckpointError(InputError):
    def __init__(self, path: Path, description: str) -> None:
        super().__init__(
            f"{path}: unsupported checkpoint: found {description}. The supported checkpoints are "
            "visdial-bert's with an image stream, VD-PCR's and VD-BERT's: a state dict, bare or "
            "under model_state_dict, written by torch.save or as .safetensors."
        )


def read_tensors(path: Path) -> dict[str, Tensor]:
    if check_exists(path).is_dir():
        raise UnsupportedCheckpointError(path, "a directory")
    content = read_safetensors(path) if path.suffix == ".safetensors" else _read_torch_file(path)
    content = content.get("model_state_dict", content) if isinstance(content, dict) else content
    if not isinstance(content, dict):
        raise UnsupportedCheckpointError(path, f"a {type(content).__name__}")
    tensors = {str(key): weight for key, weight in content.items() if isinstance(weight, Tensor)}
    if not tensors:
        raise UnsupportedCheckpointError(path, f"no tensor among the keys {format_names(content)}")
    return tensors


def _read_torch_file(path: Path) -> Any:
    with path.open("rb") as stream:
        signature = stream.read(len(_ZIP_SIGNATURE))
    try:
        if _ZIP_SIGNATURE.startswith(signature):
            return _load_zipped(path)
        if not signature.startswith(pickle.PROTO):
            raise UnsupportedCheckpointError(path, f"a file that starts with {signature!r}")
        if (content := load_legacy_checkpoint(path)) is None:
            raise UnsupportedCheckpointError(path, "a pickle that torch.save did not write")
        return content
    except ForbiddenGlobalError as error:
        raise UnsupportedCheckpointError(path, f"{error}, so it is refused") from error
    except _LOAD_ERRORS as error:
        raise InputError(
            f"{path}: truncated or corrupt checkpoint ({type(error).__name__}). Download it again."
        ) from error


def _load_zipped(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name.rpartition("/")[2] for name in archive.namelist()]
    if "data.pkl" not in names:
        raise UnsupportedCheckpointError(path, f"a zip with {format_names(filter(None, names))}")
    if "constants.pkl" in names:
        raise UnsupportedCheckpointError(path, "a TorchScript archive")
    if global_names := torch.serialization.get_unsafe_globals_in_checkpoint(path):
        raise ForbiddenGlobalError(format_names(sorted(global_names)))
    return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Without the prefixes that the training code's wrappers add."""
    prefix = re.compile(r"^(module\.)?(encoder\.)?(bert_pretrained\.)?")
    return {prefix.sub("", key): weight for key, weight in read_tensors(path).items()}
