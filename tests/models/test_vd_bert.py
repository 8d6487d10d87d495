"""VD-BERT's template, region inputs and masking."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch

from tests.helpers import JOINT_CONFIG, generate_dialogs, tokenize_dialogs
from vdpcr.batching.spans import SpanCandidates
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.data.mentions import Mention
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore, Regions, write_store
from vdpcr.models.backbones.vd_bert import read_image
from vdpcr.models.model import Model


@pytest.mark.parametrize(("history", "prefix"), [([], ""), ([3], "[unused2] is it sunny ? no ")])
def test_text_only_input_with_pruned_history(vd_bert, golden_dialogs, history, prefix):
    model, options = vd_bert.copy_with_config(feature_size=None), golden_dialogs.options[0, :1]
    inputs, _ = model.template.build_round_inputs(golden_dialogs, 0, history, options)
    batch = model.backbone.create_collator(None, golden_dialogs).collate(inputs)
    tokens = [model.tokenizer.backend.id_to_token(id_) for id_ in batch.input_ids.tolist()]
    suffix = "[unused2] does it have a tail ? [unused3] yes [SEP]"
    assert " ".join(tokens) == f"[CLS] [SEP] {prefix}{suffix}"
    assert batch.position_ids.tolist() == list(range(len(tokens)))
    assert batch.token_type_ids.tolist() == [0, 0] + [1] * (len(tokens) - 2)


def test_mentions_exclude_template_tokens(vd_bert, golden_dialogs):
    item = vd_bert.template.build_dialog_input(golden_dialogs, 1, last_utterance=2)
    spans = SpanCandidates(golden_dialogs, item)
    mentions = [spans.get_mention(index) for index in range(len(spans.span_starts))]
    assert mentions.count(None) == len(["[CLS]", "[SEP]", "[unused2]", "?", "[SEP]"])
    (pronoun_index,) = np.flatnonzero(spans.get_cluster_ids([[Mention(1, 3, 6)]]))
    assert mentions[pronoun_index].get_text(golden_dialogs.get_utterances(1)) == "she"


def test_locations_without_class_probabilities(store, tmp_path):
    expected, foreground = read_image(store, 1).locations, store.read(1, "class_probs")[:, 1:]
    unlabeled = Regions(1, store.read(1, "features"), store.read(1, "boxes"))
    labeled = replace(
        unlabeled, classes=foreground.argmax(axis=1), class_scores=foreground.max(axis=1)
    )
    for name, regions, column_count in (("unlabeled", unlabeled, 5), ("labeled", labeled, 7)):
        write_store(tmp_path / name, [("test", regions)])
        actual = read_image(FeatureStore(tmp_path / name), 1).locations
        np.testing.assert_allclose(actual, expected * (np.arange(7) < column_count))


def test_class_index_weight_is_initialized_to_zero(vd_bert):
    model = vd_bert.copy_with_config(feature_size=None).copy_with_config(feature_size=8)
    weight = model.backbone.region_embeddings.location_proj.weight
    assert weight.any(dim=0).tolist() == [True] * 5 + [False, True]


def test_tokenizer_without_marker_tokens_is_refused(vd_bert, store):
    tokenizer = DialogTokenizer.from_wordpieces(["[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    with pytest.raises(InputError, match="unused2"):
        Model(vd_bert.config, tokenizer).backbone.create_collator(store)


def test_masking_follows_bert_and_skips_negatives(vd_bert, store, tmp_path):
    dialogs = tokenize_dialogs(generate_dialogs(1, 4, option_count=100), vd_bert, tmp_path)
    template, collator = vd_bert.template, vd_bert.backbone.create_collator(store, dialogs)
    inputs, _ = template.build_round_inputs(dialogs, 3, range(4), dialogs.options[3])
    batch, positive_indices = collator.collate(inputs), np.arange(0, 100, 2)
    original_ids = batch.input_ids.clone()
    config = msgspec.structs.replace(JOINT_CONFIG, masked_tokens=0.5)
    masks = collator.sample_masks(inputs, positive_indices, config, np.random.default_rng(0))
    collator.apply_masks(batch, inputs, masks)

    indices, targets = batch.masked_tokens.indices.numpy(), batch.masked_tokens.targets
    replacements, mask_id = batch.input_ids[indices], vd_bert.tokenizer.mask_id
    assert torch.equal(targets, original_ids[indices])
    assert not np.isin(targets, template.marker_ids).any()
    assert not np.isin(indices, batch.images.token_indices).any()
    assert (replacements == mask_id).float().mean() == pytest.approx(0.8, abs=0.03)
    assert (replacements == targets).float().mean() == pytest.approx(0.1, abs=0.03)
    input_indices = batch.text_starts.searchsorted(indices, side="right") - 1
    is_answer = indices - batch.text_starts[input_indices] >= len(inputs[0].context.input_ids)
    assert set(input_indices[is_answer] % 2) == {0}
