"""`vdpcr ask`."""

import json
import shutil

from tests.helpers import GOLDEN, run_vdpcr


def test_ask_reads_questions_from_stdin_or_options(golden_directory, store, tmp_path):
    directory = shutil.copytree(golden_directory, tmp_path / "model")
    (directory / "answers.json").write_text('["yes", "no"]')
    caption = json.loads((GOLDEN / "dialog.json").read_text())["caption"]
    caption = f"  {caption.title().replace(' ', '  ')}."
    command = ["ask", directory, "--features", store.path, "--image", "1", "--caption", caption]
    lines = run_vdpcr(*command, stdin="Is she young?\n\nWhat color?\n").splitlines()
    assert lines[0] == "Q1: Is she young?"
    assert lines[1].startswith("she -> ") and lines[2] == "kept: caption"
    assert lines[5:8] == [f"A1: {lines[3].split()[1]}", "Q2: What color?", "kept: caption, round 1"]

    candidates_path = tmp_path / "candidates.txt"
    candidates_path.write_bytes(b"\xef\xbb\xbfRed\r\n\r\n")
    output = run_vdpcr(*command, "--question", "What color?", "--candidates", candidates_path)
    assert output == "Q1: What color?\nkept: caption\n1. Red (100.0%)\nA1: Red\n"
