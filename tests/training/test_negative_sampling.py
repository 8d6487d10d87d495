"""Sampling a round's negatives, and the logQ correction."""

import msgspec
import numpy as np
import pytest
import torch

from tests.helpers import JOINT_CONFIG, WORDS, tokenize_dialogs
from vdpcr.training.losses import compute_softmax_loss
from vdpcr.training.negative_sampling import NegativeSampler
from vdpcr.training.objectives.ranking import RankingObjective

GROUND_TRUTH_COUNTS = np.array([20, 10, 4, 2, 1, 1, 1, 1])
OPTIONS = WORDS[: len(GROUND_TRUTH_COUNTS)]


@pytest.fixture
def dialogs(model, tmp_path):
    """Every round has the same text and options, so only an answer's frequency can be learned."""
    answers = np.repeat(OPTIONS, GROUND_TRUTH_COUNTS).tolist()
    content = {
        image_id: (WORDS[0], [(WORDS[1], answer, OPTIONS) for answer in answers[image_id - 1 :: 4]])
        for image_id in range(1, 5)
    }
    return tokenize_dialogs(content, model, tmp_path)


def sample_options(dialogs, negative_count, power, epochs):
    """Indices into OPTIONS and their `log_q`, both [epochs * rounds, 1 + negatives]."""
    sampler, rng = NegativeSampler(dialogs, negative_count, power), np.random.default_rng(0)
    round_indices = np.tile(np.arange(len(dialogs.rounds)), epochs)
    samples = [sampler.sample(index, rng) for index in round_indices]
    _, options, log_q = map(np.array, zip(*samples, strict=True))
    return (options[..., None] == dialogs.options[0]).argmax(axis=-1), log_q


@pytest.mark.parametrize("power", [0, 0.5])
@pytest.mark.parametrize("negative_count", [1, 6, 7, 20])
def test_ground_truth_is_first_and_options_are_distinct(dialogs, negative_count, power):
    indices, log_q = sample_options(dialogs, negative_count, power, epochs=1)
    assert indices[:, 0].tolist() == dialogs.gt_indices.tolist()
    expected_count = min(negative_count + 1, len(OPTIONS))
    assert {len(set(sample)) for sample in indices.tolist()} == {expected_count}
    assert log_q.any() == (power > 0 and negative_count < 7)


def test_frequent_answers_are_sampled_more_often(dialogs):
    indices, _ = sample_options(dialogs, 2, 0.9, epochs=50)
    sample_counts = np.bincount(indices[indices[:, 0] == 7, 1:].ravel())
    assert sample_counts[0] > sample_counts[2] > sample_counts[6]


def test_corrected_loss_is_minimal_at_true_frequencies(dialogs):
    indices, log_q = map(torch.from_numpy, sample_options(dialogs, 2, 0.9, epochs=200))

    def compute_max_gradient(correction):
        scores = torch.tensor(np.log(GROUND_TRUTH_COUNTS), requires_grad=True)
        compute_softmax_loss(scores[indices] - correction).backward()
        return scores.grad.abs().max() / len(indices)

    assert compute_max_gradient(log_q) < 0.005
    assert compute_max_gradient(0) > 0.03


def test_shared_context_loss_applies_log_q_correction(model, dialogs, store):
    config = msgspec.structs.replace(
        JOINT_CONFIG, wrong_answers=3, masked_tokens=0, masked_regions=0, favour_common=0.5
    )
    model = model.copy_with_config(scoring="shared").eval()
    objective = RankingObjective(model, dialogs, store, config, 0)
    (micro_batch,) = objective.prepare_step(np.arange(4), 0, np.random.default_rng(0))
    assert micro_batch.log_q.std() > 0
    scores = model(micro_batch.batch).scores[micro_batch.score_indices]
    expected = compute_softmax_loss(scores - micro_batch.log_q) / 4
    torch.testing.assert_close(objective.compute_losses(micro_batch)["answer"], expected)
