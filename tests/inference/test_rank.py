"""Scores are invariant to option order, batching and future rounds."""

import numpy as np
import pytest

from tests.helpers import CPU, generate_dialogs, optimize_for_cpu, tokenize_dialogs
from vdpcr.batching.prefetch import prefetch
from vdpcr.errors import InputError
from vdpcr.inference import rank
from vdpcr.inference.rank import score_rounds
from vdpcr.inference.resolve import find_coreferent_rounds
from vdpcr.models.optimization import optimize_for_inference


@pytest.fixture
def score_dialogs(store, tmp_path):
    def compute_scores(model, content):
        return score_rounds(model, tokenize_dialogs(content, model, tmp_path), store).values

    return compute_scores


def map_rounds(function, content):
    return {id_: (caption, function(rounds)) for id_, (caption, rounds) in content.items()}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_scores_are_invariant_to_option_order(ranker, score_dialogs, precision):
    def reverse_options(rounds):
        return [(question, answer, options[::-1]) for question, answer, options in rounds]

    frozen, content = optimize_for_inference(ranker, precision, CPU), generate_dialogs()
    reversed_scores = score_dialogs(frozen, map_rounds(reverse_options, content))
    assert np.array_equal(reversed_scores[:, ::-1], score_dialogs(frozen, content))


@pytest.mark.parametrize("max_words", [9, 60])
def test_batched_scores_match_single_candidate_scores(ranker, score_dialogs, max_words):
    """With long utterances, the history is truncated differently for a round's candidates."""
    frozen, content = optimize_for_cpu(ranker), generate_dialogs(max_words=max_words)
    batched = score_dialogs(frozen, content).reshape(4, 4, -1)
    assert batched.std(axis=2).min() > 1e-4
    for image_id, round_id in ((1, 1), (2, 3), (4, 4)):
        caption, rounds = content[image_id]
        history = [(question, answer, None) for question, answer, _ in rounds[: round_id - 1]]
        question, _, options = rounds[round_id - 1]
        expected = [
            score_dialogs(frozen, {image_id: (caption, [*history, (question, None, [option])])})
            for option in options
        ]
        actual = batched[image_id - 1, round_id - 1]
        np.testing.assert_allclose(actual, np.ravel(expected), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("rule", ["all", "crf", "crf_cap"])
def test_scores_ignore_utterances_after_question(model, store, tmp_path, rule):
    def add_pronouns(rounds):
        return [(f"is it {question} she", answer, options) for question, answer, options in rounds]

    def replace_future(rounds):
        question, answer, options = rounds[3]
        other_answer = next(option for option in options if option != answer)
        _, other_rounds = generate_dialogs(round_count=2, seed=1)[1]
        return [*rounds[:3], (question, other_answer, options), *other_rounds]

    frozen = optimize_for_cpu(model.copy_with_config(history=rule))
    resolver, results = optimize_for_cpu(model), []
    original = map_rounds(add_pronouns, generate_dialogs(dialog_count=12, round_count=6))
    for content in (original, map_rounds(replace_future, original)):
        dialogs = tokenize_dialogs(content, model, tmp_path)
        round_indices = np.flatnonzero(dialogs.round_ids == 4)
        keys = [dialogs.get_round_key(index) for index in round_indices]
        coreferent_rounds = find_coreferent_rounds(resolver, dialogs, store, keys)
        scores = score_rounds(frozen, dialogs, store, coreferent_rounds, round_indices)
        results.append((coreferent_rounds, scores.values.tolist()))
    assert results[0] == results[1]


def test_answer_over_max_length_is_refused(model, score_dialogs):
    content = {1: ("a girl", [("is", None, [" ".join(["no"] * 300)])])}
    with pytest.raises(InputError, match="image 1, round 1: 304 tokens"):
        score_dialogs(optimize_for_cpu(model), content)


def test_bfloat16_scores_have_no_ties(ranker, score_dialogs):
    frozen = optimize_for_inference(ranker, "bfloat16", CPU)
    scores = score_dialogs(frozen, generate_dialogs(1, 4, option_count=100))
    assert [len(np.unique(round_scores)) for round_scores in scores] == [100] * 4


def test_many_candidates_are_scored_in_bounded_batches(ranker, score_dialogs, monkeypatch):
    frozen, content = optimize_for_cpu(ranker), generate_dialogs(1, 2, option_count=120)
    expected, token_counts_by_job = score_dialogs(frozen, content), []

    def record_jobs(*arguments):
        for job in prefetch(*arguments):
            token_counts_by_job.append([len(batch.input_ids) for batch in job.batches])
            yield job

    monkeypatch.setattr(rank, "prefetch", record_jobs)
    monkeypatch.setattr(rank, "compute_inference_token_budget", lambda model: 300)
    monkeypatch.setattr(rank, "_MIN_CHUNK_TOKENS", 300)
    monkeypatch.setattr(rank, "_OPTIONS_PER_JOB_ROUND", 1)
    np.testing.assert_allclose(score_dialogs(frozen, content), expected, atol=1e-5, rtol=1e-5)
    token_counts = [count for counts in token_counts_by_job for count in counts]
    assert max(token_counts) <= 300
    assert max(map(sum, token_counts_by_job)) < sum(token_counts) / 2
