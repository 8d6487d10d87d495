"""Checks that prevent a command from overwriting its inputs or a model."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from vdpcr.errors import InputError

MODEL_ENTRY_NAMES = (
    "model.safetensors",
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "README.md",
    "answers.json",
    "provenance.json",
    "resolver",
)
"""All entries that `save_model` can write. Any others in a model directory are user files."""


def list_model_paths(directory: Path) -> list[Path]:
    return [path for name in MODEL_ENTRY_NAMES if (path := directory / name).exists()]


def check_output_file(output: Path, inputs: Iterable[Path | None]) -> None:
    """Raise `InputError` if writing `output` would overwrite one of `inputs` or part of a model."""
    if output.is_dir():
        raise InputError(f"{output}: the output is a directory. Specify a file path.")
    _check_disjoint([output], inputs)
    target = output.resolve()
    if (target.parent / MODEL_ENTRY_NAMES[0]).exists() and target.name in MODEL_ENTRY_NAMES:
        raise InputError(f"{output}: the output is a file of a model. Use another output path.")


def check_output_model(output: Path, inputs: Iterable[Path | None], force: bool) -> None:
    """Raise `InputError` if `output` would overwrite an input or, without `force`, a model."""
    existing_paths = list_model_paths(output)
    _check_disjoint([output] if output.is_file() else existing_paths, inputs)
    if output.is_file():
        raise InputError(f"{output}: the output is a file. Specify a directory path.")
    if existing_paths and not force:
        raise InputError(
            f"{output}: already contains {', '.join(path.name for path in existing_paths)}. "
            "Use another directory, or pass --force to replace them."
        )


def _check_disjoint(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Files are compared by inode, which covers symbolic and hard links."""
    output_files = dict(_walk_inodes(outputs))
    for inode, input_file in _walk_inodes(inputs if output_files else ()):
        if inode in output_files:
            raise InputError(
                f"{output_files[inode]}: the output is also an input ({input_file}). "
                "Use another output path."
            )


def _walk_inodes(paths: Iterable[Path | None]) -> Iterator[tuple[tuple[int, int], Path]]:
    """Yield `((device, inode), path)` for each regular file in `paths`, recursively."""
    for path in filter(None, paths):
        for file in filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]):
            stat_result = file.stat()
            yield (stat_result.st_dev, stat_result.st_ino), file
