"""A full-size model with random weights, and generated dialogs of VisDial's lengths."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from vdpcr.batching.tokenizer import BERT_REQUIRED_TOKENS, DialogTokenizer
from vdpcr.data.dialogs import Dialogs
from vdpcr.data.mentions import Clusters, Mention
from vdpcr.features.store import FeatureStore, Regions, write_store
from vdpcr.models.config import CoreferenceConfig, ModelConfig, VisionConfig
from vdpcr.models.model import Model

ROUND_COUNT, OPTION_COUNT, REGION_COUNT = 10, 100, 36
TRAIN_DIALOG_COUNT = 123_287

type LengthDistributions = dict[str, tuple[float, int]]

# The mean token count without [SEP], and a gamma distribution's shape. The resulting means are 86
# tokens per sequence, 27 under the `cap` rule, 143 per dialog and 5.6 per option.
_LENGTH_DISTRIBUTIONS = {
    "caption": (10.0, 12),
    "question": (8.4, 8),
    "answer": (2.7, 1),
    "option": (4.6, 1),
}

FULL_SIZE_CONFIG = ModelConfig(
    vocab_size=30522,
    max_position_embeddings=512,
    hidden_size=768,
    num_hidden_layers=12,
    num_attention_heads=12,
    intermediate_size=3072,
    feature_size=2048,
    vision_config=VisionConfig(
        hidden_size=1024,
        num_attention_heads=8,
        intermediate_size=1024,
        co_attention_size=1024,
        num_co_attention_heads=8,
        num_classes=1601,
        co_attention_layers=[6, 7, 8, 9, 10, 11],
    ),
)
M_L_SPAN_HEAD = CoreferenceConfig(1000, 20)
MB_JC_SPAN_HEAD = CoreferenceConfig(512, 20, [(6, 10), (8, 10), (9, 8), (9, 0), (10, 10)])


@dataclass
class Workload:
    dialogs: Dialogs
    """Option 0 is the ground truth. Every round has relevance labels."""
    store: FeatureStore
    clusters: dict[int, Clusters]
    token_counts: np.ndarray
    """[dialogs, utterances], with [SEP]."""

    def sample_rounds(self, round_count: int, is_pruned: bool) -> Dialogs:
        """Rounds at even quantiles of context length, so that even a few have the mean length."""
        counts = self.token_counts
        context_lengths = (
            counts[:, :1] + counts[:, 1::2] if is_pruned else counts.cumsum(axis=1)[:, 1::2]
        )
        dialog_indices = np.arange(len(context_lengths))
        indices = (
            dialog_indices * ROUND_COUNT + dialog_indices % ROUND_COUNT
            if round_count <= len(dialog_indices)
            else np.arange(context_lengths.size)
        )
        by_length = indices[context_lengths.flat[indices].argsort()]
        positions = ((np.arange(round_count) + 0.5) * len(indices) / round_count).astype(int)
        rounds = self.dialogs.rounds.take(np.sort(by_length[positions]))
        sampled = replace(self.dialogs, rounds=rounds)
        return sampled.select(set(sampled.round_image_ids.tolist()))


def create_random_model(config: ModelConfig) -> Model:
    words = [f"w{index}" for index in range(config.vocab_size - len(BERT_REQUIRED_TOKENS))]
    torch.manual_seed(0)
    return Model(config, DialogTokenizer.from_wordpieces([*BERT_REQUIRED_TOKENS, *words])).eval()


def generate_sentences(
    config: ModelConfig,
    rng: np.random.Generator,
    count: int,
    kind: str,
    distributions: LengthDistributions = _LENGTH_DISTRIBUTIONS,
    zipf_exponent: float | None = None,
) -> list[str]:
    """Words are uniform or, with `zipf_exponent`, so skewed that sentences share prefixes."""
    # Lengths are skewed as real ones are, and scaled so that even a few have the stated mean.
    mean, shape = distributions[kind]
    samples = rng.gamma(shape, size=count)
    lengths = 1 + np.diff((np.cumsum(samples / samples.mean()) * (mean - 1)).round(), prepend=0)
    word_count = config.vocab_size - len(BERT_REQUIRED_TOKENS)
    sample: Callable[..., Any] = (
        partial(rng.zipf, zipf_exponent) if zipf_exponent else partial(rng.integers, word_count)
    )
    sentences = ((sample(size=int(length)) % word_count).tolist() for length in lengths)
    return [" ".join(f"w{index}" for index in sentence) for sentence in sentences]


def generate_clusters() -> Clusters:
    """Two clusters, whose mentions are the first word of every fifth utterance."""
    return [[Mention(index, 0, 1) for index in range(start, 21, 5)] for start in (0, 1)]


def generate_dialogs(
    config: ModelConfig, dialog_count: int, rng: np.random.Generator, *word_statistics: Any
) -> Dialogs:
    """Option 0 is the ground truth. `word_statistics` are those of `generate_sentences`."""
    texts = generate_sentences(config, rng, 10 * OPTION_COUNT, "option", *word_statistics)
    # Each round samples one option from each percentile of the answers' lengths.
    strata = np.array([len(text.split()) for text in texts]).argsort().reshape(OPTION_COUNT, -1)
    columns = rng.integers(strata.shape[1], size=(dialog_count * ROUND_COUNT, OPTION_COUNT))
    options = rng.permuted(strata[np.arange(OPTION_COUNT), columns], axis=1).astype(np.int32)
    utterances = np.empty((dialog_count, 1 + 2 * ROUND_COUNT), object)
    for kind, view in (
        ("caption", utterances[:, :1]),
        ("question", utterances[:, 1::2]),
        ("answer", utterances[:, 2::2]),
    ):
        view.flat[:] = generate_sentences(config, rng, view.size, kind, *word_statistics)
    text_indices = len(texts) + np.arange(utterances.size).reshape(utterances.shape)
    options[:, 0] = text_indices[:, 2::2].ravel()
    texts += list(utterances.flat)
    keys = [
        (image_id, index + 1) for image_id in range(dialog_count) for index in range(ROUND_COUNT)
    ]
    return Dialogs.build(
        "generated", texts, dict(enumerate(text_indices.tolist())), keys, options, [0] * len(keys)
    )


def generate_workload(config: ModelConfig, dialog_count: int, directory: Path) -> Workload:
    rng, image_ids = np.random.default_rng(0), range(dialog_count)
    dialogs = generate_dialogs(config, dialog_count, rng)
    utterances = [dialogs.get_utterances(image_id) for image_id in image_ids]
    relevance = pa.array(list(rng.random(dialogs.options.shape)), pa.list_(pa.float32()))
    rounds = dialogs.rounds.drop_columns("relevance").append_column("relevance", relevance)

    assert config.vision_config and config.feature_size
    features = rng.random((REGION_COUNT, config.feature_size), np.float32)
    class_probs = rng.dirichlet(np.ones(config.vision_config.num_classes), REGION_COUNT)
    boxes = np.sort(rng.uniform(0, 500, (REGION_COUNT, 4)))
    images = (
        Regions(image_id, np.roll(features, image_id), boxes, (500, 500), class_probs)
        for image_id in image_ids
    )
    write_store(directory / "regions.h5", (("generated", image) for image in images))
    return Workload(
        replace(dialogs, rounds=rounds),
        FeatureStore(directory / "regions.h5"),
        dict.fromkeys(image_ids, generate_clusters()),
        np.vectorize(lambda text: len(text.split()) + 1)(utterances),
    )
