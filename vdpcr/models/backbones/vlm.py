"""A pretrained decoder-only vision-language model, such as SmolVLM.

Attention is causal, so sharing is exact: a batch is one trie, in which an image, the rounds of its
dialog and every prefix of their candidates occur once. Image tokens come from a feature store.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from vdpcr.batching.collator import Batch, Collator
from vdpcr.batching.prefix_tree import TokenTargets
from vdpcr.batching.self_attention import SelfAttention
from vdpcr.batching.template import Context, EncoderInput, Template
from vdpcr.batching.token_trie import TokenTrie, TrieBuilder
from vdpcr.batching.tokenizer import DialogTokenizer
from vdpcr.config import ImageStreamConfig
from vdpcr.features.store import FeatureStore
from vdpcr.models.attention import compute_attention_weights
from vdpcr.models.backbones.base import Backbone
from vdpcr.models.config import ModelConfig, VlmConfig
from vdpcr.models.heads import compute_log_likelihoods
from vdpcr.models.layers import Dropout, Float32Linear, gather_rows
from vdpcr.models.outputs import EncoderOutput, OutputSelection
from vdpcr.models.packed_decoder import (
    PackedAttention,
    PrefixCache,
    create_decoder,
    run_cached_decoder,
    run_decoder,
)

# A gated block with its attention weights and its share of the logits, against one of BERT's.
_ACTIVATION_RATIO = 3


class VlmTemplate(Template):
    """`caption\\nQ: q1?\\nA: a1\\n ... Q: question?\\nA: candidate\\n`, where [SEP] is the newline.

    It is the assistant's turn. The collator adds the user's turn, which has the image.
    """

    shares_rounds = True

    def __init__(self, tokenizer: DialogTokenizer, max_length: int, config: VlmConfig) -> None:
        super().__init__(tokenizer, max_length, "generative")
        self.config = config

    @cached_property
    def excluded_ids(self) -> list[int]:
        """With every token that has a line break, which would end an answer."""
        backend = self.tokenizer.backend
        texts = backend.decode_batch([[token_id] for token_id in range(len(self.tokenizer))])
        return [*super().excluded_ids, *(id_ for id_, text in enumerate(texts) if "\n" in text)]

    def join_utterances(
        self, image_id: int, utterance_indices: list[int], texts: list[np.ndarray]
    ) -> Context:
        config, newline_id, starts = self.config, self.tokenizer.sep_id, []
        input_ids = [] if utterance_indices[0] == 0 else [newline_id]  # As after an empty caption.
        for index, text in zip(utterance_indices, texts, strict=True):
            is_question = index % 2
            input_ids += config.question_prefix_ids * is_question
            starts.append(len(input_ids))
            input_ids += text[:-1].tolist()
            input_ids += config.question_suffix_ids if is_question else [newline_id]
        ids = np.array(input_ids)
        return Context(image_id, utterance_indices, np.array(starts), ids, np.zeros_like(ids), 0)


@dataclass
class ImageTokens:
    features: Tensor
    """[image tokens, hidden_size]."""
    token_indices: Tensor
    """[image tokens]: each one's index in the batch."""


@dataclass(kw_only=True)
class TrieBatch(Batch):
    """An input's tokens are not contiguous, so `text_starts` does not apply."""

    trie: TokenTrie
    context_indices: list[np.ndarray]
    """For each input, the batch's indices of its prompt and its context."""

    def get_text_indices(self, input_indices: np.ndarray, token_counts: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [
                self.context_indices[index][-self.prefix_lengths[index] :][:count]
                for index, count in zip(input_indices, token_counts, strict=True)
            ]
        )


