"""VD-BERT (Wang et al. 2020): one stream, with the image's regions among the tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from vdpcr import ragged
from vdpcr.batching.collator import Batch, Collator
from vdpcr.batching.masking import Mask, sample_token_mask
from vdpcr.batching.regions import ImageInput, RegionBatch, collate_regions, read_located_regions
from vdpcr.batching.template import Context, EncoderInput, Template
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.config import ImageStreamConfig, RankingTrainingConfig, Scoring
from vdpcr.errors import InputError
from vdpcr.features.store import MAX_REGIONS, FeatureStore
from vdpcr.models.backbones.masked_lm import MaskedLmBackbone
from vdpcr.models.config import ModelConfig
from vdpcr.models.heads import MlmHead, NspHead
from vdpcr.models.layers import Float32Linear, Linear, gather_rows
from vdpcr.models.outputs import EncoderOutput, OutputSelection
from vdpcr.models.text_encoders import TEXT_ENCODERS

LAYER_NORM_EPS = 1e-5
MARKER_TOKENS = ("[unused2]", "[unused3]")
"""They start a round, and an answer that is scored."""
_LOCATION_SIZE, _CLASS_COLUMN = 7, 5


class VdBertTemplate(Template):
    """`[CLS] [SEP] caption [unused2] q1 ? a1 ... [unused2] question ? [unused3] candidate [SEP]`.

    The regions belong after [CLS]. The collator adds them.
    """

    def __init__(self, tokenizer: DialogTokenizer, max_length: int, scoring: Scoring) -> None:
        super().__init__(tokenizer, max_length, scoring)
        lookups = map(tokenizer.backend.token_to_id, (*MARKER_TOKENS, "?"))
        if len(token_ids := [token_id for token_id in lookups if token_id is not None]) < 3:
            raise InputError(
                "VD-BERT needs the wordpieces [unused2], [unused3] and ?. "
                "Start it from an encoder with BERT's vocabulary."
            )
        self._round_marker_id, self._answer_marker_id, self._question_mark_id = token_ids
        self.marker_ids += token_ids[:2]

    def join_utterances(
        self, image_id: int, utterance_indices: list[int], texts: list[np.ndarray]
    ) -> Context:
        input_ids, starts = [self.tokenizer.cls_id, self.tokenizer.sep_id], []
        for index, text in zip(utterance_indices, texts, strict=True):
            is_question = index % 2
            input_ids += [self._round_marker_id] * is_question
            starts.append(len(input_ids))
            input_ids += text[:-1].tolist()
            if is_question and input_ids[-1] != self._question_mark_id:
                input_ids.append(self._question_mark_id)
        ends_in_question = utterance_indices[-1] % 2
        input_ids.append(self._answer_marker_id if ends_in_question else self.tokenizer.sep_id)
        token_type_ids = np.repeat([0, 1], [2, len(input_ids) - 2])
        return Context(
            image_id, utterance_indices, np.array(starts), np.array(input_ids), token_type_ids, 1
        )


@dataclass
class RegionTokens:
    regions: RegionBatch
    token_indices: Tensor
    """[regions]: each one's index among the batch's tokens."""


def read_image(store: FeatureStore, image_id: int) -> ImageInput:
    """A location ends in the region's class index and confidence, or in zeros if it has none."""
    features, locations = read_located_regions(store, image_id, image_size=np.zeros(2))
    classes = np.zeros((len(features), 2))
    if (probabilities := store.read(image_id, "class_probs")) is not None:
        foreground = probabilities[:, 1:]
        classes = np.column_stack([foreground.argmax(axis=1), foreground.max(axis=1)])
    elif (class_indices := store.read(image_id, "classes")) is not None:
        classes[:, 0], classes[:, 1] = class_indices, store.read(image_id, "class_scores")
    return ImageInput(features[:MAX_REGIONS], np.hstack([locations, classes])[:MAX_REGIONS])


