"""The span head's initialization, loss weight and threshold, and the minimum F1 of a resolver."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch

from tests.helpers import (
    JOINT_CONFIG,
    TRAINING_CONFIG,
    build_vispro_line,
    optimize_for_cpu,
    tokenize_dialogs,
    write_lines,
)
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.checkpoints.storage import load_model
from vdpcr.config import SpanHeadConfig
from vdpcr.data import vispro
from vdpcr.data.heads import SelectedHeads
from vdpcr.data.mentions import write_clusters
from vdpcr.errors import InputError
from vdpcr.inference.resolve import resolve_dialogs
from vdpcr.io.writing import write_json
from vdpcr.steps.training_job import TrainingJob
from vdpcr.steps.training_stages import create_ranking_stage, run_stage
from vdpcr.training.validation import THRESHOLDS

SPAN_HEAD_CONFIG = SpanHeadConfig(
    hidden=16,
    hidden_on_heads=16,
    feature_size=4,
    dropout=0,
    mention_weight=1,
    spans_per_token=0.5,
    max_antecedents=4,
    tune_threshold=True,
)


@pytest.fixture
def resolver_job(golden_directory, model, store, tmp_path):
    """Trains and validates on the same two VisPro dialogs."""
    vispro_path = write_lines(tmp_path / "vispro.jsonlines", map(build_vispro_line, (1, 2)))
    documents = vispro.read_vispro(vispro_path)
    vispro.write_documents(tmp_path / "documents", documents)
    labels = {document.image_id: document.get_gold_clusters() for document in documents}
    write_clusters(tmp_path / "labels", labels)
    dialogs = vispro.convert_to_dialogs(documents, "")
    TokenizedDialogs.tokenize(dialogs, model.tokenizer).save(tmp_path / "dialogs")
    config = msgspec.structs.replace(TRAINING_CONFIG, dropout=0, head_rate=1e-2, max_grad_norm=1)
    return TrainingJob(
        output=tmp_path / "m_s",
        inputs={
            "start": [golden_directory],
            "features": [store.path],
            "dialogs": [tmp_path / "dialogs"],
            "labels": [tmp_path / "labels"],
            "vispro_val": [tmp_path / "dialogs"],
            "vispro_val_documents": [tmp_path / "documents"],
        },
        objective="coreference",
        settings=msgspec.structs.asdict(config),
        span_head=SPAN_HEAD_CONFIG,
        precision="float32",
    )


def train_resolver(job, epochs, **changes):
    run_stage(replace(job, settings=job.settings | {"epochs": epochs}, **changes))
    return job.output


def test_resolver_below_min_f1_is_not_saved(resolver_job):
    message = r"F1 on VisPro val is 0.000, below min_resolver_f1 \(0.1\)"
    with pytest.raises(InputError, match=message):
        train_resolver(resolver_job, epochs=1, min_resolver_f1=0.1)
    assert not resolver_job.output.exists()
    directory = train_resolver(resolver_job, epochs=60, min_resolver_f1=0.1)
    assert "| f1 | 100.00 |" in (directory / "README.md").read_text()


def test_threshold_tuning_compensates_for_negative_bias(resolver_job, store):
    resolver = load_model(train_resolver(resolver_job, epochs=60))
    validation = resolver_job.resolver_validation
    expected = resolve_dialogs(optimize_for_cpu(resolver), validation.dialogs, store)
    while validation.compute_metrics(optimize_for_cpu(resolver), [0])[0]["recall"] == 1:
        resolver.span_head.pair_score.bias.data -= 1
    assert validation.tune_threshold(resolver, "float32")["f1"] == 1
    threshold = resolver.config.coreference_config.no_antecedent_score
    assert threshold in THRESHOLDS and threshold < 0
    assert resolve_dialogs(optimize_for_cpu(resolver), validation.dialogs, store) == expected


def test_span_head_continues_only_from_resolver_with_same_input(resolver_job, store, tmp_path):
    directory = train_resolver(resolver_job, epochs=2)
    inputs = {"start": [directory], "features": [store.path]}
    trained = load_model(directory).span_head
    continued = replace(resolver_job, inputs=inputs).create_model().span_head
    assert torch.equal(continued.bilinear.weight.cpu(), trained.bilinear.weight)
    assert trained.bilinear.weight.any()

    write_json(heads_path := tmp_path / "heads.json", SelectedHeads([(0, 0)], []))
    job = replace(resolver_job, inputs=inputs | {"heads": [heads_path]})
    initialized = job.create_model().span_head
    assert not initialized.bilinear.weight.any()
    assert initialized.mention_score.bias.sigmoid().item() == pytest.approx(1 / (1 + math.e**4))


def test_pcr_weight_scales_coreference_loss(golden_directory, model, store, tmp_path):
    # A dialog has 6 + 4 + 1 words. With [CLS] and three [SEP], an input has 15 tokens.
    dialog = "a young girl and a dog", [("is the dog red", "no", ["no", "yes"])]
    tokenize_dialogs({1: dialog, 2: dialog}, model, tmp_path).save(tmp_path / "dialogs")
    write_clusters(tmp_path / "labels", {1: [], 2: []})
    job = TrainingJob(
        output=tmp_path / "mb_j",
        inputs={
            "start": [golden_directory],
            "features": [store.path],
            "dialogs": [tmp_path / "dialogs"],
            "tuning": [tmp_path / "dialogs"],
            "labels": [tmp_path / "labels"],
        },
        objective="ranking",
        settings=msgspec.structs.asdict(JOINT_CONFIG) | {"pcr_weight": 0.25},
        span_head=msgspec.structs.replace(
            SPAN_HEAD_CONFIG, mention_weight=0, spans_per_token=0.4, max_antecedents=50
        ),
    )
    objective, _ = create_ranking_stage(job)
    # floor(0.4 * 15) = 6 spans are kept. With zero scores and no clusters, span k (from 1) has k
    # equally likely choices, of which "no antecedent" is correct: the loss is ln(6!) per dialog.
    for weight in objective.model.cpu().span_head.parameters():
        torch.nn.init.zeros_(weight)
    (micro_batch,) = objective.prepare_step(np.arange(2), 0, np.random.default_rng(0))
    actual = objective.compute_losses(micro_batch)["pcr"].item()
    assert actual == pytest.approx(0.25 * math.log(720))
