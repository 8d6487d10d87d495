"""The declared dependencies, and the wheel outside the checkout."""

import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import yaml

from tests.helpers import ROOT, parse_planned_outputs, run_vdpcr
from tests.own_dialogs import write_own_data
from tests.tiny_image_encoders import save_tiny_image_encoder
from vdpcr.steps.demo_models import write_demo_encoder


def test_conda_and_pip_install_same_packages():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    # Snakemake runs outside the jobs' environment.
    expected = [name for name in dependencies if not name.startswith("snakemake")]
    actual = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"][-1]["pip"]
    (pinned_torch,) = set(actual) - set(expected)
    assert f"TORCH ?= {pinned_torch}\n" in (ROOT / "Makefile").read_text()
    assert len(actual) == len(expected)


def install_wheel(directory):
    """Build the wheel, and unpack it into `directory`/site."""
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build_command, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(directory / "site")


def test_tutorial_runs_from_wheel(tmp_path):
    install_wheel(tmp_path)
    project = tmp_path / "project"
    write_own_data(project / "data")
    # A directory takes precedence over the Hub model of the same name.
    write_demo_encoder(project / "sentence-transformers/all-MiniLM-L6-v2")
    save_tiny_image_encoder("dinov2", project / "facebook/dinov2-small")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PATH": path}
    tutorial, output = (ROOT / "docs/tutorial.md").read_text("utf-8"), ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", tutorial, re.DOTALL):
        if language == "sh":
            process = subprocess.run(
                ["bash", "-ec", block], cwd=project, env=environment, capture_output=True, text=True
            )
            assert process.returncode == 0, process.stderr[-4000:]
            output += process.stdout + process.stderr
        elif name := {"yaml": "mine.yaml", "python": "my_rules.py"}.get(language):
            with (project / name).open("a") as stream:
                stream.write(block)
    assert "Unavailable: m_s" in output and "A1: " in output and "B - A" in output
    assert "rates.encoder_rate-0.0001" in (project / "results/mine/tables/variants.csv").read_text()
    assert output.count("output: results/mine/models/base\n") == 1
    assert json.loads((project / "last_two.json").read_text())[0]["id"] == "val-0"
    assert "VisDial" not in (project / "results/mine/models/base/README.md").read_text()


def test_init_from_wheel_creates_runnable_workflow(tmp_path):
    install_wheel(tmp_path)
    assert (tmp_path / "site/vdpcr/reports/templates/cases.html").exists()

    def run_module(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, "-m", *arguments]
        return subprocess.check_output(
            command, cwd=tmp_path, env=environment, text=True, stderr=subprocess.STDOUT
        )

    run_module("vdpcr", "init", "my work")
    workflow = ["snakemake", "-s", "my work/Snakefile", "-d", "my work", "--cores", "1"]
    output = run_module(*workflow, "-n")
    assert "tables/table2.md" in parse_planned_outputs(output)
    assert "profiles/default" in output  # Without it, a killed run is refused.
    run_module(*workflow, "--config", "demo={train: 9}", "--", "record_inputs")
    assert (tmp_path / "my work/results/demo/inputs.json").exists()


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "config").mkdir()
    assert "config: already exists" in run_vdpcr("init", tmp_path, check=False)
    assert [path.name for path in tmp_path.iterdir()] == ["config"]