@dataclass(frozen=True)
class VlmCollator(Collator):
    config: VlmConfig

    def count_input_tokens(self, inputs: Sequence[EncoderInput]) -> list[int]:
        """Without the prefix that an input shares with the one before it."""
        counts = super().count_input_tokens(inputs)
        for index, (previous, item) in enumerate(pairwise(inputs), start=1):
            if previous.context.image_id == item.context.image_id:
                pairs = zip(previous.context.input_ids, item.context.input_ids, strict=False)
                shared_count = np.cumprod([a == b for a, b in pairs]).sum()
                counts[index] -= len(self.config.prompt_ids) + int(shared_count)
        return counts

    def _count_context_tokens(self, context: Context) -> int:
        return len(self.config.prompt_ids) + len(context.input_ids)

    def _count_candidate_tokens(self, item: EncoderInput) -> list[int]:
        return [max(1, len(tokens) - 1) for tokens in item.candidates]

    def collate(self, inputs: Sequence[EncoderInput], include_eos: bool = False) -> Batch:
        """A candidate's end is always scored."""
        assert self.store is not None
        builder, prompt_ids = TrieBuilder(), self.config.prompt_ids
        is_image_token = np.equal(prompt_ids, self.config.image_token_id)
        first_image_token = int(is_image_token.argmax())
        prompts, features_by_node, contexts, predictors = {}, {}, [], []
        for context, candidates in inputs:
            if context.image_id not in prompts:
                features = np.asarray(self.store.read(context.image_id, "features"))
                # Its content tells an image from the others, in this batch and in a cache.
                labels: list[int | bytes] = [*prompt_ids]
                labels[first_image_token] = hashlib.sha256(features).digest()
                prompts[context.image_id] = prompt = builder.insert(labels)
                features_by_node[prompt[first_image_token]] = features, prompt
            prompt = prompts[context.image_id]
            contexts.append(prompt + builder.insert(context.input_ids.tolist(), prompt[-1]))
            for tokens in candidates:
                predictors.append(contexts[-1][-1])
                predictors += builder.insert(tokens[:-1].tolist(), contexts[-1][-1])

        trie = builder.build()
        input_ids = np.empty(len(trie), np.int64)
        input_ids[trie.token_indices] = [0 if isinstance(x, bytes) else x for _, x in trie.nodes]
        image_features, image_prompts = zip(*features_by_node.values(), strict=True)
        image_indices = trie.token_indices[np.array(image_prompts)[:, is_image_token].ravel()]
        pooled_indices, predictor_indices = np.unique(
            trie.token_indices[predictors], return_inverse=True
        )
        targets = [tokens for item in inputs for tokens in item.candidates]
        context_lengths = np.array([len(item.context.input_ids) for item in inputs])
        return TrieBatch(
            input_ids=torch.from_numpy(input_ids),
            token_type_ids=torch.zeros(len(trie), dtype=torch.int64),
            position_ids=torch.from_numpy(trie.depths),
            attention=SelfAttention(
                trie.build_layout(np.arange(len(trie))), torch.from_numpy(pooled_indices)
            ),
            lengths=context_lengths + len(prompt_ids),
            text_starts=np.empty(0, int),
            prefix_lengths=context_lengths,
            has_candidates=bool(targets),
            targets=TokenTargets.create(predictor_indices, targets) if targets else None,
            images=ImageTokens(*map(torch.from_numpy, (np.vstack(image_features), image_indices))),
            trie=trie,
            context_indices=[trie.token_indices[nodes] for nodes in contexts],
        )


