"""How the prefetch workers handle signals."""

import os
import signal

import torch

from tests.helpers import CPU
from vdpcr.batching.prefetch import prefetch


def test_workers_ignore_sigterm():
    def prepare_job(job):
        os.kill(os.getpid(), signal.SIGTERM)
        return torch.tensor([job])

    loader = prefetch(prepare_job, range(5), CPU, ignore_sigterm=True, worker_count=1)
    assert [int(item) for item in loader] == list(range(5))
