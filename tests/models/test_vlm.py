"""The vision-language backbone against transformers' own classes, its cache and its training."""

import json
import re
import shlex
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import vdpcr
from tests.helpers import (
    JOINT_CONFIG,
    ROOT,
    WORDS,
    generate_dialogs,
    generate_labels,
    optimize_for_cpu,
    run_vdpcr,
    tokenize_dialogs,
    write_visdial_file,
)
from tests.tiny_vlms import get_tiny_vlm
from vdpcr.batching.spans import SpanCandidates
from vdpcr.checkpoints.converters.vlm import INSTRUCTION
from vdpcr.checkpoints.storage import load_model, locate_model, save_model
from vdpcr.errors import InputError
from vdpcr.features.encoders.vlm import PROCESSOR_OPTIONS
from vdpcr.features.extractors import DEFAULT_VLM
from vdpcr.inference.generate import generate_answers
from vdpcr.inference.rank import score_rounds
from vdpcr.models.config import CoreferenceConfig
from vdpcr.models.lora import add_lora_adapters
from vdpcr.training.loop import train
from vdpcr.training.objectives.ranking import CoreferenceSupervision, RankingObjective

DIALOGS = generate_dialogs(dialog_count=2, round_count=10, option_count=6, max_words=4)


@pytest.fixture(params=PROCESSOR_OPTIONS)
def family(request):
    return request.param


@pytest.fixture
def vlm(family, tmp_path_factory):
    return get_tiny_vlm(family, tmp_path_factory)


@pytest.fixture
def dialogs(vlm, tmp_path):
    return tokenize_dialogs(DIALOGS, vlm.model, tmp_path)


def count_encoded_tokens(model):
    """A list that gets the token count of each pass through the decoder."""
    counts = []
    model.backbone.decoder.norm.register_forward_hook(lambda *call: counts.append(call[2].shape[1]))
    return counts


def test_scores_match_transformers_pass_per_candidate(vlm, family, dialogs):
    network = transformers.AutoModelForImageTextToText.from_pretrained(vlm.directory)
    processor = transformers.AutoProcessor.from_pretrained(vlm.directory, backend="pil")
    projector = getattr(network.model, "connector", None) or network.model.multi_modal_projector
    projector.register_forward_hook(lambda *call: call[2].half().float())  # As the store rounds.
    content = [{"type": "image"}, {"type": "text", "text": INSTRUCTION}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}])

    @torch.no_grad()
    def score(image_id, context, answer):
        image = Image.open(vlm.images / f"{image_id}.png")
        inputs = processor(
            text=f"{context} {answer}\n",
            images=[image],
            return_tensors="pt",
            **PROCESSOR_OPTIONS[family],
        )
        targets = processor.tokenizer.encode(f" {answer}\n")
        logits = network(**inputs).logits[0, -len(targets) - 1 : -1]
        return logits.log_softmax(dim=1)[range(len(targets)), targets].sum().item()

    expected = []
    for image_id, (caption, rounds) in DIALOGS.items():
        context = f"{prompt} {caption}\n"
        for question, answer, options in rounds:
            context += f"Q: {question}?\nA:"
            expected.append([score(image_id, context, option) for option in options])
            context += f" {answer}\n"
    actual = score_rounds(optimize_for_cpu(vlm.model), dialogs, vlm.store).values
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


def test_dialog_is_one_pass_without_repeated_prefixes(vlm, tmp_path):
    rounds = [("is it", "yes it is", ["yes", "yes it is", "yes it", "no"])] * 10
    dialogs, model = (
        tokenize_dialogs({1: ("a girl", rounds)}, vlm.model, tmp_path),
        optimize_for_cpu(vlm.model),
    )
    token_counts = count_encoded_tokens(model)
    score_rounds(model, dialogs, vlm.store)
    # A round has `Q : is it ? \n A :`, then `yes it is` and `no`, and `\n` before the next.
    assert token_counts == [len(model.config.vlm_config.prompt_ids) + 3 + 10 * (8 + 4) + 9]


