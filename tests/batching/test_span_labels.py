"""From clusters of character ranges to the labels of candidate spans."""

import numpy as np

from vdpcr.batching.spans import SpanCandidates
from vdpcr.data.mentions import Mention


def test_mentions_outside_input_are_dropped(model, golden_dialogs):
    item = model.template.build_dialog_input(golden_dialogs, 1, last_utterance=2)
    spans = SpanCandidates(golden_dialogs, item)
    girl, she, later_mention = Mention(0, 0, 12), Mention(1, 3, 6), Mention(7, 5, 7)
    labeled_indices = np.flatnonzero(spans.get_cluster_ids([[girl, she, later_mention]]))
    assert [spans.get_mention(index) for index in labeled_indices] == [girl, she]
