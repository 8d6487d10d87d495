"""A job's GPUs: exclusive allocation on a workstation, and a check that CUDA can use them."""

import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vdpcr.errors import InputError

_SLURM_GPU_VARIABLES = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
_NO_VISIBLE_DEVICES = ("", "-1", "NoDevFiles")
_NVML_ERROR_LIB_RM_VERSION_MISMATCH = 18


@contextmanager
def acquire_gpus(count: int, gpu_ids: Sequence[str], lock_directory: Path) -> Iterator[list[str]]:
    """Wait for `count` of the GPUs, and hide the others from CUDA, which must not be initialized.

    A GPU is held by a file lock, which is released however the process ends.
    """
    lock_directory.mkdir(parents=True, exist_ok=True)
    while True:
        with ExitStack() as locks:
            acquired: list[str] = []
            for gpu_id in gpu_ids:
                if len(acquired) < count:
                    with suppress(Timeout):
                        lock_path = lock_directory / gpu_id.replace("/", "_")
                        locks.enter_context(FileLock(lock_path, blocking=False))
                        acquired.append(gpu_id)
            if len(acquired) == min(count, len(gpu_ids)):
                os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(acquired)
                yield acquired
                return
        # The jitter keeps two jobs that each hold some of the GPUs from retrying in lockstep.
        time.sleep(0.1 + os.getpid() % 97 / 500)


def check_gpus_usable(requested_count: int) -> None:
    """Raise InputError if the job requested a GPU and has one, but CUDA cannot run on it.

    Torch would fall back to the CPU. On a machine without a GPU that is correct, and this passes.
    """
    if not requested_count or not (assignment := _find_gpu_assignment()):
        return
    import torch  # noqa: F401  # The child inherits the import, which the job needs anyway.

    # The check runs in a child process: training forks, which CUDA forbids once it is initialized.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        try:
            executor.submit(_run_test_kernels, requested_count).result()
        except (RuntimeError, AssertionError) as error:  # A CPU build raises AssertionError.
            raise InputError(
                f"This job has a GPU ({assignment}), but torch cannot use it: {error}\n"
                "Install a driver and a torch build that match the GPU, or run on the CPU with "
                "`--config gpu=false`."
            ) from error


def _find_gpu_assignment() -> str | None:
    """What shows that this process has a GPU, independently of CUDA; None if it has no GPU."""
    if (devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return None if devices.strip() in _NO_VISIBLE_DEVICES else f"CUDA_VISIBLE_DEVICES={devices}"
    for name in _SLURM_GPU_VARIABLES:
        if devices := os.environ.get(name):
            return f"{name}={devices}"
    if not shutil.which("nvidia-smi"):
        return None
    result = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True)
    first_line = result.stdout.strip().partition("\n")[0]
    # After a driver upgrade without a reboot, the GPU is present but cannot be listed.
    if first_line.startswith("GPU ") or result.returncode == _NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return f"nvidia-smi: {first_line}"
    return None


def _run_test_kernels(gpu_count: int) -> None:
    """Initialization fails with an old driver, and a kernel on a GPU that the build lacks."""
    import torch

    torch.cuda.init()
    for index in range(min(gpu_count, torch.cuda.device_count())):
        torch.ones(1, device=torch.device("cuda", index)).item()
