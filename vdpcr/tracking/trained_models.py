"""Keeping a trained model: instead of training it again, and until its replacement is complete."""

import json
import os
import shutil
from pathlib import Path

from vdpcr.errors import InputError
from vdpcr.tracking.records import JobRecord, get_run_directory, read_model_provenance
from vdpcr.tracking.source_code import SourceSnapshot
from vdpcr.tracking.staleness import create_refusal, format_files

_RENAMED_PARAMS = {"schedule": "settings", "sizes": "span_head"}  # In the provenance of 0.1.0.


def can_keep_model(current: JobRecord, sources: SourceSnapshot, changed_code: str) -> bool:
    """Whether the stored model is what the job that `current` describes would train.

    Snakemake reruns a job whenever one before it ran, even if that wrote the same content again.
    """
    model, keep = Path(current.outputs[0]), changed_code == "keep"
    if not (model / "model.safetensors").exists():
        return False
    record = JobRecord.read(model)
    if record is None or not record.matches_model():
        if not keep:
            return False
        record = _convert_provenance(model, current)
    changes = record.find_changes(current, by_path=keep)
    if keep and changes:
        raise InputError(
            f"{model} cannot be kept: {'; '.join(changes)}. Undo that change, or run with "
            "`--config changed_code=rebuild` to train it again."
        )
    return keep or not (changes or sources.find_changed_files(record.code))


def _convert_provenance(model: Path, current: JobRecord) -> JobRecord:
    """What can be verified of a model that has no record: its settings and its dialogs."""
    provenance = read_model_provenance(model) or {}
    settings = {_RENAMED_PARAMS.get(k, k): v for k, v in provenance.get("settings", {}).items()}
    if seeds := provenance.get("seeds"):
        settings["seed"] = seeds[0]
    inputs = provenance.get("inputs", {})
    dialogs = {path: digest for path, digest in inputs.items() if "/data/tokens" in path}
    return JobRecord(current.rule, current.outputs, settings, dialogs, {})


def check_state_code(state_directory: Path, sources: SourceSnapshot, changed_code: str) -> None:
    """Resume a saved state only under the code that wrote it, or as `changed_code` says."""
    path = state_directory / "code.json"
    if path.exists() and any(state_directory.glob("*.pt")):
        files = sources.find_changed_files(json.loads(path.read_text()))
        if files and changed_code == "refuse":
            raise create_refusal(
                state_directory, f"was saved before a change to {format_files(files)}"
            )
        if files and changed_code == "rebuild":
            shutil.rmtree(state_directory)
    state_directory.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}")
    temporary_path.write_text(json.dumps(sources.hash_imported_files()))
    temporary_path.replace(path)


def back_up_model(model: Path) -> None:
    """Snakemake deletes an output before its job starts, and again if the job fails."""
    if (model / "model.safetensors").exists():
        _link_tree(model, _get_backup_path(model))


def restore_model(model: Path) -> None:
    """Put the backup in place if there is one, unless a model is there."""
    backup = _get_backup_path(model)
    if backup.exists() and not (model / "model.safetensors").exists():
        _link_tree(backup, model)


def remove_backup(model: Path) -> None:
    restore_model(model)
    if (backup := _get_backup_path(model)).exists():
        # Renamed first, so that a half-deleted backup is never restored.
        shutil.rmtree(backup.rename(_clear_temporary_path(backup)))


def list_backed_up_models(run_directory: Path) -> list[Path]:
    backups = run_directory / "backups"
    return [run_directory / path.relative_to(backups) for path in backups.glob("**/models/[!.]*")]


def _get_backup_path(model: Path) -> Path:
    run_directory = get_run_directory(model)
    return run_directory / "backups" / model.relative_to(run_directory)


def _clear_temporary_path(path: Path) -> Path:
    shutil.rmtree(temporary_path := path.with_name(f".{path.name}.links"), ignore_errors=True)
    return temporary_path


def _link_tree(source: Path, destination: Path) -> None:
    """Hard links take no space. `destination` is never left incomplete."""
    temporary_path = _clear_temporary_path(destination)
    shutil.copytree(source, temporary_path, symlinks=True, copy_function=os.link)
    shutil.rmtree(destination, ignore_errors=True)
    temporary_path.rename(destination)
