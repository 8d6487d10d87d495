"""The contract of every backbone, on each text encoder and in each of its scoring modes.

The tests use only the Backbone, Model, Template and Collator interfaces. To cover a new backbone,
add one entry to TINY_BACKBONES.
"""

import re
from collections.abc import Callable, Collection
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np
import pytest
import torch

from tests.helpers import CPU, GOLDEN, JOINT_CONFIG, generate_dialogs, tokenize_dialogs
from tests.tiny_vlms import get_tiny_vlm
from vdpcr.batching.template import EncoderInput
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.config import ImageStreamConfig
from vdpcr.features.encoders.vlm import PROCESSOR_OPTIONS
from vdpcr.models.backbones import BACKBONES
from vdpcr.models.config import ModelConfig
from vdpcr.models.model import Model
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.models.outputs import OutputSelection
from vdpcr.models.text_encoders import TEXT_ENCODERS

# The ModelConfig fields that each text encoder needs, in addition to TEXT_CONFIG.
TINY_TEXT_ENCODERS = {
    "bert": {},
    "modernbert": {"rope_thetas": [1000.0, 10.0, 10.0], "sliding_windows": [None, 6, 6]},
}


class TinyBackbone(NamedTuple):
    scoring_modes: list[str]
    masked_losses: set[str]
    variants: Collection[str]
    create: Callable
    """From (backbone, variant, scoring, pytest's request) to a model and its feature store."""


def create_masked_lm(backbone, text_encoder, scoring, request):
    store, fields = request.getfixturevalue("store"), TINY_TEXT_ENCODERS[text_encoder]
    start = msgspec.structs.replace(
        TEXT_CONFIG, backbone=backbone, text_encoder=text_encoder, scoring=scoring, **fields
    )
    config = BACKBONES[backbone].adapt_config(start, store, IMAGE_STREAM)
    return Model(config, DialogTokenizer.read_wordpieces(GOLDEN / "vocab.txt")), store


def create_vlm(backbone, family, scoring, request):
    vlm = get_tiny_vlm(family, request.getfixturevalue("tmp_path_factory"))
    return vlm.model.copy_with_config().requires_grad_(True), vlm.store


TINY_BACKBONES = {
    "vilbert": TinyBackbone(
        ["per_candidate", "shared"], {"token", "region"}, TINY_TEXT_ENCODERS, create_masked_lm
    ),
    "vd_bert": TinyBackbone(
        ["per_candidate", "shared", "generative"], {"token"}, TINY_TEXT_ENCODERS, create_masked_lm
    ),
    "vlm": TinyBackbone(["generative"], set(), PROCESSOR_OPTIONS, create_vlm),
}
TEXT_CONFIG = ModelConfig(
    vocab_size=44,
    max_position_embeddings=256,
    hidden_size=24,
    num_hidden_layers=3,
    num_attention_heads=4,
    intermediate_size=20,
)
IMAGE_STREAM = ImageStreamConfig(
    width=10, heads=2, feed_forward=14, co_width=18, co_heads=3, layers=2
)

CASES = [
    f"{name}-{variant}-{scoring}"
    for name, tiny in TINY_BACKBONES.items()
    for variant, scoring in product(tiny.variants, tiny.scoring_modes)
]
# VD-BERT's generative scores are log-likelihoods, and have no head to scale.
SCALABLE_CASES = [case for case in CASES if not re.fullmatch("vd_bert-.*-generative", case)]
HEADS = list(product(range(TEXT_CONFIG.num_hidden_layers), range(TEXT_CONFIG.num_attention_heads)))
TOLERANCE = {"atol": 1e-5, "rtol": 1e-5}


@pytest.fixture(params=CASES)
def case(request):
    name, variant, scoring = request.param.split("-")
    torch.manual_seed(0)
    return TINY_BACKBONES[name].create(name, variant, scoring, request)


@pytest.fixture
def model(case):
    for parameter in case[0].parameters():  # Weights that start at zero would disable a path.
        parameter.data += 0.1 * torch.randn_like(parameter)
    return case[0].eval()


@pytest.fixture
def image_store(case):
    return case[1]


@pytest.fixture
def dialogs(model, tmp_path):
    """Three dialogs of three rounds. Their lengths and their images' region counts differ."""
    return tokenize_dialogs(generate_dialogs(3, 3), model, tmp_path)


@pytest.fixture
def collator(model, image_store, dialogs):
    return model.backbone.create_collator(image_store, dialogs)


