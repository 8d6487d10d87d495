"""`vdpcr.load`, on plain strings."""

import json
import os
import subprocess
import sys
from operator import attrgetter

import numpy as np
import pytest

import vdpcr
from tests.helpers import GOLDEN
from vdpcr import InputError
from vdpcr.checkpoints.storage import save_model
from vdpcr.data.normalization import normalize_text
from vdpcr.features.store import write_store

GOLDEN_DIALOG = json.loads((GOLDEN / "dialog.json").read_text())
DIALOG = [
    GOLDEN_DIALOG["caption"],
    *(text for turn in GOLDEN_DIALOG["history"] for text in (turn["question"], turn["answer"])),
    GOLDEN_DIALOG["question"],
]
CANDIDATES = GOLDEN_DIALOG["candidates"]
UNNORMALIZED_DIALOG = [
    f"  {text.title().replace(' ', '  ')}{'?' if index % 2 else '.'}"
    for index, text in enumerate(DIALOG)
]


@pytest.fixture
def save_and_load(store, tmp_path):
    def save_and_load_model(model, **save_options):
        directory = tmp_path / f"model{len(list(tmp_path.iterdir()))}"
        save_model(model, directory, **save_options)
        return vdpcr.load(directory, features=store.path, precision="float32")

    return save_and_load_model


def get_scores(ranking):
    """In the order in which the candidates were passed."""
    return [candidate.score for candidate in sorted(ranking, key=attrgetter("place"))]


def test_rank_matches_released_code(save_and_load, model):
    logits = np.array(json.loads((GOLDEN / "vilbert_expected.json").read_text())["nsp_logits"])
    expected = logits[:, 0] - logits[:, 1]
    ranking = save_and_load(model).rank(DIALOG, CANDIDATES, image=1)
    np.testing.assert_allclose(get_scores(ranking), expected, atol=1e-4)
    assert [candidate.text for candidate in ranking] == [
        CANDIDATES[index] for index in (-expected).argsort()
    ]
    assert sum(candidate.probability for candidate in ranking) == pytest.approx(1)
    assert ranking.kept_rounds == [0, 1, 2, 3]
    assert repr(ranking).startswith(f"1. {ranking[0].text} (")


@pytest.mark.parametrize("backbone", ["model", "vd_bert"])
def test_rank_is_invariant_to_case_and_punctuation(request, save_and_load, backbone):
    loaded = save_and_load(request.getfixturevalue(backbone))
    ranking = loaded.rank(UNNORMALIZED_DIALOG, [f"{text.upper()}!" for text in CANDIDATES], image=1)
    assert get_scores(ranking) == get_scores(loaded.rank(DIALOG, CANDIDATES, image=1))
    assert ranking[0].text.isupper()


def test_cluster_offsets_index_original_strings(save_and_load, model):
    loaded = save_and_load(model)
    actual, expected = loaded.resolve([UNNORMALIZED_DIALOG, DIALOG], image=1)
    assert actual.clusters and repr(expected) == repr(loaded.resolve(DIALOG, image=1))
    for cluster, expected_cluster in zip(actual.clusters, expected.clusters, strict=True):
        for text, utterance_index, start, end in cluster:
            assert UNNORMALIZED_DIALOG[utterance_index][start:end] == text
        normalized_texts = [normalize_text(span.text)[0] for span in cluster]
        assert normalized_texts == [span.text for span in expected_cluster]
    assert [span.text for span in actual.pronouns] == ["Her", "She", "She", "It", "It", "It"]


def test_batched_ranking_matches_single_dialog_ranking(save_and_load, model):
    loaded = save_and_load(model)
    dialogs = [DIALOG, ["", "is it red"], DIALOG[:4], DIALOG[:1] + DIALOG[1:-1] * 30 + ["is it"]]
    candidate_lists, image_ids = [CANDIDATES, ["no"], ["no", "no", ""], CANDIDATES], [1, 2, 3, 2]
    rankings = loaded.rank(dialogs, candidate_lists, image_ids)
    for ranking, *arguments in zip(rankings, dialogs, candidate_lists, image_ids, strict=True):
        np.testing.assert_allclose(
            get_scores(ranking), get_scores(loaded.rank(*arguments)), atol=1e-5
        )
    assert rankings[3].kept_rounds[0] == 0 and rankings[3].kept_rounds[1] > 50
    assert len(loaded.rank(dialogs, CANDIDATES, 1)) == 4 and loaded.rank([], CANDIDATES) == []


