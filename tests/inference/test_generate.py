"""Generative scoring and beam search."""

import json
from itertools import product

import msgspec
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import GOLDEN, TRAINING_CONFIG, optimize_for_cpu, run_vdpcr, tokenize_dialogs
from vdpcr.batching.template import EncoderInput
from vdpcr.errors import InputError
from vdpcr.inference import generate
from vdpcr.inference.generate import generate_answers
from vdpcr.inference.rank import score_rounds
from vdpcr.training.loop import train
from vdpcr.training.objectives.generation import GenerationObjective


@pytest.fixture
def generative_model(vd_bert):
    return vd_bert.copy_with_config(scoring="generative").eval()


def test_empty_answer_is_scored_by_eos(generative_model, store, tmp_path):
    content = {1: ("a girl", [("is it", None, ["", "yes"])])}
    dialogs = tokenize_dialogs(content, generative_model, tmp_path)
    assert (score_rounds(optimize_for_cpu(generative_model), dialogs, store).values < 0).all()


def test_wide_beam_matches_exhaustive_search(generative_model, golden_dialogs, store, monkeypatch):
    monkeypatch.setattr(generate, "MAX_NEW_TOKENS", 2)
    frozen, text_ids = optimize_for_cpu(generative_model), [1, *range(8, 44)]
    answers = [*product(text_ids), *product(text_ids, text_ids)]
    candidates = [np.array([*answer, frozen.tokenizer.sep_id]) for answer in answers]
    collator = frozen.backbone.create_collator(store)
    for key in ((1, 2), (1, 4)):
        context = frozen.template.build_question_context(golden_dialogs, key, range(4), 0)
        batch = collator.collate([EncoderInput(context, candidates)], include_eos=True)
        expected = frozen.tokenizer.backend.decode(answers[frozen(batch).scores.argmax()])
        assert generate_answers(frozen, golden_dialogs, [key], store, beam_count=100) == [expected]


@pytest.mark.parametrize("beam_count", [1, 3])
def test_overfitted_model_generates_and_ranks_training_answers(
    generative_model, store, tmp_path, beam_count
):
    answers = ["yes she is", "no", "red and blue"]
    content = {
        image_id: ("a girl", [("what", answer, answers)])
        for image_id, answer in enumerate(answers, start=1)
    }
    dialogs = tokenize_dialogs(content, generative_model, tmp_path)
    config = msgspec.structs.replace(TRAINING_CONFIG, epochs=120, encoder_rate=1e-2, dropout=0.0)
    objective = GenerationObjective(generative_model, dialogs, store, 0)
    train(generative_model, objective, config, precision="float32")
    frozen, keys = optimize_for_cpu(generative_model), list(dialogs.round_indices)
    assert generate_answers(frozen, dialogs, keys, store, beam_count=beam_count) == answers
    assert score_rounds(frozen, dialogs, store).values.argmax(axis=1).tolist() == [0, 1, 2]


def test_discriminative_model_is_refused(vd_bert, golden_dialogs, store):
    with pytest.raises(InputError, match="only ranks"):
        generate_answers(vd_bert, golden_dialogs, [(1, 1)], store)


def test_generate_command_matches_function(generative_model, golden_dialogs, store, tmp_path):
    checkpoint, directory = tmp_path / "released.bin", tmp_path / "model"
    torch.save(load_file(GOLDEN / "vdbert.safetensors"), checkpoint)
    options = ["--config", GOLDEN / "vdbert_config.json", "--vocab", GOLDEN / "vocab.txt"]
    run_vdpcr("convert", checkpoint, *options, "--generative", "-o", directory)
    options = ["--features", store.path, "--precision", "float32", "-o", tmp_path / "answers.json"]
    run_vdpcr("generate", directory, golden_dialogs.source, "--beams", "2", *options)
    records = json.loads((tmp_path / "answers.json").read_text())
    keys = [(1, round_id) for round_id in (1, 2, 3, 4)]
    assert [(record["image_id"], record["round_id"]) for record in records] == keys
    frozen = optimize_for_cpu(generative_model)
    expected = generate_answers(frozen, golden_dialogs, keys, store, beam_count=2)
    assert [record["answer"] for record in records] == expected
