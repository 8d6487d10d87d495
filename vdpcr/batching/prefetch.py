"""Preparing batches in worker processes, and moving them to the device."""

import copy
import math
import mmap
import signal
from collections.abc import Callable, Generator, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from vdpcr.errors import InputError

_MAX_WORKERS = 4
_PREFETCH_FACTOR = 2
_BUFFER_BYTES = 2**30  # Only the pages that are written take memory.
_ALIGNMENT = 16


def map_tensors(function: Callable[[Any], Any], item: Any, leaf_type: type = Tensor) -> Any:
    """A copy of nested dataclasses, lists and tuples, with `function` applied to each leaf."""
    if isinstance(item, leaf_type):
        return function(item)
    if type(item) in (list, tuple):
        return type(item)(map_tensors(function, child, leaf_type) for child in item)
    if is_dataclass(item):
        mapped = copy.copy(item)
        vars(mapped).update(
            {name: map_tensors(function, child, leaf_type) for name, child in vars(item).items()}
        )
        return mapped
    return item


def move_to_device[T](item: T, device: torch.device) -> T:
    return map_tensors(lambda tensor: tensor.to(device), item)


class TensorMetadata(NamedTuple):
    byte_offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]

    def get_view(self, buffer: Tensor) -> Tensor:
        end = self.byte_offset + math.prod(self.shape) * self.dtype.itemsize
        return buffer[self.byte_offset : end].view(self.dtype).view(self.shape)


class SharedMemoryBuffer:
    """Transfers one batch at a time from a forked worker, in a single copy.

    DataLoader allocates shared memory for each tensor, which costs more than collating does.
    """

    def __init__(self) -> None:
        self._bytes = torch.frombuffer(mmap.mmap(-1, _BUFFER_BYTES), dtype=torch.uint8)

    def write_batch(self, batch: Any) -> tuple[Any, int]:
        """Returns `batch` with TensorMetadata for each tensor, and the bytes written."""
        byte_count = 0

        def write_tensor(tensor: Tensor) -> TensorMetadata:
            nonlocal byte_count
            metadata = TensorMetadata(byte_count, tensor.dtype, tuple(tensor.shape))
            byte_count += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
            if byte_count > len(self._bytes):
                raise InputError("A batch's inputs exceed 1 GiB. Reduce `batch_size`.")
            metadata.get_view(self._bytes).copy_(tensor)
            return metadata

        return map_tensors(write_tensor, batch), byte_count

    def read_batch(self, structure: Any, byte_count: int, device: torch.device) -> Any:
        """The batch on `device`, from what `write_batch` returned."""
        buffer = torch.empty(byte_count, dtype=torch.uint8, pin_memory=device.type == "cuda")
        # Torch would copy with several threads, which compete with the workers.
        buffer.numpy()[:] = self._bytes[:byte_count].numpy()
        buffer = buffer.to(device, non_blocking=True)
        return map_tensors(lambda metadata: metadata.get_view(buffer), structure, TensorMetadata)


def prefetch[Job, T](
    prepare: Callable[[Job], T],
    jobs: Sequence[Job],
    device: torch.device,
    ignore_sigterm: bool = False,
    worker_count: int | None = None,
) -> Generator[T, None, None]:
    """Yield `prepare(job)` for each job in order, on `device`.

    By default only a GPU gets worker processes: on a CPU they would take cores from the model.
    With `ignore_sigterm`, workers outlive a SIGTERM so that the caller can save its state; the
    caller must then close the generator.
    """
    if worker_count is None and device.type == "cpu":
        yield from map(prepare, jobs)
        return

    def run_job(index: int) -> tuple[Any, int] | InputError:
        try:
            return buffers[index % len(buffers)].write_batch(prepare(jobs[index]))
        except InputError as error:  # DataLoader would wrap the message in a traceback.
            return error

    def disable_sigterm(worker_id: int) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    if worker_count is None:
        # Starting workers takes longer than a few jobs do.
        worker_count = min(_MAX_WORKERS, torch.get_num_threads() - 1, len(jobs) // 8)
    # One for each job in flight, and one for the job that is being read.
    buffers = [SharedMemoryBuffer() for _ in range(_PREFETCH_FACTOR * worker_count + 1)]
    loader: DataLoader[Any] = DataLoader(
        range(len(jobs)),  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=run_job,  # type: ignore[arg-type]
        num_workers=worker_count,
        prefetch_factor=_PREFETCH_FACTOR if worker_count else None,
        multiprocessing_context="fork" if worker_count else None,
        worker_init_fn=disable_sigterm if ignore_sigterm else None,
        generator=torch.Generator(),  # The global generator is reserved for dropout.
    )
    for index, result in enumerate(loader):
        if isinstance(result, InputError):
            raise result
        structure, byte_count = result
        yield buffers[index % len(buffers)].read_batch(structure, byte_count, device)
