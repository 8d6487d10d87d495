"""The CUDA path matches the CPU path. All tests that need a GPU's kernels are in this file."""

import subprocess
import sys
import warnings
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch

from tests.helpers import (
    ROOT,
    TRAINING_CONFIG,
    create_objective,
    generate_dialogs,
    generate_labels,
    optimize_for_cpu,
    tokenize_dialogs,
)
from vdpcr.batching.attention_layouts import AttentionGroups, build_layout
from vdpcr.batching.prefetch import move_to_device, prefetch
from vdpcr.inference.head_selection import compute_head_margins
from vdpcr.inference.rank import score_rounds
from vdpcr.inference.resolve import resolve_dialogs
from vdpcr.models.attention import compute_attention
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.training.loop import train
from vdpcr.training.objectives.dense import DenseObjective

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda")


@pytest.fixture
def dialogs(model, tmp_path):
    content = generate_dialogs(dialog_count=12, round_count=10)
    return tokenize_dialogs(content, model, tmp_path, dense=True)


def prepare_micro_batches(objective):
    (micro_batches,) = prefetch(
        lambda indices: objective.prepare_step(indices, 0, np.random.default_rng(0)),
        [np.arange(4)],
        objective.model.device,
    )
    return micro_batches


def compute_gradient(objective):
    objective.model.zero_grad()
    torch.manual_seed(0)
    for micro_batch in prepare_micro_batches(objective):
        sum(objective.compute_losses(micro_batch).values()).backward()
    gradients = [parameter.grad for parameter in objective.model.parameters()]
    return torch.cat([gradient.flatten().cpu() for gradient in gradients if gradient is not None])


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_scores_match_cpu(ranker, dialogs, store, precision, tolerance):
    round_indices = np.tile(np.arange(120), 10)  # Enough jobs to start prefetch workers.
    expected = score_rounds(optimize_for_cpu(ranker), dialogs, store).values[round_indices]
    gpu_model = optimize_for_inference(ranker, precision, CUDA)
    actual = score_rounds(gpu_model, dialogs, store, round_indices=round_indices).values
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance)


def test_clusters_and_margins_match_cpu(ranker, dialogs, store):
    cpu_model, gpu_model = optimize_for_cpu(ranker), optimize_for_inference(ranker, "float32", CUDA)
    assert resolve_dialogs(gpu_model, dialogs, store) == resolve_dialogs(cpu_model, dialogs, store)
    labels = generate_labels(dialogs)
    np.testing.assert_allclose(
        compute_head_margins(gpu_model, dialogs, labels, store),
        compute_head_margins(cpu_model, dialogs, labels, store),
        atol=1e-5,
    )


def test_gradient_matches_cpu(ranker, dialogs, store):
    expected = compute_gradient(create_objective(ranker, dialogs, store))
    actual = compute_gradient(create_objective(ranker.to(CUDA), dialogs, store))
    assert (actual - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_dropout_mask_is_reused_in_backward_pass(model, dtype):
    """The output is linear in the values, so <output, its gradient> = <values, their gradient>."""
    lengths = np.array([5, 70, 33, 140])
    use_varlen = model.backbone.supports_varlen_attention(CUDA, dtype)
    layout = move_to_device(build_layout(AttentionGroups(lengths, lengths), use_varlen), CUDA)
    queries = torch.randn(248, 2, 16, device=CUDA, dtype=dtype, requires_grad=True)
    keys_values = torch.randn(248, 2, 2, 16, device=CUDA, dtype=dtype, requires_grad=True)
    output = compute_attention(queries, keys_values, layout, 0.5)
    output.backward(output.detach())
    inner_product = (keys_values[:, 1].float() * keys_values.grad[:, 1]).sum()
    assert inner_product.item() == pytest.approx(output.float().square().sum().item(), rel=0.02)


def test_training_step_does_not_synchronize(ranker, dialogs, store):
    objective = create_objective(ranker.to(CUDA).train(), dialogs, store)
    use_varlen = ranker.backbone.supports_varlen_attention(CUDA, torch.bfloat16)
    objective.collator = replace(objective.collator, use_varlen_attention=use_varlen)
    (micro_batch,) = prepare_micro_batches(objective)
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            loss = sum(objective.compute_losses(micro_batch).values())
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_training_reduces_dense_loss(ranker, dialogs, store):
    objective = DenseObjective(ranker.to(CUDA), [dialogs], store, {})

    def compute_loss():
        micro_batches = prepare_micro_batches(objective)
        return sum(objective.compute_losses(batch)["dense"].item() for batch in micro_batches)

    initial_loss = compute_loss()
    config = msgspec.structs.replace(TRAINING_CONFIG, epochs=12, dropout=0.0)
    train(ranker, objective, config, activation_memory_gb=0.005)
    objective.collator = ranker.backbone.create_collator(store)  # The loss below is in float32.
    assert compute_loss() < initial_loss


def test_gpu_check_passes_without_initializing_cuda():
    code = """if True:
        import torch
        from vdpcr.steps.gpus import check_gpus_usable
        check_gpus_usable(1)
        assert not torch.cuda.is_initialized()"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
