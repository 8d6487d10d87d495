"""Copying and freezing a model, and the feature stores that it accepts."""

import pytest
import torch

import vdpcr
from vdpcr.errors import InputError
from vdpcr.features.store import FeatureStore, Regions, write_store
from vdpcr.models.config import CoreferenceConfig
from vdpcr.models.optimization import optimize_for_inference


def test_optimize_for_inference_does_not_modify_model(model):
    expected = {name: weight.clone() for name, weight in model.state_dict().items()}
    optimize_for_inference(model, "bfloat16")
    torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_copy_with_config_initializes_only_new_weights(ranker):
    coreference_config = CoreferenceConfig(16, 6, [])
    torch.use_deterministic_algorithms(True)  # Uninitialized memory is then filled with NaN.
    try:
        copy = ranker.copy_with_config(vocab_size=999, coreference_config=coreference_config)
    finally:
        torch.use_deterministic_algorithms(False)
    source = ranker.state_dict()
    for name, weight in copy.state_dict().items():
        assert weight.isfinite().all()
        if name in source and source[name].shape == weight.shape and "span_head" not in name:
            assert weight.equal(source[name])
        elif weight.ndim > 1:
            assert weight.std() > 0


def test_converted_checkpoint_refuses_store_without_boxes(
    model, vd_bert, golden_directory, store, tmp_path
):
    path = tmp_path / "store"
    write_store(path, [("test", Regions(1, store.read(1, "features")))])
    store_without_boxes = FeatureStore(path)
    for converted in (model, vd_bert):
        with pytest.raises(InputError, match="store: no boxes"):
            converted.backbone.create_collator(store_without_boxes)
    with pytest.raises(InputError, match="no boxes"):
        vdpcr.load(golden_directory, features=path).rank(["a dog", "is it"], ["no"], 1)
    trained = model.copy_with_config(extractor=store_without_boxes.extractor)
    assert trained.backbone.create_collator(store_without_boxes)
