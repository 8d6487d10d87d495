"""Converting the released ViLBERT, VD-PCR and VD-BERT checkpoints."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.checkpoints.converters.checkpoint_files import (
    ReleasedConfig,
    UnsupportedCheckpointError,
    read_checkpoint,
)
from vdpcr.checkpoints.converters.state_dict import (
    BERT_MLM_HEAD_NAMES,
    TEXT_ENCODER,
    StateDictConverter,
)
from vdpcr.checkpoints.converters.vilbert import convert_vilbert
from vdpcr.checkpoints.storage import create_model
from vdpcr.errors import InputError
from vdpcr.io.reading import format_names, read_json
from vdpcr.models.config import ModelConfig
from vdpcr.models.model import Model

_UNUSED_KEY_PATTERN = re.compile(
    r"q_dense[12]|sep_embeddings|token_type_embeddings_extension|predictions\.decoder"
)


def convert_released_checkpoint(
    checkpoint: Path,
    config_path: Path | None,
    tokenizer: DialogTokenizer | None,
    history: str = "all",
    generative: bool = False,
) -> Model:
    """Without `tokenizer`, the one that the checkpoint was published with is fetched."""
    released = read_json(config_path, ReleasedConfig) if config_path else ReleasedConfig()
    converter = StateDictConverter(checkpoint, read_checkpoint(checkpoint))
    is_vd_bert = _detect_backbone(checkpoint, converter.source_state_dict) == "vd_bert"
    if generative and not is_vd_bert:
        raise InputError(f"{checkpoint}: only VD-BERT is generative. Omit --generative.")
    converter.copy_embeddings("bert.embeddings.")
    for index in range(released.num_hidden_layers):
        converter.copy_block(f"{TEXT_ENCODER}layers.{index}.", f"bert.encoder.layer.{index}.")
    converter.copy_mlm_head(*BERT_MLM_HEAD_NAMES)
    fields = (_convert_vd_bert if is_vd_bert else convert_vilbert)(converter, released)
    for key in converter.source_state_dict:
        if key not in converter.used_keys and not _UNUSED_KEY_PATTERN.search(key):
            raise InputError(
                f"{checkpoint}: unexpected key `{key}` in the state dict. Check that --config "
                f"({config_path or 'by default the published one'}) describes this checkpoint."
            )

    vocab_size, hidden_size = converter.get_shape(f"{TEXT_ENCODER}token_embeddings")
    position_count = converter.get_shape(f"{TEXT_ENCODER}position_embeddings")[0]
    config = ModelConfig(
        vocab_size=vocab_size,
        max_position_embeddings=position_count,
        max_length=min(position_count, 256),
        hidden_size=hidden_size,
        num_hidden_layers=released.num_hidden_layers,
        num_attention_heads=released.num_attention_heads,
        intermediate_size=converter.get_shape(f"{TEXT_ENCODER}layers.0.up_proj")[0],
        history=history,
        scoring="generative" if generative else "per_candidate",
        **fields,
    )
    _check_head_counts(checkpoint, config)
    if tokenizer is None:
        # This module imports transformers, which takes seconds.
        from vdpcr.checkpoints.converters.hugging_face import fetch_published_tokenizer

        tokenizer = fetch_published_tokenizer(cased=is_vd_bert)
    if len(tokenizer) != vocab_size:
        raise InputError(
            f"{checkpoint}: made for {vocab_size} wordpieces, but the vocabulary has "
            f"{len(tokenizer)}. Give its own with --vocab."
        )
    return create_model(config, tokenizer, converter.target_state_dict, checkpoint)


def _check_head_counts(checkpoint: Path, config: ModelConfig) -> None:
    pairs = [(config.hidden_size, config.num_attention_heads)]
    if vision := config.vision_config:
        pairs.append((vision.hidden_size, vision.num_attention_heads))
        pairs.append((vision.co_attention_size, vision.num_co_attention_heads))
    for size, head_count in pairs:
        if size % head_count:
            raise InputError(
                f"{checkpoint}: {head_count} attention heads do not divide the hidden size {size}. "
                "Check --config."
            )


def _detect_backbone(checkpoint: Path, keys: Iterable[str]) -> str:
    modules = dict.fromkeys(".".join(key.split(".")[:2]) for key in keys)
    if "vis_embed.0" in modules:
        return "vd_bert"
    if "bert.v_embeddings" in modules and "cls.bi_seq_relationship" in modules:
        return "vilbert"
    is_text_only = "bert.embeddings" in modules and "bert.v_embeddings" not in modules
    description = "a language-only BERT" if is_text_only else "a state dict"
    raise UnsupportedCheckpointError(checkpoint, f"{description} with {format_names(modules)}")


def _convert_vd_bert(converter: StateDictConverter, released: ReleasedConfig) -> dict[str, Any]:
    """Copy the weights that BERT lacks, and return the ModelConfig fields that describe them."""
    names = {
        "region_embeddings.feature_proj": "vis_embed.0",
        "region_embeddings.location_proj": "vis_pe_embed.0",
        "nsp_head.text_pooler": "bert.pooler.dense",
    }
    converter.copy_layers("backbone.", "", names)
    for suffix in ("weight", "bias"):  # In the checkpoint, class 1 is the ground truth.
        classifier = converter.get_tensor(f"cls.seq_relationship.{suffix}")
        converter.target_state_dict[f"backbone.nsp_head.classifier.{suffix}"] = classifier.flip(0)
    return {
        "backbone": "vd_bert",
        "feature_size": converter.get_shape("backbone.region_embeddings.feature_proj")[1],
        "layer_norm_eps": released.layer_norm_eps,
    }
