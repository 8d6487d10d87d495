"""The baseline gives the same outputs as vdpcr, and the benchmarks run."""

import sys
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.__main__ import print_report, run_benchmark
from benchmarks.baseline_tasks import BaselineRunner
from benchmarks.equal_time import compare_scoring_modes
from benchmarks.tasks import CPU_SIZES, TASKS, Benchmark
from benchmarks.vlm import (
    SMOLVLM_DECODER,
    VLM_TASKS,
    TransformersBaseline,
    VlmBenchmark,
    create_vlm,
)
from benchmarks.workload import FULL_SIZE_CONFIG, create_random_model, generate_workload
from tests.helpers import CPU, generate_dialogs, optimize_for_cpu, tokenize_dialogs
from vdpcr.batching.spans import SpanCandidates, collate_spans
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.checkpoints.storage import load_model, save_model
from vdpcr.inference.rank import score_rounds

TINY_CONFIG = msgspec.structs.replace(
    FULL_SIZE_CONFIG,
    vocab_size=50,
    hidden_size=24,
    intermediate_size=24,
    feature_size=24,
    vision_config=msgspec.structs.replace(
        FULL_SIZE_CONFIG.vision_config,
        hidden_size=16,
        intermediate_size=16,
        co_attention_size=16,
        num_classes=11,
    ),
)


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    return generate_workload(TINY_CONFIG, 280, tmp_path_factory.mktemp("workload"))


@pytest.fixture
def dialogs(workload, model):
    """Three of the workload's dialogs, mapped to the golden model's vocabulary."""
    id_to_token = model.tokenizer.backend.id_to_token
    selected = workload.dialogs.select(range(3))
    texts = [
        " ".join(id_to_token(12 + int(word[1:]) % 32) for word in text.split())
        for text in selected.texts["text"].to_pylist()
    ]
    return TokenizedDialogs.tokenize(
        replace(selected, texts=pa.table({"text": texts})), model.tokenizer
    )


@pytest.mark.parametrize("history", ["all", "cap"])
def test_baseline_scores_match(model, workload, dialogs, history):
    actual = BaselineRunner(model, workload).score_options(dialogs, 6, 20, history == "cap")
    frozen = optimize_for_cpu(model.copy_with_config(history=history))
    expected = score_rounds(frozen, dialogs, workload.store, round_indices=[6])
    np.testing.assert_allclose(actual, expected.values[0, :20], atol=1e-4)


def test_baseline_generative_scores_match(vd_bert, workload, dialogs):
    model = vd_bert.copy_with_config(scoring="generative")
    actual = BaselineRunner(model, workload).score_options_generatively(dialogs, 6, 20)
    expected = score_rounds(optimize_for_cpu(model), dialogs, workload.store, round_indices=[6])
    np.testing.assert_allclose(actual, expected.values[0, :20], rtol=1e-4)


@torch.no_grad()
def test_baseline_coreference_output_matches(model, workload, dialogs):
    """Covers the pruning to 50 antecedents, and dialogs of several lengths in one batch."""
    runner = BaselineRunner(model, workload)
    inputs = [model.template.build_dialog_input(dialogs, image_id) for image_id in range(3)]
    candidates = [SpanCandidates(dialogs, item) for item in inputs]
    batch = model.backbone.create_collator(workload.store, dialogs).collate(inputs)
    spans = collate_spans(candidates, batch, model.span_head.pruning)
    actual = model(batch, spans).coreference
    baseline_output = runner.network.run_vilbert(runner.collate_padded(inputs, 256))
    assert np.diff(spans.top_span_offsets).max() > 51

    def get_best_antecedents(antecedents, scores):
        return antecedents[1:].gather(1, scores[1:, 1:].argmax(dim=1, keepdim=True))

    for index in range(3):
        expected = runner.link_spans(baseline_output, index, candidates[index])
        start, end = spans.top_span_offsets[index : index + 2]
        top_spans = actual.top_spans[start:end] - spans.span_offsets[index]
        assert top_spans.tolist() == expected.top_spans.tolist()
        expected_scores = expected.antecedent_scores
        actual_scores = actual.antecedent_scores[start:end, : expected_scores.shape[1]]
        torch.testing.assert_close(
            actual_scores.sort().values, expected_scores.sort().values, atol=1e-4, rtol=1e-4
        )
        assert torch.equal(
            get_best_antecedents(actual.antecedents[start:end] - start, actual_scores),
            get_best_antecedents(expected.antecedents, expected_scores),
        )


