"""Long dialogs are truncated in bounded time, and attention is linear in the candidate count."""

import numpy as np
import pytest

from tests.helpers import generate_dialogs, tokenize_dialogs


@pytest.mark.parametrize("model_fixture", ["model", "vd_bert"])
def test_truncation_work_does_not_grow_with_round_count(
    request, monkeypatch, tmp_path, model_fixture
):
    model, utterance_counts, context_lengths = request.getfixturevalue(model_fixture), [], []
    template, join_utterances = model.template, model.template.join_utterances

    def count_utterances(image_id, utterance_indices, texts):
        utterance_counts[-1] += len(utterance_indices)
        return join_utterances(image_id, utterance_indices, texts)

    monkeypatch.setattr(template, "join_utterances", count_utterances)
    for round_count in (300, 900):
        rounds = [("is it", "no", None)] * (round_count - 1) + [("is it", None, ["no"])]
        dialogs = tokenize_dialogs({1: ("a girl", rounds)}, model, tmp_path)
        utterance_counts.append(0)
        context = template.build_question_context(
            dialogs, (1, round_count), range(round_count), reserved_token_count=2
        )
        context_lengths.append(len(context.input_ids))
        context_lengths.append(template.build_dialog_input(dialogs, 1).token_count)
    assert utterance_counts[0] == utterance_counts[1]
    # A round has five tokens, so one more would not fit.
    assert all(0 <= template.max_length - length < 5 + 2 for length in context_lengths)


def test_truncation_drops_oldest_rounds(model, tmp_path):
    rounds = [(" ".join(["a"] * 49), " ".join(["no"] * 9), None)] * 6
    rounds.append(("is it", None, ["yes", " ".join(["yes"] * 20)]))
    dialogs = tokenize_dialogs({1: ("a girl", rounds)}, model, tmp_path)
    inputs, _ = model.template.build_round_inputs(dialogs, 0, range(7), dialogs.options[0])
    # [CLS], the caption and the question take 7 tokens, and each round takes 60.
    assert [item.token_count for item in inputs] == [7 + 4 * 60 + 2, 7 + 3 * 60 + 21]
    assert inputs[0].context.utterance_indices == [0, *range(5, 14)]
    assert inputs[1].context.utterance_indices == [0, *range(7, 14)]


def test_truncation_drops_caption_last(model, tmp_path):
    rounds = [("is it", "no", None), ("is it", None, ["no"])]
    dialogs = tokenize_dialogs({1: ("a girl", rounds)}, model, tmp_path)
    # [CLS] and the question take 4 tokens, the caption 3 and the first round 5.
    actual = [
        model.template.build_question_context(dialogs, (1, 2), [0, 1], 256 - free).utterance_indices
        for free in (12, 11, 7, 6, 4)
    ]
    assert actual == [[0, 1, 2, 3], [0, 3], [0, 3], [3], [3]]


@pytest.mark.parametrize("scoring", ["shared", "generative"])
def test_shared_context_attention_grows_linearly(vd_bert, store, tmp_path, scoring):
    model, pair_counts = vd_bert.copy_with_config(scoring=scoring), []
    for option_count in (100, 800):
        dialogs = tokenize_dialogs(generate_dialogs(1, 1, option_count), model, tmp_path)
        inputs, _ = model.template.build_round_inputs(dialogs, 0, [0], dialogs.options[0])
        batch = model.backbone.create_collator(store, dialogs).collate(inputs)
        pair_counts.append(np.prod(batch.attention.layout.shapes, axis=1).sum())
    assert pair_counts[1] < 12 * pair_counts[0]
