"""Model directories: config.json, model.safetensors, the tokenizer and the model card."""

import re
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.checkpoints.migration import migrate_config, migrate_state_dict
from vdpcr.errors import InputError
from vdpcr.io.overwrites import MODEL_ENTRY_NAMES
from vdpcr.io.parquet import check_version
from vdpcr.io.provenance import Provenance
from vdpcr.io.reading import check_exists, decode_json, read_json
from vdpcr.io.writing import atomic_output_path, write_json, write_text
from vdpcr.models.backbones import BACKBONES
from vdpcr.models.config import FORMAT_VERSION, ModelConfig
from vdpcr.models.lora import merge_state_dict
from vdpcr.models.model import Model, create_empty_model
from vdpcr.models.text_encoders import TEXT_ENCODERS

RESOLVER_DIRECTORY = "resolver"
"""Within a pruned model's directory: the resolver that it was trained with."""
_ANSWERS_FILE = "answers.json"
_HUB_FILE_PATTERNS = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "README.md"]
_REGISTRIES: dict[str, Collection[str]] = {
    "backbone": BACKBONES,
    "text_encoder": TEXT_ENCODERS,
}


def save_model(
    model: Model,
    directory: Path,
    card: str = "",
    answers: Sequence[str] = (),
    resolver: Path | None = None,
    provenance: Provenance | None = None,
) -> None:
    """A model that is already in `directory` is replaced once this one is complete."""
    with atomic_output_path(directory, MODEL_ENTRY_NAMES) as temporary_path:
        write_json(temporary_path / "config.json", model.config)
        save_file(merge_state_dict(model), temporary_path / "model.safetensors")
        # safetensors would leave the file readable by its owner alone.
        shutil.copymode(temporary_path / "config.json", temporary_path / "model.safetensors")
        model.tokenizer.save(temporary_path)
        if card:
            write_text(temporary_path / "README.md", card)
        if answers:
            write_json(temporary_path / _ANSWERS_FILE, answers)
        if provenance:
            write_json(temporary_path / "provenance.json", provenance)
        if resolver:
            ignore = shutil.ignore_patterns(".*")
            shutil.copytree(resolver, temporary_path / RESOLVER_DIRECTORY, ignore=ignore)


def locate_model(name: Path) -> Path:
    """A directory as it is, or the local copy of a model on the Hugging Face Hub."""
    if name.parent.exists() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name.as_posix()):
        return check_exists(name)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name.as_posix(), allow_patterns=_HUB_FILE_PATTERNS))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name}: no such directory, and the Hugging Face Hub has no such model "
            f"({type(error).__name__}). Check the name."
        ) from error


def read_answers(directory: Path) -> list[str]:
    """The most frequent ground-truth answers of the model's training data."""
    if not has_answers(directory):
        raise InputError(f"{directory}: it has no list of answers. Give the candidates.")
    return read_json(directory / _ANSWERS_FILE, list[str])


def has_answers(directory: Path) -> bool:
    return (directory / _ANSWERS_FILE).exists()


def load_model(directory: Path, name: str | None = None) -> Model:
    """A vdpcr model, or a stock vision-language model, whose Hub id `name` may be."""
    config_path, weights_path = directory / "config.json", directory / "model.safetensors"
    check_exists(directory)
    fields = read_json(config_path, dict[str, Any])
    if "model_type" in fields and "format_version" not in fields:
        from vdpcr.checkpoints.converters.vlm import (
            convert_pretrained_vlm,  # It imports transformers.
        )

        return convert_pretrained_vlm(name or str(directory), str(directory))
    is_format_1 = fields.get("format_version") == 1
    fields = migrate_config(fields) if is_format_1 else fields
    check_version(config_path, fields.get("format_version"), FORMAT_VERSION)
    config = decode_json(msgspec.json.encode(fields), ModelConfig, str(config_path))
    for key, names in _REGISTRIES.items():
        if (name := getattr(config, key)) not in names:
            raise InputError(
                f"{config_path}: unknown {key} {name!r}. This vdpcr has {', '.join(names)}."
            )
    tokenizer, state_dict = DialogTokenizer.load(directory), read_safetensors(weights_path)
    state_dict = migrate_state_dict(state_dict) if is_format_1 else state_dict
    return create_model(config, tokenizer, state_dict, weights_path)


def read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(check_exists(path))
    except SafetensorError as error:
        with path.open("rb") as stream:
            prefix = stream.read(9)
        # The format is a 64-bit length, then a JSON header.
        if prefix[8:] not in (b"", b"{"):
            raise InputError(
                f"{path}: not a safetensors file; it starts with {prefix!r}. If it is a Git LFS "
                "pointer, run `git lfs pull`; if torch.save wrote it, rename it to end in .pt."
            ) from error
        raise InputError(f"{path}: truncated or corrupt ({error}). Download it again.") from error


def create_model(
    config: ModelConfig, tokenizer: DialogTokenizer, state_dict: dict[str, Tensor], source: Path
) -> Model:
    """A model with exactly the weights of `state_dict`, which was read from `source`."""
    model = create_empty_model(config, tokenizer)
    try:
        weights = {name: weight.to(torch.float32) for name, weight in state_dict.items()}
        model.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        detail = " ".join(str(error).split()[6:])[:400]
        raise InputError(
            f"{source}: the weights do not match the config ({detail}). Use their own config."
        ) from error
    return model.eval()