class RankingHead(Float32Linear):
    """A score from a candidate's last hidden state and its log-likelihood.

    It starts as the log-likelihood alone, which favors short answers.
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size + 1, 1, bias=False)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.ones_(self.weight[:, -1])


class Vlm(Backbone):
    title = "vision-language model"

    def __init__(self, config: ModelConfig, tokenizer: DialogTokenizer) -> None:
        super().__init__(config, tokenizer)
        assert config.vlm_config is not None
        self.vlm_config = config.vlm_config
        self.decoder = create_decoder(self.vlm_config.text_config)
        if not self.vlm_config.tie_word_embeddings:
            self.output_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.ranking_head = RankingHead(config.hidden_size)
        self.attention_dropout = Dropout()
        # The embeddings are a third of a small model, and a finetune sees few of their rows.
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                module.requires_grad_(False)
        self._uses_cache = False
        self._cache: PrefixCache | None = None

    def forward(self, batch: Batch, selection: OutputSelection) -> EncoderOutput:
        assert isinstance(batch, TrieBatch)
        embeddings = self._input_embeddings(batch.input_ids)
        image_features = batch.images.features.to(embeddings.dtype)
        embeddings.index_copy_(0, batch.images.token_indices, image_features)

        attention = PackedAttention(
            batch.attention.layout,
            self.attention_dropout.rate,
            selection.heads,
            records_projections=selection.attention_maps,
        )
        if self._uses_cache and not (selection.heads or selection.attention_maps):
            cache = self._cache = run_cached_decoder(
                self.decoder, embeddings, batch.position_ids, batch.trie, self._cache
            )
            hidden_states = cache.hidden_states
        else:
            hidden_states = run_decoder(self.decoder, embeddings, batch.position_ids, attention)

        pooled_states = gather_rows(hidden_states, batch.attention.pooled_indices)
        output = EncoderOutput(pooled_states=pooled_states, token_states=hidden_states)
        if selection.scores and (targets := batch.targets):
            likelihoods = compute_log_likelihoods(pooled_states, self._output_weight, None, targets)
            last_states = gather_rows(pooled_states, targets.last_predictor_indices).float()
            output.scores = self.ranking_head(torch.cat([last_states, likelihoods[:, None]], 1))[
                :, 0
            ]
            output.log_likelihoods = likelihoods
        if selection.heads:
            output.head_outputs = torch.cat(attention.head_outputs, dim=1)
        if selection.attention_maps:
            output.attention_maps = _compute_attention_maps(attention.projections, batch)
        return output

    def compute_token_logits(self, hidden_states: Tensor) -> Tensor:
        return hidden_states @ self._output_weight.T

    @property
    def _input_embeddings(self) -> nn.Embedding:
        return self.decoder.get_input_embeddings()  # type: ignore[operator]

    @property
    def _output_weight(self) -> Tensor:
        return getattr(self, "output_embeddings", self._input_embeddings).weight

    @torch.no_grad()
    def scale_scores(self, factor: float) -> None:
        self.ranking_head.weight.mul_(factor)

    def enable_prefix_cache(self) -> None:
        self._uses_cache = not any(parameter.requires_grad for parameter in self.parameters())

    def list_head_parameters(self) -> list[nn.Parameter]:
        return list(self.ranking_head.parameters())

    def supports_varlen_attention(self, device: torch.device, dtype: torch.dtype) -> bool:
        return False  # A trie needs a mask.

    @property
    def block_count(self) -> int:
        return _ACTIVATION_RATIO * self.config.num_hidden_layers

    @classmethod
    def adapt_config(
        cls, start: ModelConfig, store: FeatureStore | None, image_stream: ImageStreamConfig | None
    ) -> ModelConfig:
        return start

    def _create_template(self) -> Template:
        return VlmTemplate(self.tokenizer, self.config.max_length, self.vlm_config)

    def _create_collator(self, store: FeatureStore | None, use_varlen_attention: bool) -> Collator:
        return VlmCollator(self.template, store, use_varlen_attention, self.vlm_config)


def _compute_attention_maps(
    projections: list[tuple[Tensor, Tensor]], batch: TrieBatch
) -> Iterator[Tensor]:
    """`projections` has each layer's queries and keys, both [tokens, heads, head_size]."""
    for indices, text_length in zip(batch.context_indices, batch.prefix_lengths, strict=True):
        queries, keys = (
            torch.stack([tensor[indices].transpose(0, 1) for tensor in side]).float()
            for side in zip(*projections, strict=True)
        )
        causal_bias = queries.new_full((len(indices), len(indices)), -torch.inf).triu(1)
        text = slice(-text_length, None)
        yield compute_attention_weights(queries[:, :, text], keys, causal_bias[text])[..., text]
