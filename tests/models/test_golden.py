"""Converted checkpoints reproduce the outputs of the authors' released code."""

import json

import numpy as np
import pytest
import torch

from tests.helpers import GOLDEN, optimize_for_cpu
from vdpcr.batching.masking import Mask
from vdpcr.batching.spans import SpanCandidates, collate_spans
from vdpcr.batching.template import EncoderInput
from vdpcr.inference.head_selection import compute_attention_maps
from vdpcr.inference.rank import score_rounds
from vdpcr.inference.resolve import decode_span_clusters
from vdpcr.models.outputs import OutputSelection
from vdpcr.training.losses import compute_nsp_loss

VILBERT = json.loads((GOLDEN / "vilbert_expected.json").read_text())
VD_BERT = json.loads((GOLDEN / "vdbert_expected.json").read_text())
POSITIVE = VILBERT["one_sequence"]


def assert_matches(actual, expected):
    actual = actual.detach().numpy() if isinstance(actual, torch.Tensor) else np.asarray(actual)
    assert actual.shape == np.shape(expected)
    assert (np.abs(actual - expected) <= 1e-4 * np.maximum(1, np.abs(expected))).all()


def compute_nsp_logits(model, dialogs, store, history):
    """[options, 2]: the classifier's output, of which a score keeps only the difference."""
    inputs, score_indices = model.template.build_round_inputs(
        dialogs, 0, history, dialogs.options[0]
    )
    outputs, classifier = [], model.backbone.nsp_head.classifier
    with classifier.register_forward_hook(lambda _, __, output: outputs.append(output)):
        model(model.backbone.create_collator(store, dialogs).collate(inputs))
    (logits,) = outputs
    return logits[score_indices]


@pytest.fixture(params=["trainable", "frozen"])
def model_variant(request, model):
    return optimize_for_cpu(model) if request.param == "frozen" else model


@pytest.fixture
def positive_input(model, golden_dialogs):
    options = golden_dialogs.options[0, 2:3]
    return model.template.build_round_inputs(golden_dialogs, 0, range(4), options).inputs[0]


@pytest.fixture
def batch(model, golden_dialogs, store, positive_input):
    return model.backbone.create_collator(store, golden_dialogs).collate([positive_input])


@pytest.mark.parametrize(
    ("case", "rule", "history"),
    [
        ("nsp_logits", "all", [0, 1, 2, 3]),
        ("nsp_logits_caption_and_round_2_only", "crf_cap", [0, 2]),
        ("nsp_logits_no_caption_round_2_only", "crf", [2]),
    ],
)
def test_nsp_logits(model, golden_dialogs, store, case, rule, history):
    frozen = optimize_for_cpu(model.copy_with_config(history=rule))
    expected = np.array(VILBERT[case])
    scores = score_rounds(frozen, golden_dialogs, store, {(1, 4): [2]})
    assert_matches(scores.values[0], expected[:, 0] - expected[:, 1])
    assert_matches(compute_nsp_logits(frozen, golden_dialogs, store, history), expected)


def test_input_ids(positive_input, batch, golden_dialogs):
    assert batch.input_ids.tolist() == POSITIVE["input_ids"]
    assert batch.token_type_ids.tolist() == POSITIVE["segment_ids"]
    candidates = SpanCandidates(golden_dialogs, positive_input, include_answer=True)
    assert candidates.speaker_ids.tolist() == POSITIVE["coref"]["speaker_ids"]


@pytest.mark.parametrize("select_all", [False, True])
def test_head_outputs(model_variant, batch, select_all):
    other_outputs = dict.fromkeys(["scores", "pooled_states", "token_states"], select_all)
    heads = model_variant.config.coreference_config.heads
    output = model_variant.backbone(batch, OutputSelection(heads=heads, **other_outputs))
    assert_matches(output.head_outputs, POSITIVE["head_features"])


def test_attention_maps(model_variant, batch):
    (attention,) = compute_attention_maps(model_variant, batch)
    assert_matches(attention[3, 2, 5], POSITIVE["attention_layer3_head2_row5"])


def test_masked_losses(model, positive_input, batch, store):
    expected = POSITIVE["masked"]
    token_indices = np.array(expected["token_positions"])
    region_indices = np.array(expected["region_rows_zeroed"]) - 1  # Row 0 is the whole image.
    masks = {
        "token": [Mask(token_indices, np.full(3, model.tokenizer.mask_id))],
        "region": [Mask(region_indices, np.ones(2, bool))],
    }
    model.backbone.create_collator(store).apply_masks(batch, [positive_input], masks)

    output = model(batch)
    assert_matches(output.masked_losses["token"] / 3, expected["token_loss"])
    assert_matches(output.masked_losses["region"] / 2, expected["region_loss"])
    assert_matches(compute_nsp_loss(output.scores[None]), expected["nsp_loss_as_correct"])


def test_span_head(model_variant, positive_input, batch, golden_dialogs):
    expected = POSITIVE["coref"]
    candidates = SpanCandidates(golden_dialogs, positive_input, include_answer=True)
    bounds = np.column_stack([candidates.span_starts, candidates.span_ends])
    assert bounds.tolist() == expected["spans"]

    spans = collate_spans([candidates], batch, model_variant.span_head.pruning)
    output = model_variant(batch, spans).coreference
    assert_matches(output.mention_scores, expected["mention_scores"])
    assert bounds[output.top_spans.numpy()].tolist() == expected["kept_spans"]
    for index, expected_scores in enumerate(expected["antecedent_scores"]):
        text_order = output.antecedents[index, :index].argsort()
        assert_matches(output.antecedent_scores[index, 1:][text_order], expected_scores)
    (clusters,) = decode_span_clusters(output, spans)
    assert [bounds[cluster].tolist() for cluster in clusters] == expected["clusters"]


def test_vd_bert_inputs(vd_bert, golden_dialogs, store):
    context = vd_bert.template.build_question_context(golden_dialogs, (1, 4), range(4), 0)
    collator = vd_bert.backbone.create_collator(store, golden_dialogs)
    batch = collator.collate([EncoderInput(context, [])])
    assert_matches(batch.images.regions.locations, VD_BERT["geometry"])
    expected_ids = VD_BERT["context_ids"]
    text_positions = [0, *range(37, len(expected_ids))]
    assert batch.position_ids[36:].tolist() == text_positions
    assert batch.input_ids[36:].tolist() == [expected_ids[index] for index in text_positions]


def test_vd_bert_nsp_logits(vd_bert, golden_dialogs, store):
    frozen, expected = optimize_for_cpu(vd_bert), np.array(VD_BERT["nsp_logits"])
    scores = score_rounds(frozen, golden_dialogs, store)
    assert_matches(scores.values[0], expected[:, 1] - expected[:, 0])
    assert_matches(compute_nsp_logits(frozen, golden_dialogs, store, range(4)).flip(1), expected)


def test_vd_bert_generative_scores(vd_bert, golden_dialogs, store):
    frozen = optimize_for_cpu(vd_bert.copy_with_config(scoring="generative"))
    scores = score_rounds(frozen, golden_dialogs, store)
    assert_matches(scores.values[0], VD_BERT["generative_scores"])
