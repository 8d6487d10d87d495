"""A vision-language model, against transformers' own pass for each candidate.

Both sides read stored image tokens, so neither runs the vision tower.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
import transformers
from torch import Tensor

from benchmarks.measurement import count_flops, measure_call, release_memory
from benchmarks.tasks import JOINT_CONFIG, TaskResult, measure_training_steps
from benchmarks.workload import (
    OPTION_COUNT,
    ROUND_COUNT,
    create_random_model,
    generate_dialogs,
)
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import Precision
from vdpcr.features.store import FeatureStore, Regions, write_store
from vdpcr.inference.rank import score_rounds
from vdpcr.models.config import ModelConfig, VlmConfig
from vdpcr.models.model import Model
from vdpcr.models.optimization import optimize_for_inference
from vdpcr.training.objectives.ranking import RankingObjective

VLM_TASKS = ("rank_vlm", "train_vlm")
SMOLVLM_DECODER = {
    "model_type": "llama",
    "vocab_size": 49280,
    "hidden_size": 576,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 1536,
}
IMAGE_TOKEN_COUNT, NEGATIVE_COUNT = 64, 15
_PROMPT_TEXT_TOKEN_COUNT = 27
# With SmolVLM's tokenizer, these are the mean lengths in VisDial val, and a gamma shape.
LENGTH_DISTRIBUTIONS = {
    "caption": (12.6, 12),
    "question": (5.3, 8),
    "answer": (2.7, 1),
    "option": (4.76, 1),
}
# A round's 100 options have 377 distinct prefixes in VisDial val. This exponent reproduces that.
ZIPF_EXPONENT = 1.4


def create_vlm(decoder: dict[str, Any] = SMOLVLM_DECODER) -> Model:
    vlm_config = VlmConfig(
        decoder,
        tie_word_embeddings=False,
        prompt_ids=[1] * _PROMPT_TEXT_TOKEN_COUNT + [0] * IMAGE_TOKEN_COUNT,
        image_token_id=0,
        question_prefix_ids=[4, 5],
        question_suffix_ids=[7, 3, 6, 5],
    )
    config = ModelConfig(
        backbone="vlm",
        scoring="generative",
        max_position_embeddings=2048,
        max_length=1024,
        feature_size=decoder["hidden_size"],
        extractor="random@0",
        vlm_config=vlm_config,
        **{key: value for key, value in decoder.items() if key in ModelConfig.__struct_fields__},
    )
    return create_random_model(config)


@dataclass
class VlmBenchmark:
    """Its unit is a round, of whole dialogs."""

    model: Model
    device: torch.device
    directory: Path

    def __post_init__(self) -> None:
        is_gpu, config = self.device.type == "cuda", self.model.config
        self.batch_size, self.step_counts = (16, (2, 8)) if is_gpu else (2, (1, 2))
        dialog_count, rng = self.batch_size * sum(self.step_counts), np.random.default_rng(0)
        dialogs = generate_dialogs(config, dialog_count, rng, LENGTH_DISTRIBUTIONS, ZIPF_EXPONENT)
        self.dialogs = TokenizedDialogs.tokenize(dialogs, self.model.tokenizer)
        features = rng.normal(size=(dialog_count, IMAGE_TOKEN_COUNT, config.hidden_size))
        images = (("generated", Regions(*item)) for item in enumerate(features.astype(np.float16)))
        write_store(self.directory / "image_tokens.h5", images, config.extractor)
        self.store = FeatureStore(self.directory / "image_tokens.h5")

    def create_model(self, task: str) -> Model:
        return self.model.copy_with_config().to(self.device).eval()

    def measure_vdpcr(self, task: str, model: Model, precision: Precision) -> TaskResult:
        release_memory()
        if task == "train_vlm":
            config = msgspec.structs.replace(
                JOINT_CONFIG, batch_size=self.batch_size, wrong_answers=NEGATIVE_COUNT, dropout=0
            )
            objective = RankingObjective(model, self.dialogs, self.store, config, 0, lm_weight=1)
            step = measure_training_steps(objective, config, precision, self.step_counts)
            round_count = self.batch_size * ROUND_COUNT
            return TaskResult(step.seconds / round_count, step.peak_gb, step.flops / round_count)
        frozen = optimize_for_inference(model.cpu(), precision, self.device)
        score_rounds(frozen, self.dialogs, self.store, round_indices=[0])  # Warmup.
        with count_flops(frozen) as flop_counts:
            seconds, peak_gb = measure_call(
                lambda: score_rounds(frozen, self.dialogs, self.store), self.device
            )
        round_count = len(self.dialogs.rounds)
        return TaskResult(seconds / round_count, peak_gb, sum(flop_counts) / round_count)

    def measure_baseline(self, task: str, model: Model) -> TaskResult:
        """It is timed on one candidate from each round of each dialog, and scaled."""
        release_memory()
        baseline, is_training = TransformersBaseline(model, self.store), task == "train_vlm"
        round_indices = range(len(self.dialogs.rounds))
        round_indices = round_indices if self.device.type == "cuda" else round_indices[::3]

        def run_passes(indices: range = round_indices) -> None:
            for index in indices:
                with torch.set_grad_enabled(is_training):
                    score = baseline.score_option(self.dialogs, index, index % OPTION_COUNT)
                if is_training:
                    score.backward()

        run_passes(range(1))  # Warmup.
        seconds, peak_gb = measure_call(run_passes, self.device)
        candidate_count = 1 + NEGATIVE_COUNT if is_training else OPTION_COUNT
        return TaskResult(seconds / len(round_indices) * candidate_count, peak_gb)


class TransformersBaseline:
    """Transformers' causal language model, in float32, with the weights of a vdpcr model."""

    def __init__(self, model: Model, store: FeatureStore) -> None:
        assert model.config.vlm_config is not None
        self.model, self.store, self.config = model, store, model.config.vlm_config
        text_config = transformers.AutoConfig.for_model(**self.config.text_config)
        self.network = transformers.AutoModelForCausalLM.from_config(text_config).to(model.device)
        weights = model.backbone.state_dict()
        self.network.load_state_dict(
            {key: weights[_convert_key(key)] for key in self.network.state_dict()}
        )
        for module in (self.network.get_input_embeddings(), self.network.lm_head):
            module.requires_grad_(False)

    def score_option(self, dialogs: TokenizedDialogs, round_index: int, option: int) -> Tensor:
        """The log-likelihood of one option, from one sequence."""
        key, device = dialogs.get_round_key(round_index), self.model.device
        (answer,) = dialogs.get_tokens(dialogs.options[round_index, [option]])
        context = self.model.template.build_question_context(dialogs, key, range(key[1]), 0)
        token_ids = np.concatenate([self.config.prompt_ids, context.input_ids, answer])
        input_ids = torch.from_numpy(token_ids).to(device)
        embeddings = self.network.get_input_embeddings()(input_ids)
        features = torch.from_numpy(np.asarray(self.store.read(key[0], "features"), np.float32))
        image_indices = np.flatnonzero(np.equal(self.config.prompt_ids, self.config.image_token_id))
        embeddings[image_indices] = features.to(device)
        logits = self.network(inputs_embeds=embeddings[None], use_cache=False).logits[0]
        log_probabilities = logits[-len(answer) - 1 : -1].log_softmax(dim=1)
        return log_probabilities.gather(1, input_ids[-len(answer) :, None]).sum()


def _convert_key(key: str) -> str:
    return key.replace("model.", "decoder.", 1).replace("lm_head.", "output_embeddings.")
