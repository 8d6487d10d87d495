"""The choice of attention kernel and micro-batch size for a GPU, whose properties are mocks."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from benchmarks.workload import FULL_SIZE_CONFIG
from tests.helpers import TRAINING_CONFIG, generate_dialogs, tokenize_dialogs
from vdpcr.batching.prefetch import map_tensors
from vdpcr.errors import InputError
from vdpcr.models.model import create_empty_model
from vdpcr.training.loop import train
from vdpcr.training.memory import compute_token_budget
from vdpcr.training.objectives.dense import DenseObjective

GIB = 2**30
CUDA = torch.device("cuda")
# The paper's model, reading the test store's features.
PAPER_CONFIG = msgspec.structs.replace(FULL_SIZE_CONFIG, feature_size=24)
needs_cuda_build = pytest.mark.skipif(
    not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch"
)


def create_fake_tensor(tensor):
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=CUDA)


def move_to_fake_gpu(model, fake_mode):
    weights = model.state_dict()
    with fake_mode:
        model.load_state_dict({n: create_fake_tensor(w) for n, w in weights.items()}, assign=True)
    return model


def set_free_memory(monkeypatch, free_bytes):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 11 * GIB))


@pytest.mark.parametrize(
    ("device", "dtype", "capability", "head_count", "expected"),
    [
        ("cuda", torch.bfloat16, (8, 0), 12, True),
        ("cuda", torch.float32, (9, 0), 12, False),
        ("cuda", torch.bfloat16, (7, 5), 12, False),
        ("cuda", torch.bfloat16, (9, 0), 2, False),
        ("cpu", torch.bfloat16, (9, 0), 12, False),
    ],
)
def test_varlen_attention_requires_bfloat16_and_ampere(
    model, monkeypatch, device, dtype, capability, head_count, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    config = msgspec.structs.replace(FULL_SIZE_CONFIG, num_attention_heads=head_count)
    backbone = create_empty_model(config, model.tokenizer).backbone
    assert backbone.supports_varlen_attention(torch.device(device), dtype) == expected


def test_cpu_budget_defaults_to_4_gb(model):
    paper_model = create_empty_model(PAPER_CONFIG, model.tokenizer)
    assert compute_token_budget(paper_model) == 4 * GIB // (50 * 768 * 18)
    assert compute_token_budget(paper_model, activation_memory_gb=1) == GIB // (50 * 768 * 18)


def test_train_applies_activation_memory_and_kernel_choice(model, store, tmp_path):
    dialogs = tokenize_dialogs(generate_dialogs(dialog_count=1), model, tmp_path, dense=True)
    objective, token_counts = DenseObjective(model, [dialogs], store, {}), []
    objective.collator = replace(objective.collator, use_varlen_attention=True)
    model.backbone.register_forward_pre_hook(
        lambda _, args: token_counts.append(len(args[0].input_ids))
    )
    train(model, objective, TRAINING_CONFIG, precision="float32", activation_memory_gb=0.002)
    assert not objective.collator.use_varlen_attention
    assert max(token_counts) <= objective.max_batch_tokens < sum(token_counts) / 2


@needs_cuda_build
def test_gpu_without_memory_for_optimizer_state_raises(model, monkeypatch):
    paper_model = move_to_fake_gpu(
        create_empty_model(PAPER_CONFIG, model.tokenizer), FakeTensorMode()
    )
    set_free_memory(monkeypatch, 2 * GIB)
    with pytest.raises(InputError, match=r"2\.0 GB free"):
        compute_token_budget(paper_model)


@needs_cuda_build
@pytest.mark.parametrize(
    ("scoring", "use_varlen"), [("per_candidate", False), ("shared", False), ("shared", True)]
)
def test_saved_activations_fit_11_gb_gpu(model, store, tmp_path, monkeypatch, scoring, use_varlen):
    """Counts the tensors saved for the backward pass of a full micro-batch of long dialogs."""
    config, fake_mode = msgspec.structs.replace(PAPER_CONFIG, scoring=scoring), FakeTensorMode()
    paper_model = move_to_fake_gpu(create_empty_model(config, model.tokenizer), fake_mode)
    weight_bytes = sum(weight.nbytes for weight in paper_model.parameters())
    usable_bytes = int(10.5 * GIB)  # The CUDA context takes the rest.
    set_free_memory(monkeypatch, usable_bytes - weight_bytes)
    max_batch_tokens = compute_token_budget(paper_model, use_varlen)

    rounds = [("a " * 30, "no", None)] * 8 + [("is it", None, [f"{'no ' * 3}{n}" for n in "ab"])]
    dialogs = tokenize_dialogs({1: ("a girl", rounds)}, model, tmp_path)
    inputs, _ = paper_model.template.build_round_inputs(dialogs, 0, range(9), dialogs.options[0])
    item = inputs[0]._replace(candidates=[np.array([9, 9])] * (32 if scoring == "shared" else 1))
    collator = replace(paper_model.backbone.create_collator(store), use_varlen_attention=use_varlen)
    batch = collator.collate(
        collator.split_batches([item] * 100, max_batch_tokens, balance=False)[0]
    )
    storages = {}

    def record_storage(tensor):
        storages[id(tensor.untyped_storage())] = tensor.untyped_storage()

    with (
        fake_mode,
        torch.autograd.graph.saved_tensors_hooks(record_storage, lambda _: None),
        torch.autocast("cuda", torch.bfloat16, enabled=False),
    ):
        torch.set_autocast_enabled("cuda", use_varlen)  # Autocast itself would look for a GPU.
        paper_model.train()(map_tensors(create_fake_tensor, batch))
    for weight in paper_model.parameters():
        storages.pop(id(weight.untyped_storage()), None)
    activation_bytes = sum(storage.nbytes() for storage in storages.values())
    # Weights, gradients and AdamW's two moments.
    available_bytes = usable_bytes - 4 * weight_bytes
    assert 0.4 * available_bytes < activation_bytes < 0.85 * available_bytes
