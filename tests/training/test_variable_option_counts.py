"""Rounds with different numbers of options, in training, ranking, the ensemble and the fusion."""

import msgspec
import numpy as np
import pytest

from tests.helpers import JOINT_CONFIG, write_lines
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.config import FusionConfig
from vdpcr.data.dialog_files import read_dialogs
from vdpcr.inference.ensemble import average_scores
from vdpcr.inference.fusion import FUSION_MEMBERS, fuse_rankings, rank_by_role
from vdpcr.inference.rank import score_rounds
from vdpcr.training.objectives.ranking import RankingObjective

OPTIONS = ["yes", "no", "red", "blue", "a dog"]


@pytest.fixture
def text_model(model):
    config = {"vision_config": None, "feature_size": None, "coreference_config": None}
    return model.copy_with_config(scoring="shared", **config).eval()


@pytest.fixture
def dialogs(text_model, tmp_path):
    rounds = [{"question": "is it", "answer": "yes", "candidates": OPTIONS[:n]} for n in (2, 5)]
    path = write_lines(tmp_path / "d.jsonl", [{"rounds": [round_]} for round_ in rounds])
    return TokenizedDialogs.tokenize(read_dialogs(path), text_model.tokenizer)


def test_padded_options_do_not_change_loss(text_model, dialogs):
    config = msgspec.structs.replace(JOINT_CONFIG, wrong_answers=99, masked_tokens=0)
    objective = RankingObjective(text_model, dialogs, None, config, 0)
    (micro_batch,) = objective.prepare_step(np.arange(2), 0, np.random.default_rng(0))
    loss = objective.compute_losses(micro_batch)["answer"]
    rows = score_rounds(text_model, dialogs).values
    assert loss.item() == pytest.approx(
        np.mean([np.logaddexp.reduce(r) - r[0] for r in rows]), abs=1e-5
    )
    loss.backward()
    assert all(p.grad.isfinite().all() for p in text_model.parameters() if p.grad is not None)


def test_ensemble_and_fusion_of_one_model_keep_its_ranks(text_model, dialogs):
    scores = score_rounds(text_model, dialogs)
    expected, ensemble = scores.compute_ranks(dialogs), average_scores([scores, scores])
    assert [np.exp(row).sum() for row in ensemble.values] == pytest.approx([1, 1])
    config = FusionConfig(agreed=3, confirmed=5, first=1, dense=5, backed=3, backed_test=10)
    fused = fuse_rankings(
        rank_by_role(dict.fromkeys(FUSION_MEMBERS, scores), ensemble, dialogs), config
    )
    assert ensemble.compute_ranks(dialogs) == fused.compute_ranks(dialogs) == expected
