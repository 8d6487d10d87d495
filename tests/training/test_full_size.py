"""One CPU training step of each stage, with the paper's model size and settings."""

import msgspec
import pytest
import torch
import yaml

from benchmarks.workload import (
    FULL_SIZE_CONFIG,
    M_L_SPAN_HEAD,
    MB_JC_SPAN_HEAD,
    create_random_model,
    generate_workload,
)
from tests.helpers import ROOT
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import RunConfig
from vdpcr.training.loop import train
from vdpcr.training.objectives.coreference import CoreferenceObjective
from vdpcr.training.objectives.dense import DenseObjective
from vdpcr.training.objectives.ranking import CoreferenceSupervision, RankingObjective

PAPER_RUN_CONFIG = msgspec.convert(
    yaml.safe_load((ROOT / "config/defaults.yaml").read_text()), RunConfig, strict=False
)


@pytest.fixture(scope="module")
def base_model():
    return create_random_model(FULL_SIZE_CONFIG)


def test_benchmark_model_has_published_size(base_model):
    vision = FULL_SIZE_CONFIG.vision_config
    assert msgspec.structs.asdict(PAPER_RUN_CONFIG.image_stream) == {
        "width": vision.hidden_size,
        "heads": vision.num_attention_heads,
        "feed_forward": vision.intermediate_size,
        "co_width": vision.co_attention_size,
        "co_heads": vision.num_co_attention_heads,
        "layers": None,  # Half of the text layers.
    }
    unused_count = 6 * 1024 * (1024 + 768)  # The released checkpoints' q_dense1 and q_dense2.
    parameter_count = sum(weight.numel() for weight in base_model.parameters())
    assert parameter_count + unused_count == pytest.approx(250e6, rel=0.005)


@pytest.mark.parametrize("stage", ["base", "m_s", "joint", "dense"])
def test_training_step_updates_weights(base_model, stage, tmp_path):
    workload = generate_workload(FULL_SIZE_CONFIG, 2, tmp_path)
    config, store, labels = getattr(PAPER_RUN_CONFIG, stage), workload.store, workload.clusters
    sampled = workload.sample_rounds(1 if stage == "dense" else 2, is_pruned=False)
    dialogs = TokenizedDialogs.tokenize(sampled, base_model.tokenizer)
    span_head = {"m_s": M_L_SPAN_HEAD, "joint": MB_JC_SPAN_HEAD}.get(stage)
    history = "cap" if stage == "dense" else "all"
    model = base_model.copy_with_config(coreference_config=span_head, history=history)
    if stage == "m_s":
        objective = CoreferenceObjective(model, [dialogs], labels, store, 0)
    elif stage == "dense":
        objective = DenseObjective(model, [dialogs], store, {})
    else:
        coreference = CoreferenceSupervision(labels, config.pcr_weight, 0) if span_head else None
        objective = RankingObjective(model, dialogs, store, config, 0, coreference)
    train(model, objective, msgspec.structs.replace(config, epochs=1))
    for name in ("text_encoder.layers.0.q_proj.bias", "image_embeddings.feature_proj.bias"):
        weight = model.backbone.get_parameter(name)
        assert weight.isfinite().all()
        assert not torch.equal(weight, base_model.backbone.get_parameter(name))
