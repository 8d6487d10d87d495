"""Data-parallel processes on one machine, which divide each step and each validation."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessException, start_processes

from vdpcr.errors import InputError


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_local_slice(length: int) -> slice:
    """This process's part of a list. It is empty for some if the list is short."""
    rank, world_size = get_rank(), get_world_size()
    return slice(length * rank // world_size, length * (rank + 1) // world_size)


def all_gather_object[T](local_value: T) -> list[T]:
    """Each process's value. This is a barrier for the processes, but does not synchronize a GPU."""
    values = [local_value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, local_value)
    return values


def map_distributed[T](function: Callable[[np.ndarray], list[T]], items: np.ndarray) -> list[T]:
    """`function(items)`, with each item computed by one process."""
    local_items = items[get_local_slice(len(items))]
    local_results = function(local_items) if len(local_items) else []
    return [result for results in all_gather_object(local_results) for result in results]


@contextmanager
def handle_sigterm(handler: Callable[[], object]) -> Iterator[None]:
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def launch_processes(process_count: int, function: Callable[[], object]) -> None:
    """Run `function` in `process_count` processes, or in one per GPU if there are fewer GPUs.

    The processes are forked, so call this before torch has computed anything.
    """
    gpu_count = torch.cuda.device_count()
    if (world_size := min(process_count, gpu_count or process_count)) == 1:
        function()
        return
    errors: Any = multiprocessing.get_context("fork").SimpleQueue()

    def run_worker(rank: int, rendezvous_path: Path) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]  # The loopback interface.
        torch.set_num_threads(max(1, torch.get_num_threads() // world_size))
        if rank:
            logging.disable()
        if gpu_count:
            torch.cuda.set_device(rank)
        backend = "cpu:gloo,cuda:nccl" if gpu_count else "gloo"
        dist.init_process_group(backend, rendezvous_path.as_uri(), rank=rank, world_size=world_size)
        try:
            function()
        except InputError as error:
            errors.put(error)
            raise
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as directory:
        process_context = start_processes(
            run_worker,
            (Path(directory) / "rendezvous",),
            world_size,
            join=False,
            start_method="fork",
        )

        def forward_sigterm() -> None:
            for process in process_context.processes:
                with suppress(ProcessLookupError):
                    process.terminate()

        try:
            with handle_sigterm(forward_sigterm):
                while not process_context.join(grace_period=5):
                    pass
        except ProcessException:
            if errors.empty():
                raise
            raise errors.get() from None
