"""The resolver's inputs, and its invariance to batching."""

from tests.helpers import generate_dialogs, optimize_for_cpu, tokenize_dialogs
from vdpcr.inference.resolve import find_coreferent_rounds, resolve_dialogs


def test_resolver_reads_only_prefixes_that_end_in_pronoun_question(model, store, tmp_path):
    rounds = [
        ("is she young", "yes", ["yes"]),
        ("what color", "red", ["red"]),
        ("is it red", "no", ["no"]),
    ]
    dialogs = tokenize_dialogs({1: ("a girl", rounds)}, model, tmp_path)
    frozen, batches = optimize_for_cpu(model), []
    frozen.backbone.register_forward_pre_hook(lambda _, arguments: batches.append(arguments[0]))
    assert find_coreferent_rounds(frozen, dialogs, store, [(1, 1), (1, 2)])[1, 2] == []
    texts = [model.tokenizer.backend.decode(batch.input_ids.tolist()) for batch in batches]
    assert texts == ["a girl is she young"]


def test_clusters_are_invariant_to_batching(model, store, tmp_path):
    frozen = optimize_for_cpu(model)
    dialogs = tokenize_dialogs(generate_dialogs(dialog_count=8, round_count=10), model, tmp_path)
    batched = resolve_dialogs(frozen, dialogs, store)
    assert sum(map(len, batched.values())) > 8
    for image_id, clusters in batched.items():
        assert resolve_dialogs(frozen, dialogs, store, [image_id]) == {image_id: clusters}
