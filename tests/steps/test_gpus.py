"""GPU locks, and the check that an assigned GPU is usable. The driver and nvidia-smi are mocks."""

import subprocess
import sys
import threading

import pytest
import torch

from tests.helpers import ROOT
from vdpcr.errors import InputError
from vdpcr.steps.gpus import acquire_gpus, check_gpus_usable

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def mock_old_driver(monkeypatch, tmp_path):
    def fail_initialization():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "init", fail_initialization)


def install_nvidia_smi(directory, output, exit_status):
    path = directory / "nvidia-smi"
    path.write_text(f"#!/bin/sh\necho '{output}'\nexit {exit_status}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"])
def test_assigned_gpu_with_old_driver_raises(monkeypatch, variable):
    monkeypatch.setenv(variable, "0")
    with pytest.raises(InputError, match=rf"(?s){variable}=0.*too old.*gpu=false"):
        check_gpus_usable(1)


@pytest.mark.parametrize(
    ("output", "exit_status"),
    [
        ("GPU 0: Tesla K80 (UUID: GPU-1)", 0),
        ("Failed to initialize NVML: Driver/library version mismatch", 18),
    ],
)
def test_installed_gpu_with_old_driver_raises(tmp_path, output, exit_status):
    install_nvidia_smi(tmp_path, output, exit_status)
    with pytest.raises(InputError, match="too old"):
        check_gpus_usable(1)


def test_only_gpu_with_working_kernels_passes(monkeypatch):
    def fail_kernel(*_, **__):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.tensor(1))
    check_gpus_usable(1)
    monkeypatch.setattr(torch, "ones", fail_kernel)
    with pytest.raises(InputError, match="no kernel image"):
        check_gpus_usable(1)


def test_machine_without_gpu_passes(tmp_path):
    assert check_gpus_usable(1) is None
    install_nvidia_smi(tmp_path, "No devices were found", 6)
    assert check_gpus_usable(1) is None


@pytest.mark.parametrize(("devices", "requested_count"), [("", 1), ("-1", 1), ("0", 0)])
def test_hidden_or_unrequested_gpu_passes(monkeypatch, tmp_path, devices, requested_count):
    install_nvidia_smi(tmp_path, "GPU 0: Tesla K80 (UUID: GPU-1)", 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", devices)
    assert check_gpus_usable(requested_count) is None


def test_job_stops_and_logs_when_assigned_gpu_is_unusable(monkeypatch, tmp_path):
    """A new process has the real torch, and no machine has a GPU with index 99."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    log_path = tmp_path / "job.log"
    code = f"""if True:
        from types import SimpleNamespace
        from workflow.scripts.job import Job
        fields = dict(output=["model"], log=[{str(log_path)!r}], config=dict(gpu=True))
        with Job(SimpleNamespace(**fields, resources=dict(gpu=1))):
            print("started")"""
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    assert "error: This job has a GPU (CUDA_VISIBLE_DEVICES=99)" in log_path.read_text()


def test_gpu_locks_are_exclusive(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # So that it is restored after the test.
    gpu_ids, third = ["3", "5", "7"], []

    def acquire_two_gpus():
        with acquire_gpus(2, gpu_ids, tmp_path) as acquired:
            third.extend(acquired)

    with acquire_gpus(1, gpu_ids, tmp_path) as first:
        with acquire_gpus(2, gpu_ids, tmp_path) as second:
            (thread := threading.Thread(target=acquire_two_gpus)).start()
            thread.join(0.5)
            assert (first, second, third) == (["3"], ["5", "7"], [])
        thread.join()
    assert third == ["5", "7"]
