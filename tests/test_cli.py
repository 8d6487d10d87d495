"""The `vdpcr` command, in a subprocess."""

import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np

from tests.helpers import GOLDEN, generate_dialogs, run_vdpcr, write_visdial_file


def test_version():
    assert run_vdpcr("--version") == f"vdpcr {version('vdpcr')}\n"


def test_convert_then_rank(golden_dialogs, store, tmp_path):
    inputs = ["--config", GOLDEN / "vilbert_config.json", "--vocab", GOLDEN / "vocab.txt"]
    run_vdpcr("convert", GOLDEN / "vilbert_joint.safetensors", *inputs, "-o", tmp_path / "model")
    options = ["--features", store.path, "--precision", "float32", "-o", tmp_path / "ranks.json"]
    run_vdpcr("rank", tmp_path / "model", golden_dialogs.source, *options)
    logits = np.array(json.loads((GOLDEN / "vilbert_expected.json").read_text())["nsp_logits"])
    ranks = (logits[:, 1] - logits[:, 0]).argsort().argsort() + 1
    expected = [{"image_id": 1, "round_id": 4, "ranks": ranks.tolist()}]
    assert json.loads((tmp_path / "ranks.json").read_text()) == expected


def test_invalid_input_prints_one_line_and_writes_nothing(golden_directory, store, tmp_path):
    dialogs = generate_dialogs(dialog_count=13, round_count=1)
    dialogs_path = write_visdial_file(tmp_path / "val.json", dialogs)
    command = ["rank", golden_directory, dialogs_path, "-o", tmp_path / "ranks.json"]
    for options, message in (([], "--features"), (["--features", store.path], "image 13 of")):
        (line,) = run_vdpcr(*command, *options, check=False).splitlines()
        assert line.startswith("error: ") and message in line
    assert not (tmp_path / "ranks.json").exists()


def test_torch_and_transformers_are_imported_lazily():
    for modules, library in (
        ("cli, vdpcr.steps.evaluate, vdpcr.steps.prepare", "torch"),
        ("steps.predict", "transformers"),
    ):
        code = f"import sys, vdpcr.{modules}; print({library!r} in sys.modules)"
        assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