def test_history_rule_uses_bundled_resolver(save_and_load, model, golden_directory):
    pruned = model.copy_with_config(history="crf_cap", coreference_config=None)
    with pytest.raises(InputError, match="no resolver"):
        save_and_load(pruned).rank(DIALOG, CANDIDATES, 1)
    loaded = save_and_load(pruned, resolver=golden_directory)
    ranking, resolution = loaded.rank(DIALOG, CANDIDATES, 1), loaded.resolve(DIALOG, 1)
    *_, antecedents = resolution.pronouns.values()
    expected_rounds = sorted({0, *((span.utterance + 1) // 2 for span in antecedents)} - {4})
    assert ranking.kept_rounds == expected_rounds
    pruned_dialog = [
        text for index, text in enumerate(DIALOG) if (index + 1) // 2 in [*expected_rounds, 4]
    ]
    expected = save_and_load(model).rank(pruned_dialog, CANDIDATES, 1)
    np.testing.assert_allclose(get_scores(ranking), get_scores(expected))


def test_text_only_generative_model_generates_answers(save_and_load, vd_bert):
    loaded = save_and_load(vd_bert.copy_with_config(scoring="generative", feature_size=None))
    answer = loaded.answer(UNNORMALIZED_DIALOG)
    assert answer and loaded.answer([DIALOG, DIALOG[:2]])[0] == answer


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a girl", ["no"], 1), "list of strings"),
        (([["a girl", 3]], ["no"], 1), "list of strings"),
        ((DIALOG[:3], ["no"], 1), "does not end in a question"),
        ((DIALOG, "no", 1), "list of one string or more"),
        ((DIALOG, [], 1), "list of one string or more"),
        ((DIALOG, None, 1), "no list of answers"),
        (([DIALOG] * 2, [["no"]] * 3, 1), "3 candidate lists for 2"),
        ((DIALOG, ["no"], None), "reads images"),
        ((DIALOG, ["no"], 99), "no features for image 99"),
        ((DIALOG, ["no"], GOLDEN / "absent.jpg"), "no such file"),
        ((DIALOG, ["no" * 10**6], 1), "limit of 10,000"),
    ],
)
def test_rank_error_describes_invalid_argument(save_and_load, model, arguments, message):
    with pytest.raises(InputError, match=message):
        save_and_load(model).rank(*arguments)


def test_resolver_cannot_rank(save_and_load, model):
    with pytest.raises(InputError, match="not trained to rank"):
        save_and_load(model.copy_with_config(can_rank=False)).rank(DIALOG, CANDIDATES, 1)


@pytest.mark.parametrize(
    ("model_extractor", "store_extractor", "is_compatible"),
    [
        ("published", "published:bottom-up", True),
        ("published:visdial-bert", "published:bottom-up", False),
        ("published", "detr@1", False),
        ("detr@1", "published:bottom-up", False),
        ("detr@1", "detr@2", False),
        ("detr@1", "moved/detr@1", True),
    ],
)
def test_store_extractor_must_match_model_extractor(
    model, store, tmp_path, model_extractor, store_extractor, is_compatible
):
    save_model(model.copy_with_config(extractor=model_extractor), tmp_path / "model")
    write_store(tmp_path / "store", [("test", store.read_regions(1))], store_extractor)
    loaded = vdpcr.load(tmp_path / "model", features=tmp_path / "store")
    if is_compatible:
        assert len(loaded.rank(DIALOG, CANDIDATES, 1)) == 5
    else:
        with pytest.raises(
            InputError, match=f"from {store_extractor}, but .* from {model_extractor}"
        ):
            loaded.rank(DIALOG, CANDIDATES, 1)


def test_model_loads_from_hub_cache(model, golden_directory, store, tmp_path):
    repository, commit = tmp_path / "models--someone--pruned", "a" * 40
    pruned = model.copy_with_config(history="crf", coreference_config=None)
    save_model(
        pruned, repository / "snapshots" / commit, answers=["yes"], resolver=golden_directory
    )
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    code = f"""if True:
        import vdpcr
        print(vdpcr.load("someone/pruned", features={str(store.path)!r}).rank({DIALOG}, image=1))
        vdpcr.load("someone/absent")"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    process = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert process.stdout == "1. yes (100.0%)\n"
    assert "InputError: someone/absent: no such directory" in process.stderr
