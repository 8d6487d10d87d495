"""Each metric on a case whose expected value is derived in the test's comments."""

import math

import numpy as np
import pytest

from tests.helpers import write_visdial_file
from vdpcr.data.scores import RankedRound
from vdpcr.data.visdial import read_visdial
from vdpcr.data.vispro import Document, Pronoun
from vdpcr.metrics.pronouns import compute_pronoun_metrics
from vdpcr.metrics.ranking import compute_ndcg, compute_ranking_metrics

OPTIONS = [f"answer {index}" for index in range(12)]
WORDS = "a young girl and a red dog is she by the cat it"
GIRL, DOG, SHE, CAT, IT = (0, 2), (4, 6), (8, 8), (10, 11), (12, 12)


def evaluate_ranks(directory, ground_truth_ranks):
    """One dialog of one round for each rank. Option j has rank j + 1."""
    content = {
        image_id: ("a girl", [("is it", OPTIONS[rank - 1], OPTIONS)])
        for image_id, rank in enumerate(ground_truth_ranks)
    }
    dialogs = read_visdial(write_visdial_file(directory / "dialogs.json", content))
    ranked_rounds = [RankedRound(image_id, 1, list(range(1, 13))) for image_id in content]
    return compute_ranking_metrics(ranked_rounds, dialogs)


def evaluate_clusters(pronouns, clusters):
    document = Document("dl:val:1", 1, [WORDS], WORDS.split(), [], [], pronouns)
    return compute_pronoun_metrics([document], [clusters])


def test_ndcg_uses_log2_discount_and_relevant_count_as_cutoff():
    # Three options are relevant. In rank order the gains are 0.5, 0, 1; 0.2 is past the cutoff.
    actual = compute_ndcg(np.array([3, 1, 2, 4, 5]), np.array([1, 0.5, 0, 0.2, 0]))
    assert actual == pytest.approx((0.5 + 0 + 1 / 2) / (1 + 0.5 / math.log2(3) + 0.2 / 2))


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("r1", 1 / 6),
        ("r5", 3 / 6),
        ("r10", 5 / 6),
        ("mean_rank", 35 / 6),
        ("mrr", (1 + 1 / 2 + 1 / 5 + 1 / 6 + 1 / 10 + 1 / 11) / 6),
    ],
)
def test_rank_metrics_at_each_cutoff(tmp_path, metric, expected):
    metrics = evaluate_ranks(tmp_path, [1, 2, 5, 6, 10, 11])
    assert metrics[metric] == pytest.approx(expected)


def test_confidence_level_is_95_percent(tmp_path):
    # R@1 is 0.5 over 400 dialogs, so its standard error is 0.025 and the interval 0.5 +- 0.049.
    # At 90% it would be 0.5 +- 0.041, and at 99% 0.5 +- 0.064.
    metrics = evaluate_ranks(tmp_path, [1, 2] * 200)
    assert metrics["intervals"]["r1"] == pytest.approx([0.451, 0.549], abs=0.004)


@pytest.mark.parametrize(
    ("mentions", "predicted_count", "correct_count"),
    [
        pytest.param([GIRL], 1, 1, id="exact"),
        pytest.param([(2, 2)], 1, 1, id="inside the phrase"),
        pytest.param([(0, 3)], 1, 1, id="contains the phrase"),
        pytest.param([(2, 3)], 0, 0, id="partial overlap"),
        pytest.param([DOG], 1, 0, id="incorrect candidate"),
        pytest.param([CAT], 0, 0, id="not a candidate"),
        pytest.param([(1, 2), (2, 2)], 1, 1, id="candidate is used once"),
        pytest.param([IT], 0, 0, id="pronoun is skipped"),
    ],
)
def test_pronoun_matching(mentions, predicted_count, correct_count):
    pronoun = Pronoun(SHE, [GIRL, DOG, IT], [GIRL], 0)
    metrics = evaluate_clusters([pronoun], [[*mentions, SHE]])
    assert metrics["predicted_pairs"] == predicted_count
    assert metrics["correct_pairs"] == correct_count


def test_pronoun_precision_recall_and_f1():
    # "she" predicts two pairs, of which one is correct. "it" is in no cluster and has two gold
    # pairs. "by" has no antecedent in the dialog (reference type 1), so it predicts no pair.
    candidates = [GIRL, DOG, CAT]
    pronouns = [
        Pronoun(SHE, candidates, [GIRL], 0),
        Pronoun(IT, candidates, [DOG, CAT], 0),
        Pronoun((9, 9), candidates, [], 1),
    ]
    metrics = evaluate_clusters(pronouns, [[(9, 9), CAT], [GIRL, DOG, SHE]])
    actual = [metrics[name] for name in ("precision", "recall", "f1")]
    assert actual == pytest.approx([1 / 2, 1 / 3, 2 / 5])
