"""Reading and converting released checkpoints."""

import json
import random

import msgspec
import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import GOLDEN, MaliciousPickle, write_json
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.checkpoints.converters.checkpoint_files import read_checkpoint
from vdpcr.checkpoints.converters.released import convert_released_checkpoint
from vdpcr.errors import InputError

PREFIX = "encoder.bert_pretrained."


@pytest.fixture
def state_dict():
    return load_file(GOLDEN / "vilbert_joint.safetensors")


@pytest.fixture
def convert_content(tmp_path):
    def save_and_convert(content, config_path=GOLDEN / "vilbert_config.json", zipped=True):
        torch.save(content, tmp_path / "released", _use_new_zipfile_serialization=zipped)
        tokenizer = DialogTokenizer.read_wordpieces(GOLDEN / "vocab.txt")
        return convert_released_checkpoint(tmp_path / "released", config_path, tokenizer)

    return save_and_convert


def test_phase_1_checkpoint_in_legacy_format(convert_content, state_dict, model):
    content = {"model_state_dict": state_dict, "optimizer_state_dict": {"state": {0: {"step": 3}}}}
    actual = convert_content(content, zipped=False)
    assert actual.config == model.config
    torch.testing.assert_close(actual.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_legacy_format_preserves_views_and_dtypes(tmp_path):
    path, matrix = tmp_path / "legacy", torch.randn(4, 6)
    tensors = torch.nn.BatchNorm1d(3).state_dict(keep_vars=True)
    tensors.update(base=matrix, transposed=matrix.T, strided=matrix[1:, ::2])
    tensors.update(empty=matrix[:0].clone(), boolean=matrix > 0)
    tensors.update(float16=matrix.half(), bfloat16=matrix.bfloat16())
    torch.save(tensors, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_checkpoint(path), dict(tensors), atol=0, rtol=0)


def test_corrupt_legacy_checkpoint_raises_only_input_error(tmp_path):
    path, rng = tmp_path / "legacy", random.Random(0)
    torch.save(torch.nn.Linear(2, 3).state_dict(), path, _use_new_zipfile_serialization=False)
    original, error_count = path.read_bytes(), 0
    for index in range(len(original)):
        path.write_bytes(original[:index] + rng.randbytes(1) + original[index + 1 :])
        try:
            read_checkpoint(path)
        except InputError:
            error_count += 1
    assert error_count > len(original) / 2


def test_visdial_bert_checkpoint(convert_content, state_dict, model):
    backbone_weights = {
        key.removeprefix("encoder."): weight
        for key, weight in state_dict.items()
        if key.startswith(PREFIX)
    }
    actual = convert_content({"model_state_dict": backbone_weights})
    assert actual.config == msgspec.structs.replace(model.config, coreference_config=None)


@pytest.mark.parametrize(
    "key", [f"{PREFIX}bert.encoder.layer.2.output.dense.bias", "genre_embedder.weight"]
)
def test_error_names_missing_key(convert_content, state_dict, key):
    del state_dict[key]
    with pytest.raises(InputError, match=f"released: no tensor {key.removeprefix(PREFIX)}"):
        convert_content(state_dict)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t_biattention_id": [2]}, "unexpected key"),
        ({"t_biattention_id": [2, 9]}, "t_biattention_id"),
        ({"t_biattention_id": []}, "t_biattention_id"),
        ({"num_attention_heads": 5}, "do not divide"),
        ({"heads_for_coref": [{"layer": 1, "heads": [0]}]}, "do not match the config"),
    ],
)
def test_mismatched_config_is_refused(convert_content, state_dict, tmp_path, change, message):
    config = json.loads((GOLDEN / "vilbert_config.json").read_text()) | change
    with pytest.raises(InputError, match=message):
        convert_content(state_dict, write_json(tmp_path / "config.json", config))


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoint_cannot_execute_code(convert_content, tmp_path, zipped):
    content = {"model_state_dict": MaliciousPickle(tmp_path / "executed")}
    with pytest.raises(InputError, match="refused"):
        convert_content(content, zipped=zipped)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.01, 0.5, 0.99])
def test_error_names_truncated_checkpoint(state_dict, model, tmp_path, zipped, fraction):
    path = tmp_path / "released"
    torch.save(state_dict, path, _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match="released: truncated or corrupt checkpoint"):
        convert_released_checkpoint(path, GOLDEN / "vilbert_config.json", model.tokenizer)
