"""The objectives' micro-batches, loss weights and gradients."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace

from tests.helpers import (
    JOINT_CONFIG,
    create_objective,
    generate_dialogs,
    generate_labels,
    optimize_for_cpu,
    tokenize_dialogs,
)
from vdpcr.training.losses import compute_listnet_loss
from vdpcr.training.objectives.coreference import CoreferenceObjective
from vdpcr.training.objectives.dense import DenseObjective
from vdpcr.training.objectives.ranking import CoreferenceSupervision, Distillation, RankingObjective


@pytest.fixture
def dialogs(model, tmp_path):
    return tokenize_dialogs(generate_dialogs(dialog_count=8), model, tmp_path, dense=True)


def prepare_step(objective, example_count=4, epoch=0):
    return objective.prepare_step(np.arange(example_count), epoch, np.random.default_rng(0))


def iterate_losses(objective, example_count=4):
    for micro_batch in prepare_step(objective, example_count):
        yield sum(objective.compute_losses(micro_batch).values())


def compute_gradient(model, losses):
    """`losses` must be lazy, so that their dropout follows the seed."""
    model.zero_grad()
    torch.manual_seed(0)
    for loss in losses:
        loss.backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def count_saved_values(run_forward):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda x: x):
        run_forward()
    return sum(sizes)


@pytest.mark.parametrize("stage", ["dense", "joint", "shared", "resolver"])
def test_gradient_accumulation_matches_full_batch(model, dialogs, store, stage):
    model = model.copy_with_config(scoring="shared").eval() if stage == "shared" else model
    if stage == "dense":
        objective = DenseObjective(model, [dialogs], store, {})
    elif stage == "resolver":
        objective = CoreferenceObjective(model, [dialogs], generate_labels(dialogs), store, 1)
    else:
        objective = create_objective(model, dialogs, store)
    expected = compute_gradient(model, iterate_losses(objective))
    objective.max_batch_tokens = 150
    micro_batches = prepare_step(objective)
    assert len(micro_batches[0].batches if stage == "dense" else micro_batches) > 1
    actual = compute_gradient(model, iterate_losses(objective))
    assert (actual - expected).norm() < 1e-4 * expected.norm()


def test_activation_checkpointing_is_exact_under_dropout_and_bounds_memory(model, store, tmp_path):
    dialogs = tokenize_dialogs(generate_dialogs(1, 2, 100), model, tmp_path, dense=True)
    objective = DenseObjective(model.train(), [dialogs], store, {})
    objective.max_batch_tokens = 800
    (micro_batch,) = prepare_step(objective, 1)
    token_counts = [
        len(batch.input_ids) + len(batch.images.regions.indices) for batch in micro_batch.batches
    ]
    assert len(token_counts) > 2 and token_counts[0] < token_counts[-1] <= 800
    expected_relevance = dialogs.get_relevance(1).copy()
    expected_relevance[dialogs.gt_indices[1]] = 1
    assert sorted(micro_batch.relevance.tolist()) == sorted(expected_relevance)
    assert sorted(expected_relevance) != sorted(dialogs.get_relevance(1))

    def compute_reference_loss():
        scores = torch.cat([model(batch).scores for batch in micro_batch.batches])
        return compute_listnet_loss(scores[micro_batch.score_indices], micro_batch.relevance)

    expected = compute_gradient(model, (compute_reference_loss() for _ in range(1)))
    actual = compute_gradient(model, iterate_losses(objective, 1))
    assert (actual - expected).norm() < 1e-5 * expected.norm()
    saved_count = count_saved_values(lambda: objective.compute_losses(micro_batch))
    assert saved_count < count_saved_values(compute_reference_loss) / 5


def test_fit_scale_reduces_loss_and_preserves_ranks(model, dialogs, store):
    model.backbone.nsp_head.classifier.weight.data *= 100
    objective = DenseObjective(model, [dialogs], store, {})
    batch = prepare_step(objective)[0].batches[0]
    initial_loss, expected_order = sum(iterate_losses(objective, 8)), model(batch).scores.argsort()
    objective.fit_scale("float32")
    assert sum(iterate_losses(objective, 8)) < initial_loss - 0.1
    assert torch.equal(model(batch).scores.argsort(), expected_order)


def test_coreference_spans_cover_ground_truth_input_of_each_round(model, dialogs, store):
    config = replace(JOINT_CONFIG, masked_tokens=0)
    coreference = CoreferenceSupervision(generate_labels(dialogs), 1, 0)
    objective = RankingObjective(model, dialogs, store, config, 0, coreference)
    expected = [
        model.template.build_dialog_input(dialogs, 1, 2 * round_id).context.input_ids.tolist()
        for round_id in (1, 2, 3, 4)
    ]
    actual = []
    for epoch in range(4):  # Each epoch samples another of the four rounds.
        (micro_batch,) = prepare_step(objective, 1, epoch)
        batch, token_indices = micro_batch.batch, micro_batch.labels.spans.token_indices
        assert micro_batch.score_indices.shape == (1, 2)
        assert token_indices[0] == batch.text_starts[micro_batch.score_indices[0, 0]]
        actual.append(batch.input_ids[token_indices].tolist())
    assert sorted(actual, key=len) == expected


def test_masking_follows_configured_rates(model, dialogs, store):
    objective = RankingObjective(model, dialogs, store, replace(JOINT_CONFIG, wrong_answers=12), 0)
    objective.max_batch_tokens = 10**6
    (micro_batch,) = prepare_step(objective, 8)
    batch, tokenizer = micro_batch.batch, model.tokenizer

    masked, special_ids = batch.masked_tokens, torch.tensor([tokenizer.cls_id, tokenizer.sep_id])
    assert torch.equal(masked.indices, (batch.input_ids == tokenizer.mask_id).nonzero().flatten())
    assert not torch.isin(masked.targets, special_ids).any()
    text_token_count = (~torch.isin(batch.input_ids, special_ids)).sum()
    assert len(masked.indices) / text_token_count == pytest.approx(0.1, abs=0.02)

    images, masked_indices = batch.images, batch.images.masked_regions.indices
    whole_image_indices = images.attention.pooled_indices
    assert not torch.isin(whole_image_indices, masked_indices).any()
    masked_images = torch.bucketize(masked_indices, whole_image_indices).unique()
    assert len(masked_images) == len(whole_image_indices)
    region_count = len(images.regions.indices) - len(whole_image_indices)
    assert len(masked_indices) / region_count == pytest.approx(0.15, abs=0.02)
    assert images.is_zeroed[masked_indices].sum() == images.is_zeroed.sum()
    assert images.is_zeroed.sum() / len(masked_indices) == pytest.approx(0.9, abs=0.05)


def test_masked_weight_scales_token_and_region_losses(model, store, tmp_path):
    dialog = "a young girl and a dog", [("is the dog red", "no", ["no", "yes"])]
    dialogs = tokenize_dialogs({1: dialog, 2: dialog}, model, tmp_path)
    # With zero logits, a token's cross-entropy is ln(vocabulary size), and a region's KL divergence
    # is ln(class count) minus the entropy of its target.
    for weight in (*model.backbone.mlm_head.parameters(), *model.backbone.region_head.parameters()):
        torch.nn.init.zeros_(weight)
    config = replace(JOINT_CONFIG, masked_tokens=0.5, masked_weight=3)
    objective = RankingObjective(model, dialogs, store, config, 0)
    (micro_batch,) = prepare_step(objective, 2)
    targets = micro_batch.batch.images.masked_regions.targets
    divergence = math.log(targets.shape[1]) - torch.special.entr(targets).sum(dim=1).mean().item()
    losses = objective.compute_losses(micro_batch)
    assert losses["token"].item() == pytest.approx(3 * math.log(model.config.vocab_size))
    assert losses["region"].item() == pytest.approx(3 * divergence, rel=1e-2)


def test_distillation_loss_is_cross_entropy_with_teacher(model, dialogs, store):
    student, teacher = model.copy_with_config(scoring="shared").eval(), optimize_for_cpu(model)
    config = replace(JOINT_CONFIG, wrong_answers=5, masked_tokens=0, masked_regions=0)
    distillation = Distillation(teacher, weight=2)
    objective = RankingObjective(student, dialogs, store, config, 0, distillation=distillation)
    (micro_batch,) = prepare_step(objective)
    student_logits = student(micro_batch.batch).scores[micro_batch.score_indices]
    (teacher_batch,), teacher_indices = micro_batch.teacher_inputs
    targets = teacher(teacher_batch).scores[teacher_indices].softmax(dim=1)
    losses = objective.compute_losses(micro_batch)
    torch.testing.assert_close(losses["distillation"], 2 * F.cross_entropy(student_logits, targets))
    torch.testing.assert_close(losses["answer"], -student_logits.log_softmax(dim=1)[:, 0].mean())
