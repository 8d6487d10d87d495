"""Loading a tokenizer, and tokenizing dialogs."""

import pytest
import transformers

from tests.helpers import tokenize_dialogs
from vdpcr.batching.tokenizer import BERT_REQUIRED_TOKENS, DialogTokenizer
from vdpcr.errors import InputError


def test_special_tokens_in_dialog_are_tokenized_as_text(model, tmp_path):
    dialogs = tokenize_dialogs({1: ("a [SEP] [MASK]", [("is", None, ["no"])])}, model, tmp_path)
    caption = dialogs.get_tokens(dialogs.get_utterance_indices(1))[0].tolist()
    assert caption.count(model.tokenizer.sep_id) == 1 and model.tokenizer.mask_id not in caption


def test_tokenizer_loads_from_hugging_face_directory(tmp_path):
    token_ids = {token: index for index, token in enumerate([*BERT_REQUIRED_TOKENS, "dog"])}
    transformers.BertTokenizer(token_ids).save_pretrained(tmp_path)
    assert DialogTokenizer.load(tmp_path).backend.get_vocab() == token_ids
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    with pytest.raises(InputError, match="must map cls_token"):
        DialogTokenizer.load(tmp_path)
