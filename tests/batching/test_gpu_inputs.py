"""Batches for a GPU, checked without one."""

import pickle
import time
from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

from tests.helpers import (
    CPU,
    JOINT_CONFIG,
    create_objective,
    generate_dialogs,
    generate_labels,
    tokenize_dialogs,
)
from vdpcr.batching.prefetch import SharedMemoryBuffer, map_tensors, prefetch
from vdpcr.errors import InputError
from vdpcr.models import attention
from vdpcr.training.objectives.ranking import CoreferenceSupervision, RankingObjective


def compute_reference_attention(queries, keys_values, layout, dropout_rate):
    """Variable-length attention on a CPU, one group at a time."""
    outputs = []
    bounds = (pairwise(offsets.tolist()) for offsets in (layout.cu_seqlens_q, layout.cu_seqlens_k))
    for query_bounds, key_bounds in zip(*bounds, strict=True):
        group_queries = queries[slice(*query_bounds)].transpose(0, 1)
        keys, values = keys_values[slice(*key_bounds)].permute(1, 2, 0, 3)
        assert group_queries.shape[1] <= layout.max_seqlen_q
        assert keys.shape[1] <= layout.max_seqlen_k
        outputs.append(F.scaled_dot_product_attention(group_queries, keys, values))
    return torch.cat(outputs, dim=1).transpose(0, 1)


@pytest.mark.parametrize("scoring", ["per_candidate", "shared"])
@pytest.mark.parametrize("masked", [True, False])
def test_varlen_batch_from_shared_memory_matches_bucketed_losses(
    model, store, tmp_path, monkeypatch, scoring, masked
):
    monkeypatch.setattr(attention, "_compute_varlen_attention", compute_reference_attention)
    model = model.copy_with_config(scoring=scoring).eval()
    dialogs = tokenize_dialogs(generate_dialogs(), model, tmp_path)
    rates = {} if masked else {"masked_tokens": 0, "masked_regions": 0}
    config = msgspec.structs.replace(JOINT_CONFIG, wrong_answers=12, **rates)
    coreference = CoreferenceSupervision(generate_labels(dialogs), 1, 1)
    objective = RankingObjective(model, dialogs, store, config, 0, coreference)
    (bucketed,) = objective.prepare_step(np.arange(4), 0, np.random.default_rng(0))
    objective.collator = replace(objective.collator, use_varlen_attention=True)
    buffer = SharedMemoryBuffer()
    message = buffer.write_batch(objective.prepare_step(np.arange(4), 0, np.random.default_rng(0)))
    (varlen,) = buffer.read_batch(*pickle.loads(pickle.dumps(message)), CPU)
    torch.testing.assert_close(
        objective.compute_losses(varlen), objective.compute_losses(bucketed), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(("device", "use_autocast"), [("cuda", True), ("cpu", False)])
def test_varlen_step_runs_on_fake_tensors(ranker, store, tmp_path, device, use_autocast):
    """Fake tensors raise on mixed devices, and on host reads, which would synchronize a GPU."""
    if device == "cuda" and not torch.backends.cuda.is_built():
        pytest.skip("needs a CUDA build of torch")
    dialogs = tokenize_dialogs(generate_dialogs(), ranker, tmp_path)
    objective = create_objective(ranker.train(), dialogs, store)
    objective.collator = replace(objective.collator, use_varlen_attention=True)
    (micro_batch,) = objective.prepare_step(np.arange(4), 0, np.random.default_rng(0))

    def create_fake(tensor):
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)

    state_dict = ranker.state_dict()
    with FakeTensorMode():
        fake_state_dict = {name: create_fake(weight) for name, weight in state_dict.items()}
        ranker.load_state_dict(fake_state_dict, assign=True)
        with torch.autocast(device, torch.bfloat16, enabled=False):
            torch.set_autocast_enabled(device, use_autocast)  # `enabled=True` would need a GPU.
            loss = sum(objective.compute_losses(map_tensors(create_fake, micro_batch)).values())
        assert (loss.device.type, loss.dtype) == (device, torch.float32)
        if device == "cpu":  # A backward pass would initialize CUDA.
            loss.backward()
            assert ranker.backbone.text_encoder.layers[0].kv_proj.weight.grad is not None


@pytest.mark.parametrize("worker_count", [0, 1, 2])
def test_prefetch_workers_do_not_overwrite_unread_batches(worker_count):
    def prepare_job(job):
        time.sleep(0.02 * (job % 7 == 0))
        return [torch.full((job, 3), job).T, torch.tensor(job % 2 == 0), torch.ones(100_000) * job]

    actual = list(prefetch(prepare_job, range(40), CPU, worker_count=worker_count))
    torch.testing.assert_close(actual, [prepare_job(job) for job in range(40)])


def test_batch_larger_than_shared_memory_buffer_is_refused():
    with pytest.raises(InputError, match="Reduce `batch_size`"):
        list(prefetch(lambda job: torch.zeros(1).expand(2**29), range(2), CPU, worker_count=1))
