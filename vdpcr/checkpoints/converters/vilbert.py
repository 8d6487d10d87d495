"""The image stream and the span head of the released ViLBERT and VD-PCR checkpoints."""

from itertools import accumulate
from typing import Any

from vdpcr.checkpoints.converters.checkpoint_files import ReleasedConfig
from vdpcr.checkpoints.converters.state_dict import TEXT_ENCODER, StateDictConverter
from vdpcr.errors import InputError
from vdpcr.models.config import CoreferenceConfig, VisionConfig


def convert_vilbert(converter: StateDictConverter, released: ReleasedConfig) -> dict[str, Any]:
    """Copy the weights that BERT lacks, and return the ModelConfig fields that describe them."""
    layers = list(released.t_biattention_id)
    if not layers or layers != sorted(set(layers) & set(range(released.num_hidden_layers))):
        raise InputError(
            f"{converter.path}: t_biattention_id ({layers}) must list text layers, in ascending "
            "order. Check --config."
        )
    _copy_image_stream(converter, released)
    fields: dict[str, Any] = {
        "vision_config": _infer_vision_config(converter, released),
        "feature_size": converter.get_shape("backbone.image_embeddings.feature_proj")[1],
    }
    if any(not key.startswith(("bert.", "cls.")) for key in converter.source_state_dict):
        _copy_span_head(converter)
        fields["coreference_config"] = _infer_coreference_config(converter, released)
    return fields


def _copy_image_stream(converter: StateDictConverter, released: ReleasedConfig) -> None:
    embeddings = {
        "feature_proj": "image_embeddings",
        "location_proj": "image_location_embeddings",
        "norm": "LayerNorm",
    }
    converter.copy_layers("backbone.image_embeddings.", "bert.v_embeddings.", embeddings)
    for index, text_layer in enumerate(released.t_biattention_id):
        prefix = f"backbone.co_attention_layers.{text_layer}."
        converter.copy_block(f"{prefix}image_self_attention.", f"bert.encoder.v_layer.{index}.")
        # Suffix 1 is the image stream and 2 the text stream. Each reads the other's keys.
        for stream, letter, query_suffix, key_suffix in (("image", "v", 1, 2), ("text", "t", 2, 1)):
            names = {
                "q_proj": f"biattention.query{query_suffix}",
                "k_proj": f"biattention.key{key_suffix}",
                "v_proj": f"biattention.value{key_suffix}",
                "o_proj": f"biOutput.dense{query_suffix}",
                "attention_norm": f"biOutput.LayerNorm{query_suffix}",
                "up_proj": f"{letter}_intermediate.dense",
                "down_proj": f"{letter}_output.dense",
                "output_norm": f"{letter}_output.LayerNorm",
            }
            converter.copy_block(
                f"{prefix}{stream}_block.", f"bert.encoder.c_layer.{index}.", names
            )
    nsp_head = {
        "text_pooler": "bert.t_pooler.dense",
        "image_pooler": "bert.v_pooler.dense",
        "classifier": "cls.bi_seq_relationship",
    }
    converter.copy_layers("backbone.nsp_head.", "", nsp_head)
    region_head = {"0": "transform.dense", "1": "transform.LayerNorm", "2": "decoder"}
    converter.copy_layers("backbone.region_head.", "cls.imagePredictions.", region_head)


def _copy_span_head(converter: StateDictConverter) -> None:
    layers = {
        "token_attention": "head_scorer.0",
        "mention_width": "mention_scorer.0",
        "mention_score": "mention_scorer.3",
        "prior_hidden": "span_width_scorer.1",
        "prior_score": "span_width_scorer.4",
        "bilinear": "src_span_projector",
        "coarse_distance_score": "ant_distance_scorer.2",
        "pair_features": "slow_ant_scorer.0",
        "pair_score": "slow_ant_scorer.3",
        "gate": "attended_span_embedding_gate.0",
    }
    converter.copy_layers("span_head.", "", layers)
    embeddings = {
        "width": "span_width_embedder.0",
        "prior_width": "span_width_scorer.0",
        "coarse_distance": "ant_distance_scorer.0",
        "same_speaker": "speaker_pair_embedder",
        "genre": "genre_embedder",
        "distance": "ant_offset_embedder",
    }
    weights = {
        f"{target}_embedding": converter.get_tensor(f"{source}.weight")
        for target, source in embeddings.items()
    }
    weights["genre_embedding"] = weights["genre_embedding"][:1]  # The genre is always 0.

    # Split each scorer's first layer by the components of its input.
    token_size = converter.get_tensor("head_scorer.0.weight").shape[1]
    feature_size = weights["width_embedding"].shape[1]
    span_size = 3 * token_size + feature_size
    component_sizes = {
        "mention_scorer": {
            "mention_start": token_size,
            "mention_end": token_size,
            "mention_width": feature_size,
            "mention_mean": token_size,
        },
        "slow_ant_scorer": {
            "pair_span": span_size,
            "pair_antecedent": span_size,
            "pair_product": span_size,
            "pair_features": 3 * feature_size,
        },
    }
    for source, sizes in component_sizes.items():
        boundaries = list(accumulate(sizes.values()))[:-1]
        chunks = converter.get_tensor(f"{source}.0.weight").tensor_split(boundaries, dim=1)
        weights |= dict(zip(sizes, chunks, strict=True))
    converter.target_state_dict |= {
        f"span_head.{name}.weight": weight.contiguous() for name, weight in weights.items()
    }


def _infer_vision_config(converter: StateDictConverter, released: ReleasedConfig) -> VisionConfig:
    block = f"backbone.co_attention_layers.{released.t_biattention_id[0]}.image_block"
    return VisionConfig(
        hidden_size=converter.get_shape("backbone.image_embeddings.feature_proj")[0],
        num_attention_heads=released.v_num_attention_heads,
        intermediate_size=converter.get_shape(f"{block}.up_proj")[0],
        co_attention_size=converter.get_shape(f"{block}.q_proj")[0],
        num_co_attention_heads=released.bi_num_attention_heads,
        num_classes=converter.get_shape("backbone.region_head.2")[0],
        co_attention_layers=list(released.t_biattention_id),
    )


def _infer_coreference_config(
    converter: StateDictConverter, released: ReleasedConfig
) -> CoreferenceConfig:
    hidden_size = converter.get_shape(f"{TEXT_ENCODER}token_embeddings")[1]
    head_count, layer_count = released.num_attention_heads, released.num_hidden_layers
    entries = sorted(released.heads_for_coref, key=lambda entry: entry.layer)
    heads = [(entry.layer, head) for entry in entries for head in entry.heads]
    # MB-J and the phase 0 models read the last layer, which shows in the head's input size.
    input_size = converter.get_shape("span_head.token_attention")[1]
    if input_size == hidden_size != len(heads) * hidden_size // head_count:
        heads = []
    if any(layer >= layer_count or head >= head_count for layer, head in heads):
        raise InputError(f"{converter.path}: it lacks a head in heads_for_coref. Check --config.")
    scorer_size, feature_size = converter.get_shape("span_head.mention_width")
    return CoreferenceConfig(scorer_size, feature_size, heads)