class VdBertCollator(Collator):
    def collate(self, inputs: Sequence[EncoderInput], include_eos: bool = False) -> Batch:
        if not self.store:
            return super().collate(inputs, include_eos)
        image_ids = [item.context.image_id for item in inputs]
        regions, counts = collate_regions(self.store, image_ids, read_image)
        batch = self.collate_text(inputs, include_eos, image_token_counts=counts)
        # The text after [CLS] has the positions that follow a full set of regions.
        position_ids = batch.position_ids.numpy()
        position_ids += MAX_REGIONS * (position_ids > 0)
        token_indices = ragged.concatenate_ranges(batch.text_starts - counts, counts)
        batch.images = RegionTokens(regions, torch.from_numpy(token_indices))
        return batch

    def sample_masks(
        self,
        inputs: Sequence[EncoderInput],
        positive_indices: np.ndarray,
        config: RankingTrainingConfig,
        rng: np.random.Generator,
    ) -> dict[str, list[Mask]]:
        """BERT's masking, of the contexts and of ground-truth answers that share no context."""
        if not config.masked_tokens:
            return {}
        template = self.template

        def get_replacements(token_ids: np.ndarray) -> np.ndarray:
            count, tokenizer = len(token_ids), template.tokenizer
            random_ids = rng.integers(len(tokenizer), size=count)
            choices = [np.full(count, tokenizer.mask_id), random_ids, token_ids]
            return rng.choice(len(choices), count, p=[0.8, 0.1, 0.1]).choose(choices)

        texts = []
        for index, (context, candidates) in enumerate(inputs):
            masks_answer = index in positive_indices and not template.shares_context
            texts.append(np.concatenate([context.input_ids, *candidates * masks_answer]))
        rate = config.masked_tokens
        return {"token": sample_token_mask(texts, template.marker_ids, rate, rng, get_replacements)}


class _LocationProjection(Float32Linear):
    """One input is a class index of up to 1600.

    bfloat16 would round it, and with random weights it would dominate the other inputs.
    """

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.weight[:, _CLASS_COLUMN])


class RegionEmbeddings(nn.Module):
    """For a region, these replace the token and position embeddings."""

    def __init__(self, feature_size: int, hidden_size: int) -> None:
        super().__init__()
        self.feature_proj = Linear(feature_size, hidden_size)
        self.location_proj = _LocationProjection(_LOCATION_SIZE, hidden_size)

    def forward(self, regions: RegionBatch) -> Tensor:
        """Returns [regions, hidden_size]."""
        features = self.feature_proj(regions.features).relu()
        return gather_rows(features + self.location_proj(regions.locations).relu(), regions.indices)


class VdBert(MaskedLmBackbone):
    title = "VD-BERT"

    def __init__(self, config: ModelConfig, tokenizer: DialogTokenizer) -> None:
        super().__init__(config, tokenizer)
        self.text_encoder = TEXT_ENCODERS[config.text_encoder](config)
        if config.feature_size:
            self.region_embeddings = RegionEmbeddings(config.feature_size, config.hidden_size)
        self.nsp_head = NspHead(torch.tanh, config.hidden_size)
        self.mlm_head = MlmHead(config)

    def forward(self, batch: Batch, selection: OutputSelection) -> EncoderOutput:
        embeddings = self.text_encoder.embed_tokens(batch)
        if images := batch.images:
            region_embeddings = self.region_embeddings(images.regions).to(embeddings.dtype)
            embeddings.index_copy_(0, images.token_indices, region_embeddings)
        hidden_states = self.text_encoder.normalize_embeddings(embeddings, batch)
        output = self.text_encoder(hidden_states, batch, self.select_text_outputs(batch, selection))
        self.apply_heads(output, batch, selection)
        return output

    @classmethod
    def adapt_config(
        cls, start: ModelConfig, store: FeatureStore | None, image_stream: ImageStreamConfig | None
    ) -> ModelConfig:
        feature_size = store.feature_size if store else None
        return msgspec.structs.replace(
            start, layer_norm_eps=LAYER_NORM_EPS, feature_size=feature_size, vision_config=None
        )

    def _create_template(self) -> Template:
        max_length = self.config.max_length - MAX_REGIONS * bool(self.config.feature_size)
        return VdBertTemplate(self.tokenizer, max_length, self.config.scoring)

    def _create_collator(self, store: FeatureStore | None, use_varlen_attention: bool) -> Collator:
        return VdBertCollator(self.template, store, use_varlen_attention)