@pytest.mark.parametrize(
    ("round_count", "is_pruned", "expected_mean"), [(5, False, 86), (14, False, 86), (5, True, 27)]
)
def test_workload_has_visdial_lengths(workload, round_count, is_pruned, expected_mean):
    model = create_random_model(TINY_CONFIG)
    sampled = workload.sample_rounds(round_count, is_pruned)
    dialogs = TokenizedDialogs.tokenize(sampled, model.tokenizer)
    runner = BaselineRunner(model, workload)
    lengths = [
        item.token_count
        for round_index in range(round_count)
        for item in runner.build_inputs(dialogs, round_index, 100, is_pruned)
    ]
    assert np.mean(lengths) == pytest.approx(expected_mean, rel=0.03)
    assert workload.token_counts.sum(axis=1).mean() + 1 == pytest.approx(143, rel=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_report_has_speedup_for_every_task(workload, capsys):
    sizes = CPU_SIZES._replace(
        unit_counts=dict.fromkeys(TASKS, 1) | {"train_joint": 14},
        baseline_option_count=2,
        baseline_repeat_count=0,
    )
    benchmark = Benchmark(create_random_model(TINY_CONFIG), workload, CPU, sizes)
    report = run_benchmark(dict.fromkeys(TASKS, benchmark), CPU)
    assert set(report["speedup"]) == {task + suffix for task in TASKS for suffix in ("", "_fp32")}
    print_report(report)
    assert "rank_shared_fp32" in capsys.readouterr().out


@pytest.fixture
def vlm_benchmark(tmp_path):
    sizes = {"hidden_size": 18, "num_hidden_layers": 2, "intermediate_size": 8}
    return VlmBenchmark(create_vlm(SMOLVLM_DECODER | sizes | {"vocab_size": 3000}), CPU, tmp_path)


def test_vlm_baseline_matches_scores(vlm_benchmark):
    model, dialogs, store = vlm_benchmark.model, vlm_benchmark.dialogs, vlm_benchmark.store
    actual = score_rounds(model, dialogs, store, round_indices=[3, 19]).values[:, :3]
    score_option = torch.no_grad(TransformersBaseline(model, store).score_option)
    expected = [[score_option(dialogs, index, option) for option in range(3)] for index in (3, 19)]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_vlm_options_share_as_many_prefixes_as_visdial(vlm_benchmark):
    dialogs = vlm_benchmark.dialogs
    prefix_counts = [
        len(
            {
                tuple(tokens[:end])
                for tokens in dialogs.get_tokens(options)
                for end in range(1, len(tokens))
            }
        )
        for options in dialogs.options
    ]
    assert np.mean(prefix_counts) == pytest.approx(377, rel=0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_report_has_vlm_tasks(vlm_benchmark):
    report = run_benchmark(dict.fromkeys(VLM_TASKS, vlm_benchmark), CPU)
    assert all(report["speedup"][task] > 0 for task in ("rank_vlm", "train_vlm", "rank_vlm_fp32"))


def test_equal_time_comparison_reports_difference(model, tmp_path):
    encoder = model.copy_with_config(vision_config=None, feature_size=None, coreference_config=None)
    save_model(encoder, tmp_path / "models/encoder")
    for split in ("train", "val"):
        dialogs = generate_dialogs(round_count=2, option_count=24, max_words=3)
        tokenize_dialogs(dialogs, model, tmp_path).save(tmp_path / "data/tokens" / split)
    report = compare_scoring_modes(tmp_path, tmp_path / "output", seconds=0, seed_count=1)
    assert load_model(tmp_path / "output/shared_0").config.scoring == "shared"
    expected = report["shared"]["mrr"].value - report["per_candidate"]["mrr"].value
    assert report["difference"]["mrr"].value == pytest.approx(expected)
