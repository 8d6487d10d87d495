"""Intact checkpoints that cannot be converted."""

import argparse
import pickle
import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import GOLDEN
from vdpcr.checkpoints.converters.released import convert_released_checkpoint
from vdpcr.errors import InputError

LANGUAGE_ONLY = {
    f"bert_pretrained.{key}": weight
    for key, weight in load_file(GOLDEN / "vdbert.safetensors").items()
    if not key.startswith("vis_")
}
WITH_ARGUMENTS = {"model_state_dict": LANGUAGE_ONLY, "args": argparse.Namespace()}
UNSUPPORTED_FILES = {
    "language_only": (
        lambda path: torch.save({"model_state_dict": LANGUAGE_ONLY}, path),
        "a language-only BERT with bert.embeddings",
    ),
    "other_model": (lambda path: torch.save({"conv.weight": torch.ones(1)}, path), "conv.weight"),
    "nested": (lambda path: torch.save({"net": LANGUAGE_ONLY}, path), "among the keys net"),
    "tensor": (lambda path: torch.save(torch.ones(1), path), "a Tensor"),
    "objects": (lambda path: torch.save(WITH_ARGUMENTS, path), "argparse.Namespace"),
    "legacy_objects": (
        lambda path: torch.save(WITH_ARGUMENTS, path, _use_new_zipfile_serialization=False),
        "argparse.Namespace",
    ),
    "pickle": (lambda path: path.write_bytes(pickle.dumps({})), "torch.save did not write"),
    "arrays.npz": (lambda path: np.savez(path, weight=[1]), "a zip with weight.npy"),
    "config.json": (lambda path: path.write_text("{}"), "starts with b'{}'"),
    "directory": (lambda path: path.mkdir(), "a directory"),
    "pointer.safetensors": (
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
        "not a safetensors file",
    ),
}


@pytest.mark.parametrize("name", UNSUPPORTED_FILES)
def test_unsupported_checkpoint_is_not_reported_as_corrupt(tmp_path, name):
    write_file, description = UNSUPPORTED_FILES[name]
    write_file(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: .*{re.escape(description)}") as error:
        convert_released_checkpoint(tmp_path / name, GOLDEN / "vdbert_config.json", None)
    assert not any(word in str(error.value) for word in ("corrupt", "truncated", "again"))
