"""ViLBERT (Lu et al. 2019): a text stream and an image stream, joined by co-attention.

Without the image stream it is the text encoder alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vdpcr import ragged
from vdpcr.batching.attention_layouts import AttentionGroups, AttentionLayout, build_layout
from vdpcr.batching.collator import Batch, Collator
from vdpcr.batching.masking import Mask, MaskedTargets, concatenate_masks, sample_token_mask
from vdpcr.batching.regions import (
    WHOLE_IMAGE_LOCATION,
    ImageInput,
    RegionBatch,
    collate_regions,
    read_located_regions,
)
from vdpcr.batching.self_attention import SelfAttention, build_full_attention
from vdpcr.batching.template import Context, EncoderInput, Template
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.config import ImageStreamConfig, RankingTrainingConfig
from vdpcr.errors import InputError
from vdpcr.features.store import MAX_REGIONS, FeatureStore
from vdpcr.models.backbones.masked_lm import MaskedLmBackbone
from vdpcr.models.block import TransformerBlock
from vdpcr.models.config import ModelConfig, VisionConfig
from vdpcr.models.heads import MlmHead, NspHead
from vdpcr.models.layers import Dropout, Linear, gather_rows
from vdpcr.models.outputs import EncoderOutput, OutputSelection
from vdpcr.models.text_encoders import TEXT_ENCODERS

_ZEROED_REGION_FRACTION = 0.9


class VilbertTemplate(Template):
    """`[CLS] caption [SEP] q1 [SEP] a1 [SEP] ... question [SEP] candidate [SEP]`."""

    def join_utterances(
        self, image_id: int, utterance_indices: list[int], texts: list[np.ndarray]
    ) -> Context:
        lengths = [len(text) for text in texts]
        # The first utterance that is present has token type 1, and the types then alternate.
        token_types = 1 - np.arange(len(texts) + 1) % 2
        return Context(
            image_id,
            utterance_indices,
            utterance_starts=1 + ragged.compute_offsets(lengths)[:-1],
            input_ids=np.concatenate([[self.tokenizer.cls_id], *texts]),
            token_type_ids=np.repeat(token_types[:-1], [lengths[0] + 1, *lengths[1:]]),
            candidate_token_type=int(token_types[-1]),
        )


@dataclass
class ImageBatch:
    regions: RegionBatch
    attention: SelfAttention
    text_to_image: AttentionLayout
    image_to_text: AttentionLayout
    context_indices: Tensor | None
    """The tokens that regions attend to, if not all."""
    input_indices: Tensor
    """[candidates]: the input that each belongs to."""
    is_zeroed: Tensor | None = None
    """[regions], under masking."""
    masked_regions: MaskedTargets | None = None


def read_image(store: FeatureStore, image_id: int) -> ImageInput:
    """Region 0 is the whole image: the mean of all regions."""
    features, locations = read_located_regions(store, image_id, store.get_image_size(image_id))
    return ImageInput(
        np.vstack([features.mean(axis=0), features[:MAX_REGIONS]]),
        np.vstack([WHOLE_IMAGE_LOCATION, locations[:MAX_REGIONS]]),
    )


@dataclass(frozen=True)
class VilbertCollator(Collator):
    num_classes: int
    """That the model predicts for a masked region."""

    def collate(self, inputs: Sequence[EncoderInput], include_eos: bool = False) -> Batch:
        batch, use_varlen = super().collate(inputs, include_eos), self.use_varlen_attention
        if not self.store:
            return batch
        image_ids = [item.context.image_id for item in inputs]
        regions, counts = collate_regions(self.store, image_ids, read_image)
        context_indices = ragged.concatenate_ranges(batch.text_starts, batch.prefix_lengths)
        has_shared_candidates = len(context_indices) < len(batch.input_ids)
        candidate_counts = [len(item.candidates) for item in inputs]
        batch.images = ImageBatch(
            regions,
            build_full_attention(counts, ragged.compute_offsets(counts)[:-1], use_varlen),
            text_to_image=build_layout(AttentionGroups(batch.lengths, counts), use_varlen),
            image_to_text=build_layout(AttentionGroups(counts, batch.prefix_lengths), use_varlen),
            context_indices=torch.from_numpy(context_indices) if has_shared_candidates else None,
            input_indices=torch.from_numpy(np.repeat(np.arange(len(inputs)), candidate_counts)),
        )
        return batch

    def sample_masks(
        self,
        inputs: Sequence[EncoderInput],
        positive_indices: np.ndarray,
        config: RankingTrainingConfig,
        rng: np.random.Generator,
    ) -> dict[str, list[Mask]]:
        """Tokens, except in candidates that share a context, and at least one region."""
        masks, template, store = {}, self.template, self.store
        if config.masked_tokens:
            texts = [
                np.concatenate([context.input_ids, *candidates * (not template.shares_context)])
                for context, candidates in inputs
            ]
            masks["token"] = sample_token_mask(
                texts,
                template.marker_ids,
                config.masked_tokens,
                rng,
                lambda token_ids: np.full(len(token_ids), template.tokenizer.mask_id),
            )
        if config.masked_regions and self.num_classes and store and store.class_count:
            if store.class_count != self.num_classes:
                raise InputError(
                    f"{store.path}: {store.class_count} region classes, but the model predicts "
                    f"{self.num_classes}. Use the features that it was trained on."
                )
            selected = []
            for context, _ in inputs:
                samples = rng.random(min(store.get_region_count(context.image_id), MAX_REGIONS))
                is_masked = (samples < config.masked_regions) | (samples == samples.min())
                selected.append(np.flatnonzero(is_masked))
            masks["region"] = [
                Mask(indices, rng.random(len(indices)) < _ZEROED_REGION_FRACTION)
                for indices in selected
            ]
        return masks

    def apply_masks(
        self, batch: Batch, inputs: Sequence[EncoderInput], masks: Mapping[str, Sequence[Mask]]
    ) -> None:
        super().apply_masks(batch, inputs, masks)
        if "region" not in masks or not self.store:
            return
        images, image_ids = batch.images, [item.context.image_id for item in inputs]
        probabilities = {id_: self.store.read(id_, "class_probs") for id_ in set(image_ids)}
        targets = [
            np.asarray(probabilities[image_id])[mask.indices]
            for image_id, mask in zip(image_ids, masks["region"], strict=True)
        ]
        first_regions = images.attention.pooled_indices.numpy() + 1  # After the whole image.
        indices, replacements = concatenate_masks(masks["region"], first_regions)
        is_zeroed = np.zeros(len(images.regions.indices), bool)
        is_zeroed[indices] = replacements
        images.is_zeroed = torch.from_numpy(is_zeroed)
        images.masked_regions = MaskedTargets(
            torch.from_numpy(indices), torch.from_numpy(np.concatenate(targets))
        )


class ImageEmbeddings(nn.Module):
    def __init__(self, feature_size: int, hidden_size: int, layer_norm_eps: float) -> None:
        super().__init__()
        self.feature_proj = Linear(feature_size, hidden_size)
        self.location_proj = Linear(len(WHOLE_IMAGE_LOCATION), hidden_size)
        self.norm = nn.LayerNorm(hidden_size, layer_norm_eps)
        self.dropout = Dropout()

    def forward(self, images: ImageBatch) -> Tensor:
        """Returns [regions, hidden_size]. An image is projected once for all of its inputs."""
        regions = images.regions
        features = gather_rows(self.feature_proj(regions.features), regions.indices)
        if images.is_zeroed is not None:
            features = torch.where(images.is_zeroed[:, None], self.feature_proj.bias, features)
        embeddings = features + gather_rows(self.location_proj(regions.locations), regions.indices)
        return self.dropout(self.norm(embeddings.to(self.norm.weight.dtype)))


class _ZeroInitializedLinear(Linear):
    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


class CoAttentionLayer(nn.Module):
    """Each stream attends to the other; then the regions attend to one another.

    A post-norm block would destroy the scale of a pre-norm text encoder's residual stream. So it
    then reads a normalized copy, and its output is added through a projection that starts at zero.
    """

    def __init__(self, config: ModelConfig, vision: VisionConfig, is_pre_norm: bool) -> None:
        super().__init__()
        text_size, image_size, eps = config.hidden_size, vision.hidden_size, config.layer_norm_eps
        heads, size = vision.num_co_attention_heads, vision.co_attention_size
        self.text_block = TransformerBlock(
            text_size, heads, config.intermediate_size, eps, image_size, size
        )
        self.image_block = TransformerBlock(
            image_size, heads, vision.intermediate_size, eps, text_size, size
        )
        self.image_self_attention = TransformerBlock(
            image_size, vision.num_attention_heads, vision.intermediate_size, eps
        )
        self.input_norm = nn.LayerNorm(text_size, eps) if is_pre_norm else nn.Identity()
        self.residual_proj = _ZeroInitializedLinear(text_size, text_size) if is_pre_norm else None

    def forward(
        self, text_states: Tensor, image_states: Tensor, images: ImageBatch, image_output: str
    ) -> tuple[Tensor, Tensor]:
        """Update [tokens, hidden_size] and [regions, vision hidden_size].

        `image_output` says which regions are returned: "all", "pooled", or "none" for the input.
        """
        normalized = self.input_norm(text_states)
        text_output = self.text_block(normalized, image_states, images.text_to_image)
        if self.residual_proj:
            text_output = text_states + self.residual_proj(text_output)
        if image_output == "none":
            return text_output, image_states
        context_states = gather_rows(normalized, images.context_indices)
        image_states = self.image_block(image_states, context_states, images.image_to_text)
        queries, layout = image_states, images.attention.layout
        if image_output == "pooled":
            queries = gather_rows(image_states, images.attention.pooled_indices)
            assert images.attention.pooled_layout is not None
            layout = images.attention.pooled_layout
        return text_output, self.image_self_attention(queries, image_states, layout)


class Vilbert(MaskedLmBackbone):
    title = "ViLBERT"

    def __init__(self, config: ModelConfig, tokenizer: DialogTokenizer) -> None:
        super().__init__(config, tokenizer)
        self.text_encoder = TEXT_ENCODERS[config.text_encoder](config)
        vision, eps = config.vision_config, config.layer_norm_eps
        self.co_attention_layers = nn.ModuleDict(
            {
                str(index): CoAttentionLayer(config, vision, self.text_encoder.is_pre_norm)
                for index in vision.co_attention_layers
            }
            if vision
            else {}
        )
        if vision and config.feature_size:
            self.image_embeddings = ImageEmbeddings(config.feature_size, vision.hidden_size, eps)
        image_sizes = (vision.hidden_size, vision.co_attention_size) if vision else ()
        self.nsp_head = NspHead(torch.relu, config.hidden_size, *image_sizes)
        self.mlm_head = MlmHead(config)
        if vision and vision.num_classes:
            self.region_head = nn.Sequential(
                Linear(vision.hidden_size, vision.hidden_size, gelu=True),
                nn.LayerNorm(vision.hidden_size, eps),
                Linear(vision.hidden_size, vision.num_classes),
            )

    def forward(self, batch: Batch, selection: OutputSelection) -> EncoderOutput:
        images, text_selection = batch.images, self.select_text_outputs(batch, selection)
        embeddings = self.text_encoder.embed_tokens(batch)
        text_states = self.text_encoder.normalize_embeddings(embeddings, batch)
        if not images:
            output = self.text_encoder(text_states, batch, text_selection)
            self.apply_heads(output, batch, selection)
            return output

        image_states, masked = self.image_embeddings(images), images.masked_regions
        layer_count = self.text_encoder.count_layers(text_selection)
        last_index = max(
            (i for i in map(int, self.co_attention_layers) if i < layer_count), default=-1
        )
        last_output = "all" if masked else "pooled" if selection.scores else "none"

        def apply_co_attention(index: int, text_states: Tensor) -> Tensor:
            nonlocal image_states
            if str(index) in self.co_attention_layers:
                text_states, image_states = self.co_attention_layers[str(index)](
                    text_states, image_states, images, last_output if index == last_index else "all"
                )
            return text_states

        output = self.text_encoder(text_states, batch, text_selection, apply_co_attention)
        pooled_images = gather_rows(
            image_states, images.attention.pooled_indices if masked else None
        )
        self.apply_heads(output, batch, selection, pooled_images, images.input_indices)
        if masked:
            logits = self.region_head(gather_rows(image_states, masked.indices)).float()
            output.masked_losses["region"] = F.kl_div(
                logits.log_softmax(dim=1), masked.targets, reduction="sum"
            )
        return output

    @classmethod
    def adapt_config(
        cls, start: ModelConfig, store: FeatureStore | None, image_stream: ImageStreamConfig | None
    ) -> ModelConfig:
        """Add an image stream of the sizes in `image_stream`, if `start` has none."""
        if start.vision_config or not (store and image_stream):
            return start
        text_layer_count = start.num_hidden_layers
        image_layer_count = image_stream.layers or text_layer_count - text_layer_count // 2
        vision_config = VisionConfig(
            hidden_size=image_stream.width,
            num_attention_heads=image_stream.heads,
            intermediate_size=image_stream.feed_forward,
            co_attention_size=image_stream.co_width,
            num_co_attention_heads=image_stream.co_heads,
            num_classes=store.class_count,
            co_attention_layers=list(range(text_layer_count))[-image_layer_count:],
        )
        return msgspec.structs.replace(
            start, vision_config=vision_config, feature_size=store.feature_size
        )

    def _create_template(self) -> Template:
        return VilbertTemplate(self.tokenizer, self.config.max_length, self.config.scoring)

    def _create_collator(self, store: FeatureStore | None, use_varlen_attention: bool) -> Collator:
        vision = self.config.vision_config
        num_classes = vision.num_classes if vision else 0
        return VilbertCollator(self.template, store, use_varlen_attention, num_classes)

    @property
    def block_count(self) -> int:
        return self.config.num_hidden_layers + len(self.co_attention_layers)

    @property
    def head_sizes(self) -> list[int]:
        if not (vision := self.config.vision_config):
            return [self.config.head_size]
        return [
            self.config.head_size,
            vision.hidden_size // vision.num_attention_heads,
            vision.co_attention_size // vision.num_co_attention_heads,
        ]