def test_later_rounds_do_not_change_scores(vlm, dialogs, tmp_path):
    caption, rounds = DIALOGS[1]
    changed = {1: (caption, rounds[:4] + DIALOGS[2][1][:3])}
    expected = score_rounds(vlm.model, dialogs, vlm.store).values[:4]
    actual = score_rounds(
        vlm.model, tokenize_dialogs(changed, vlm.model, tmp_path), vlm.store
    ).values
    np.testing.assert_allclose(actual[:4], expected, atol=1e-5, rtol=0)


def test_control_tokens_in_dialog_stay_text(vlm, tmp_path):
    text = "<image> and <end_of_utterance> <eos>"
    dialogs = tokenize_dialogs({1: (text, [(text, text, [text, "no"])])}, vlm.model, tmp_path)
    backend = vlm.model.tokenizer.backend
    for tokens in dialogs.get_tokens(dialogs.get_utterance_indices(1)):
        assert backend.get_added_tokens_decoder().keys().isdisjoint(tokens.tolist())
        assert backend.decode(tokens.tolist()) == f" {text}\n"
    assert np.isfinite(score_rounds(vlm.model, dialogs, vlm.store).values).all()


def test_mentions_exclude_leading_space(vlm, tmp_path):
    dialogs = tokenize_dialogs(
        {1: ("a girl", [("is she young", "yes", None)])}, vlm.model, tmp_path
    )
    candidates = SpanCandidates(dialogs, vlm.model.template.build_dialog_input(dialogs, 1))
    mentions = filter(None, map(candidates.get_mention, range(len(candidates.span_starts))))
    assert {mention.get_text(dialogs.get_utterances(1)) for mention in mentions} == {
        *("a", "girl", "a girl", "yes"),
        *("is", "she", "young", "is she", "she young", "is she young"),
    }


def test_batch_size_is_bounded_for_many_candidates(vlm, monkeypatch):
    monkeypatch.setattr("vdpcr.inference.rank.compute_inference_token_budget", lambda model: 500)
    monkeypatch.setattr("vdpcr.inference.rank._MIN_CHUNK_TOKENS", 500)
    model = vdpcr.load(vlm.directory, precision="float32")
    token_counts = count_encoded_tokens(model._model)
    candidates = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS, (2000, 3))]
    ranking = model.rank(["a girl", "is it"], candidates, vlm.images / "1.png")
    assert len(token_counts) > 5 and max(token_counts) <= 500
    (alone,) = model.rank(["a girl", "is it"], [ranking[7].text], vlm.images / "1.png")
    assert alone.score == pytest.approx(ranking[7].score, abs=1e-4)


@pytest.mark.parametrize("beam_count", [1, 3])
def test_cached_generation_matches_uncached(vlm, dialogs, beam_count):
    keys = [(1, 1), (1, 4), (2, 2)]
    cached, uncached = optimize_for_cpu(vlm.model), vlm.model.copy_with_config().eval()
    cached_counts, uncached_counts = map(count_encoded_tokens, (cached, uncached))
    expected = generate_answers(uncached, dialogs, keys, vlm.store, beam_count=beam_count)
    assert generate_answers(cached, dialogs, keys, vlm.store, beam_count=beam_count) == expected
    assert max(cached_counts[1:]) <= len(keys) * beam_count < min(uncached_counts)
    assert all(answer and "\n" not in answer for answer in expected)


def test_cache_serves_follow_up_and_distinguishes_images(vlm):
    model, candidates = vdpcr.load(vlm.directory, precision="float32"), ["yes", "no it is"]
    token_counts = count_encoded_tokens(model._model)
    follow_up = ["a girl", "is it", "yes", "is she"]
    calls = [
        (follow_up[:2], "1.png"),
        (follow_up, "1.png"),
        (follow_up, "1.png"),
        (follow_up, "2.png"),
    ]
    for dialog, name in calls:
        expected = vdpcr.load(vlm.directory, precision="float32").rank(
            dialog, candidates, vlm.images / name
        )
        actual = model.rank(dialog, candidates, vlm.images / name)
        assert [c.score for c in actual] == pytest.approx([c.score for c in expected], abs=1e-4)
    # The follow-up adds `\n Q : is she ? \n A :` and four candidate tokens. A repeat adds none.
    assert len(token_counts) == 3 and token_counts[1] == 9 + 4 < token_counts[2]


