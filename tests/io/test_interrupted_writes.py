"""Writes that a full disk or a killed process interrupts."""

import resource
import shutil
from contextlib import contextmanager

import pytest

from tests.helpers import JOINT_CONFIG, create_objective, generate_dialogs, tokenize_dialogs
from vdpcr.checkpoints.storage import save_model
from vdpcr.errors import InputError
from vdpcr.features.store import write_store
from vdpcr.io.writing import atomic_output_path, write_json
from vdpcr.training.loop import train
from vdpcr.training.state import StateFile


@contextmanager
def limit_file_size():
    """RLIMIT_FSIZE fails a write as a full disk does, and needs no privilege."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


@pytest.mark.parametrize("kind", ["model", "store", "arrow", "parquet", "json", "state"])
def test_full_disk_raises_and_leaves_no_file(kind, model, store, tmp_path):
    dialogs = tokenize_dialogs(generate_dialogs(dialog_count=6), model, tmp_path)
    objective = create_objective(model, dialogs, store)
    (directory := tmp_path / "disk").mkdir()
    output = directory / "output"
    write_output = {
        "model": lambda: save_model(model, output),
        "store": lambda: write_store(output, (("", image) for image in store)),
        "arrow": lambda: dialogs.save(output),
        "parquet": lambda: dialogs.write_parquet(output),
        "json": lambda: write_json(output, list(range(9999))),
        "state": lambda: train(model, objective, JOINT_CONFIG, state_file=StateFile(output, 0)),
    }[kind]
    message = r"output.*cannot be written.*Free disk space"
    with pytest.raises(InputError, match=message), limit_file_size():
        write_output()
    assert not [path for path in directory.rglob("*") if path.is_file()]


def test_orphaned_staging_directory_is_deleted(tmp_path):
    (tmp_path / ".output.user").write_text("not a staging directory")
    with atomic_output_path(tmp_path / "output") as temporary_path:
        temporary_path.write_text("first")
        shutil.copytree(temporary_path.parent, tmp_path / "copy")
    (tmp_path / "copy").rename(temporary_path.parent)  # As a killed process would leave it.
    write_json(tmp_path / "output", "second")
    assert {path.name for path in tmp_path.iterdir()} == {"output", ".output.user"}
