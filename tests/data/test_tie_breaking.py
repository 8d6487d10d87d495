"""The ranks of equal scores."""

import numpy as np
import pytest

from tests.helpers import write_visdial_file
from vdpcr.data.scores import Scores
from vdpcr.data.visdial import read_visdial
from vdpcr.metrics.ranking import compute_ranking_metrics


def test_tie_breaking_is_invariant_to_option_order(tmp_path):
    texts, ranks = [f"answer {number}" for number in range(20)], []
    for options in (texts, texts[::-1]):
        content = {id_: ("a girl", [("is it", texts[0], options)]) for id_ in range(300)}
        dialogs = read_visdial(write_visdial_file(tmp_path / "dialogs.json", content))
        scores = Scores(list(dialogs.round_indices), np.zeros((300, 20)))
        ranked_rounds = scores.compute_ranks(dialogs)
        ranks.append(np.array([ranked.ranks for ranked in ranked_rounds]))
        mean_rank = compute_ranking_metrics(ranked_rounds, dialogs)["mean_rank"]
        assert mean_rank == pytest.approx(10.5, abs=1.2)
    assert np.array_equal(ranks[0], ranks[1][:, ::-1])
