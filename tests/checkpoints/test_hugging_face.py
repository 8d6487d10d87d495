"""Converting Hugging Face encoders that have BERT's architecture."""

import pytest
import torch
import transformers

from tests.helpers import GOLDEN, optimize_for_cpu
from vdpcr.checkpoints.converters.hugging_face import convert_pretrained_encoder
from vdpcr.errors import InputError
from vdpcr.models.outputs import OutputSelection

MODEL_TYPES = ["bert", "roberta", "xlm-roberta", "distilbert"]


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize("legacy_format", [False, True])
@torch.no_grad()
def test_logits_match_transformers(model_type, legacy_format, golden_dialogs, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"hidden_dim" if model_type == "distilbert" else "intermediate_size": 24}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=44, initializer_range=0.3, **sizes
    )
    reference = transformers.AutoModelForMaskedLM.from_config(config).eval()
    reference.save_pretrained(tmp_path)
    if legacy_format:
        (tmp_path / "model.safetensors").unlink()
        state_dict = {
            key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weight
            for key, weight in reference.state_dict().items()
        }
        torch.save(state_dict, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    tokens = (GOLDEN / "vocab.txt").read_text().split()
    token_ids = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(token_ids).save_pretrained(tmp_path)

    model = convert_pretrained_encoder(str(tmp_path))
    item = model.template.build_dialog_input(golden_dialogs, 1)
    batch = model.backbone.create_collator(None).collate([item])
    output = optimize_for_cpu(model).backbone(batch, OutputSelection(token_states=True))
    actual = model.backbone.compute_token_logits(output.token_states)
    options = {} if model_type == "distilbert" else {"token_type_ids": batch.token_type_ids[None]}
    expected = reference(batch.input_ids[None], **options).logits[0]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_unsupported_architecture_is_refused(tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"unsupported encoder \(model_type 'gpt2'\)"):
        convert_pretrained_encoder(str(tmp_path))


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_encoder_without_tokenizer_files_is_refused(tmp_path, model_type):
    transformers.AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no tokenizer vocabulary"):
        convert_pretrained_encoder(str(tmp_path))


def test_tokenizer_larger_than_embedding_is_refused(tmp_path):
    transformers.BertConfig(vocab_size=10).save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text((GOLDEN / "vocab.txt").read_text())
    with pytest.raises(InputError, match="44 tokens, but the model's vocab_size is 10"):
        convert_pretrained_encoder(str(tmp_path))