def create_objective(model, dialogs, store):
    config = msgspec.structs.replace(JOINT_CONFIG, wrong_answers=3)
    coreference = CoreferenceSupervision(generate_labels(dialogs), 0.1, 1)
    return RankingObjective(model, dialogs, store, config, 0, coreference, lm_weight=0.5)


def test_training_step_covers_all_rounds_in_any_micro_batching(vlm, dialogs):
    model = vlm.model.copy_with_config(coreference_config=CoreferenceConfig(8, 4, [(1, 2)])).eval()
    objective, totals = create_objective(model, dialogs, vlm.store), []
    for objective.max_batch_tokens, batch_count in ((10_000, 1), (1, 2)):
        micro_batches = objective.prepare_step(np.arange(2), 0, np.random.default_rng(0))
        assert [len(m.score_indices) for m in micro_batches] == [20 // batch_count] * batch_count
        losses = [objective.compute_losses(micro_batch) for micro_batch in micro_batches]
        totals.append({name: sum(loss[name].item() for loss in losses) for name in losses[0]})
    assert totals[0] == pytest.approx(totals[1], rel=1e-4) and totals[0].keys() == {
        "answer",
        "lm",
        "pcr",
    }
    # The ranking head starts as the log-likelihood.
    scores = score_rounds(model, dialogs, vlm.store).values[range(20), dialogs.gt_indices]
    token_count = sum(map(len, dialogs.get_tokens(dialogs.options[range(20), dialogs.gt_indices])))
    assert totals[0]["lm"] == pytest.approx(-0.5 * scores.sum() / token_count, rel=1e-4)


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_trained_model_is_saved_without_adapters(vlm, dialogs, lora_rank, tmp_path):
    model = vlm.model.copy_with_config(coreference_config=CoreferenceConfig(8, 4))
    if lora_rank:
        add_lora_adapters(model.backbone, lora_rank)
    train(model, create_objective(model, dialogs, vlm.store), JOINT_CONFIG, precision="float32")
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    expected = score_rounds(model, dialogs, vlm.store).values
    for other in (loaded, optimize_for_cpu(model)):
        np.testing.assert_allclose(
            score_rounds(other, dialogs, vlm.store).values, expected, atol=1e-4
        )
    before, after = vlm.model.backbone.state_dict(), loaded.backbone.state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert "ranking_head.weight" in changed and not any("embed" in name for name in changed)
    assert any("norm" in name for name in changed) == (lora_rank is None)
    key = "decoder.layers.0.mlp.up_proj.weight"
    assert torch.linalg.matrix_rank(after[key] - before[key], atol=1e-6) == (lora_rank or 20)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "blip-2"}, "unsupported architecture 'blip-2'"),
        ({"model_type": "llava", "text_config": {"model_type": "gemma2"}}, "architecture 'gemma2'"),
    ],
)
def test_unsupported_architecture_is_refused_by_name(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        vdpcr.load(tmp_path)


def test_rank_command_takes_stock_model(tmp_path_factory, tmp_path):
    vlm, output = get_tiny_vlm("idefics3", tmp_path_factory), tmp_path / "ranks.json"
    path = write_visdial_file(tmp_path / "val.json", DIALOGS)
    run_vdpcr(
        "rank", vlm.directory, path, "--images", vlm.images, "--precision", "float32", "-o", output
    )
    dialogs = tokenize_dialogs(DIALOGS, vlm.model, tmp_path)
    expected = score_rounds(vlm.model, dialogs, vlm.store).compute_ranks(dialogs)
    assert [row["ranks"] for row in json.loads(output.read_text())] == [r.ranks for r in expected]


def test_readme_dialog_is_real_output(monkeypatch):
    try:
        locate_model(Path(DEFAULT_VLM))
    except InputError:
        pytest.skip("needs the Hugging Face Hub")
    readme = (ROOT / "README.md").read_text("utf-8").replace("\\\n", "")
    command, expected = re.search(r"\$ \S*vdpcr (ask .*?)\n(.*?)```", readme, re.DOTALL).groups()
    monkeypatch.chdir(ROOT)
    assert run_vdpcr(*shlex.split(command), "--precision", "float32") == expected
