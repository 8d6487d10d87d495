"""Atomic outputs: concurrent writers, killed writers and the replacement of a model."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, read_tree
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.io.overwrites import MODEL_ENTRY_NAMES
from vdpcr.io.provenance import Provenance
from vdpcr.io.writing import atomic_output_path, write_text


def write_directory(path, content):
    with atomic_output_path(path) as temporary_path:
        write_text(temporary_path / "weights", content)


def test_concurrent_writers_use_separate_temporary_files(tmp_path):
    with atomic_output_path(tmp_path / "out") as temporary_path:
        temporary_path.write_text("slow writer")
        write_text(tmp_path / "out", "fast writer")
        assert (tmp_path / "out").read_text() == "fast writer"
    assert read_tree(tmp_path) == {"out": b"slow writer"}


def test_temporary_files_are_removed_only_after_writer_is_killed(tmp_path):
    code = """if True:
        import pathlib, sys
        from vdpcr.io.writing import atomic_output_path
        with atomic_output_path(pathlib.Path(sys.argv[1])) as temporary_path:
            temporary_path.write_text("partial")
            print(temporary_path, flush=True)
            input()"""
    command = [sys.executable, "-c", code, tmp_path / "out"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as writer:
        temporary_path = Path(writer.stdout.readline().strip())
        write_text(tmp_path / "out", "first")
        assert temporary_path.read_text() == "partial"
        writer.kill()
    write_text(tmp_path / "out", "second")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_directory_is_restored_after_kill_between_renames(tmp_path):
    write_directory(tmp_path / "out", "old")
    code = """if True:
        import os, pathlib, sys
        from vdpcr.io.writing import atomic_output_path, write_text
        with atomic_output_path(pathlib.Path(sys.argv[1])) as temporary_path:
            write_text(temporary_path / "weights", "new")
            pathlib.Path.replace = lambda *_: os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "out"], cwd=ROOT).returncode == 9
    with pytest.raises(KeyboardInterrupt), atomic_output_path(tmp_path / "out"):
        raise KeyboardInterrupt
    assert read_tree(tmp_path) == {"out/weights": b"old"}


def test_working_directory_stays_valid_as_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_directory(Path(), "new")
    assert Path("weights").read_text() == "new"


@pytest.fixture
def trained_directory(model, golden_directory, tmp_path):
    provenance = Provenance({}, [0], {}, {}, None)
    save_model(model, tmp_path / "trained", "old card", ["yes"], golden_directory, provenance)
    return tmp_path / "trained"


def test_model_entry_names_match_saved_entries(trained_directory):
    assert {path.name for path in trained_directory.iterdir()} == set(MODEL_ENTRY_NAMES)


def test_save_replaces_model_files_and_keeps_user_files(model, trained_directory, tmp_path):
    write_text(trained_directory / ".git/HEAD", "user file")
    for directory in (trained_directory, tmp_path / "reference"):
        save_model(model.copy_with_config(history="cap"), directory, "new card")
    expected = read_tree(tmp_path / "reference") | {".git/HEAD": b"user file"}
    assert read_tree(trained_directory) == expected
    assert load_model(trained_directory).config.history == "cap"


def test_failed_save_preserves_existing_model(model, trained_directory, tmp_path):
    expected = read_tree(tmp_path)
    with pytest.raises(FileNotFoundError):
        save_model(
            model.copy_with_config(history="cap"), trained_directory, resolver=tmp_path / "missing"
        )
    assert read_tree(tmp_path) == expected