@pytest.fixture
def round_inputs(model, dialogs):
    """For one round of each dialog, the inputs that score its options."""
    return [build_inputs(model, dialogs, key) for key in ((1, 3), (2, 1), (3, 2))]


@pytest.fixture
def candidate_inputs(round_inputs):
    return [item for inputs in round_inputs for item in inputs]


@pytest.fixture
def dialog_inputs(model, dialogs):
    return [model.template.build_dialog_input(dialogs, image_id) for image_id in (1, 2, 3)]


def build_inputs(model, dialogs, key):
    index = dialogs.round_indices[key]
    options = dialogs.options[index]
    return model.template.build_round_inputs(dialogs, index, range(key[1]), options).inputs


@torch.no_grad()
def compute_scores(model, image_store, inputs):
    return model(model.backbone.create_collator(image_store).collate(inputs)).scores


def compute_outputs(model, batch, **selection):
    """The selected outputs, by their names in OutputSelection."""
    output = model.backbone(batch, OutputSelection(**selection))
    output.attention_maps = list(output.attention_maps or ())
    return {name: getattr(output, name.replace("heads", "head_outputs")) for name in selection}


def compute_sensitivity(model, output):
    """[weights]: the absolute gradient of a random projection of `output`."""
    projection, parameters = (output * torch.randn_like(output)).sum(), list(model.parameters())
    gradients = torch.autograd.grad(
        projection, parameters, retain_graph=True, materialize_grads=True
    )
    return torch.cat([gradient.flatten() for gradient in gradients]).abs()


def test_every_backbone_and_text_encoder_has_tiny_model():
    assert TINY_BACKBONES.keys() == BACKBONES.keys()
    assert TINY_TEXT_ENCODERS.keys() == TEXT_ENCODERS.keys()


def test_output_shapes(model, collator, candidate_inputs):
    config, batch, heads = model.config, collator.collate(candidate_inputs), [(0, 1), (2, 0)]
    selection = OutputSelection(scores=True, pooled_states=True, token_states=True, heads=heads)
    output, token_count = model.backbone(batch, selection), len(batch.input_ids)
    assert output.scores.shape == (sum(len(item.candidates) for item in candidate_inputs),)
    assert output.scores.dtype == torch.float32 and output.scores.isfinite().all()
    assert output.token_states.shape == (token_count, config.hidden_size)
    assert output.head_outputs.shape == (token_count, len(heads) * config.head_size)
    expected_pooled_states = output.token_states[batch.attention.pooled_indices]
    torch.testing.assert_close(output.pooled_states, expected_pooled_states, **TOLERANCE)
    logits = model.backbone.compute_token_logits(output.token_states)
    assert logits.shape == (token_count, config.vocab_size)
    assert output.masked_losses == {}


@pytest.mark.parametrize("has_candidates", [True, False])
@pytest.mark.parametrize("heads", [[(0, 3), (1, 2), (1, 0)], [(2, 1)]], ids=["early", "last"])
def test_outputs_are_invariant_to_selection(
    model, collator, candidate_inputs, dialog_inputs, has_candidates, heads
):
    batch = collator.collate(candidate_inputs if has_candidates else dialog_inputs)
    selection = {"pooled_states": True, "token_states": True, "heads": heads}
    selection["scores" if has_candidates else "attention_maps"] = True
    expected = compute_outputs(model, batch, **selection)
    for name, value in selection.items():
        actual = compute_outputs(model, batch, **{name: value})
        torch.testing.assert_close(actual, {name: expected[name]}, **TOLERANCE)


def test_scores_are_invariant_to_batching(model, image_store, round_inputs, candidate_inputs):
    expected = torch.cat(
        [
            compute_scores(model, image_store, [EncoderInput(context, [candidate])])
            for context, candidates in candidate_inputs
            for candidate in candidates
        ]
    )
    assert expected.view(3, -1).std(dim=1).min() > 1e-3
    by_round = torch.cat([compute_scores(model, image_store, inputs) for inputs in round_inputs])
    torch.testing.assert_close(by_round, expected, **TOLERANCE)
    torch.testing.assert_close(
        compute_scores(model, image_store, candidate_inputs), expected, **TOLERANCE
    )


def test_scores_depend_on_image(model, image_store, round_inputs):
    inputs = round_inputs[0]
    # Images 5 and 9 differ only in their features.
    first, second = (
        compute_scores(
            model,
            image_store,
            [item._replace(context=item.context._replace(image_id=id_)) for item in inputs],
        )
        for id_ in (5, 9)
    )
    # A constant offset would not change the ranking.
    assert (first - second).std() > 1e-4


