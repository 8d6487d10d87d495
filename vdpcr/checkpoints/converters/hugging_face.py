"""A text-only model from a pretrained Hugging Face encoder."""

import pickle
from pathlib import Path
from typing import Any

import torch
import transformers

from vdpcr.batching.tokenizer import BERT_SPECIAL_TOKENS, DialogTokenizer
from vdpcr.checkpoints.converters import bert, modernbert
from vdpcr.checkpoints.converters.checkpoint_files import read_tensors
from vdpcr.checkpoints.converters.state_dict import StateDictConverter
from vdpcr.errors import InputError
from vdpcr.models.backbones.vd_bert import MARKER_TOKENS
from vdpcr.models.config import ModelConfig
from vdpcr.models.model import Model

CONVERTERS = {**dict.fromkeys(bert.WEIGHT_NAMES, bert), "modernbert": modernbert}
"""By `model_type`. Each module has `is_supported` and `convert_weights`."""


def convert_pretrained_encoder(name: str) -> Model:
    """Load an encoder by Hub id or directory. An MLM head that it lacks is initialized randomly."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        source = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        family = CONVERTERS.get(source.model_type)
        if not family or not family.is_supported(source):
            raise InputError(
                f"{name}: unsupported encoder (model_type {source.model_type!r}). Use one of type "
                f"{', '.join(CONVERTERS)}, with that type's usual activation, biases and positions."
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        _check_tokenizer(name, tokenizer, source.vocab_size)
        pretrained, loading_info = _load_masked_lm(name, source)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name}: cannot be loaded ({error}). Give a Hugging Face model's id or directory."
        ) from error

    # Transformers initializes missing weights randomly. Only the heads may lack theirs.
    prefix = f"{pretrained.base_model_prefix}."
    missing = {key for key in loading_info["missing_keys"] if key.startswith(prefix)}
    weights = {key: value for key, value in pretrained.state_dict().items() if key not in missing}
    converter = StateDictConverter(name, weights)
    fields = family.convert_weights(converter, source)
    config = ModelConfig(
        vocab_size=source.vocab_size,
        hidden_size=source.hidden_size,
        num_hidden_layers=source.num_hidden_layers,
        num_attention_heads=source.num_attention_heads,
        max_length=min(fields["max_position_embeddings"], 256),
        can_rank=False,
        **fields,
    )
    # An added token that is not special would be matched in a dialog's text.
    if markers := [token for token in MARKER_TOKENS if token in tokenizer.get_added_vocab()]:
        tokenizer.backend_tokenizer.add_special_tokens(markers)
    special_tokens = {role: str(getattr(tokenizer, role)) for role in BERT_SPECIAL_TOKENS}
    model = Model(config, DialogTokenizer(tokenizer.backend_tokenizer, special_tokens))
    model.load_state_dict(model.state_dict() | converter.target_state_dict)
    return model.eval()


def _check_tokenizer(name: str, tokenizer: Any, vocab_size: int) -> None:
    # Without tokenizer files, transformers builds a tokenizer that has only special tokens.
    tokens = tokenizer.get_vocab().keys() - set(tokenizer.all_special_tokens)
    if not any(token.isalnum() for token in tokens):
        raise InputError(
            f"{name}: no tokenizer vocabulary, so every word would be {tokenizer.unk_token}. "
            "Add the model's tokenizer.json or vocab.txt to the directory."
        )
    if len(tokenizer) > vocab_size:
        raise InputError(
            f"{name}: the tokenizer has {len(tokenizer)} tokens, but the model's vocab_size is "
            f"{vocab_size}. Use the tokenizer that the model was trained with."
        )


def _load_masked_lm(name: str, config: Any) -> Any:
    from_pretrained = transformers.MODEL_FOR_MASKED_LM_MAPPING[type(config)].from_pretrained
    options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
    try:
        return from_pretrained(name, **options)
    except pickle.UnpicklingError:  # Old encoders, such as SpanBERT, have torch's legacy format.
        path = transformers.utils.cached_file(name, transformers.utils.WEIGHTS_NAME)
        return from_pretrained(None, state_dict=read_tensors(Path(path)), **options)


def fetch_published_tokenizer(cased: bool) -> DialogTokenizer:
    """The tokenizer of the released checkpoints: VD-BERT's is cased, and ViLBERT's is not."""
    name = "google-bert/bert-base-cased" if cased else "google-bert/bert-base-uncased"
    try:
        return DialogTokenizer(transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer)
    except OSError as error:
        raise InputError(f"{name}: cannot be fetched. Give its vocab.txt with --vocab.") from error