def test_scores_depend_on_history(model, image_store, tmp_path):
    scores = []
    for answer in ("yes she is", "red and blue"):
        rounds = [("is she young", answer, None), ("is it sunny", None, ["no", "yes it is", "a"])]
        dialogs = tokenize_dialogs({1: ("a girl", rounds)}, model, tmp_path)
        scores.append(compute_scores(model, image_store, build_inputs(model, dialogs, (1, 2))))
    assert (scores[0] - scores[1]).std() > 1e-4


def test_attention_maps_are_probabilities(model, collator, dialog_inputs):
    """A row may sum to less than 1, since the attention to image tokens is omitted."""
    config, selection = model.config, OutputSelection(attention_maps=True)
    maps = model.backbone(collator.collate(dialog_inputs), selection).attention_maps
    for item, actual in zip(dialog_inputs, maps, strict=True):
        size = item.token_count
        assert actual.shape == (config.num_hidden_layers, config.num_attention_heads, size, size)
        assert (actual >= 0).all()
        assert actual.sum(dim=-1).min() > 0 and actual.sum(dim=-1).max() <= 1 + 1e-5
        (expected,) = model.backbone(collator.collate([item]), selection).attention_maps
        torch.testing.assert_close(actual, expected, **TOLERANCE)


def test_head_outputs_follow_selection_order(model, collator, dialog_inputs):
    batch, heads = collator.collate(dialog_inputs), [(0, 2), (2, 3), (2, 0)]
    expected = [compute_outputs(model, batch, heads=[head])["heads"] for head in heads]
    actual = compute_outputs(model, batch, heads=heads)["heads"]
    torch.testing.assert_close(actual, torch.cat(expected, dim=1), **TOLERANCE)


def test_attention_maps_and_head_outputs_share_indices(model, collator, dialog_inputs):
    """A head's output depends on all weights behind its own map and behind earlier layers' maps.

    Every other map depends on some weight, such as its query projection, that the output does not.
    """
    batch = collator.collate(dialog_inputs[:1])
    (maps,) = compute_outputs(model, batch, attention_maps=True)["attention_maps"]
    # The threshold excludes rounding errors, such as the gradient of a key's bias.
    map_weights = {head: compute_sensitivity(model, maps[head]) > 1e-4 for head in HEADS}
    for head in HEADS:
        output = compute_outputs(model, batch, heads=[head])["heads"]
        is_unused = compute_sensitivity(model, output) == 0
        actual = [other for other in HEADS if not (map_weights[other] & is_unused).any()]
        assert actual == [other for other in HEADS if other[0] < head[0] or other == head]


def test_masked_losses_are_finite_and_differentiable(model, collator, candidate_inputs):
    batch, positive_indices = collator.collate(candidate_inputs), np.array([0])
    config = msgspec.structs.replace(JOINT_CONFIG, masked_tokens=0.3)
    rng = np.random.default_rng(0)
    masks = collator.sample_masks(candidate_inputs, positive_indices, config, rng)
    assert all(len(input_masks) == len(candidate_inputs) for input_masks in masks.values())
    collator.apply_masks(batch, candidate_inputs, masks)
    output = model.train()(batch)
    expected_names = TINY_BACKBONES[model.config.backbone].masked_losses
    assert output.masked_losses.keys() == masks.keys() == expected_names
    assert output.scores.isfinite().all()
    for loss in output.masked_losses.values():
        assert loss.shape == () and loss.isfinite() and loss > 0
        sensitivity = compute_sensitivity(model, loss)
        assert sensitivity.isfinite().all()
        # The gradient reaches the layers, and not only an output head.
        assert (sensitivity > 0).float().mean() > 0.25


@pytest.mark.parametrize("case", SCALABLE_CASES, indirect=True)
def test_scale_scores_multiplies_scores(model, image_store, candidate_inputs):
    expected = 0.25 * compute_scores(model, image_store, candidate_inputs)
    model.backbone.scale_scores(0.25)
    torch.testing.assert_close(compute_scores(model, image_store, candidate_inputs), expected)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_optimize_for_inference_preserves_scores(
    model, image_store, candidate_inputs, precision, tolerance
):
    expected = compute_scores(model, image_store, candidate_inputs)
    actual = compute_scores(
        optimize_for_inference(model, precision, CPU), image_store, candidate_inputs
    )
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_save_and_load_preserve_scores(model, image_store, candidate_inputs, tmp_path):
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.config == model.config
    expected = compute_scores(model, image_store, candidate_inputs)
    torch.testing.assert_close(compute_scores(loaded, image_store, candidate_inputs), expected)
