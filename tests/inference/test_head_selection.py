"""The margins of attention heads, and the selection by them."""

import numpy as np
import pytest

from tests.helpers import optimize_for_cpu
from vdpcr.config import HeadSelectionConfig
from vdpcr.data.mentions import Mention
from vdpcr.errors import InputError
from vdpcr.inference.head_selection import (
    compute_attention_maps,
    compute_head_margins,
    select_heads,
)


def test_head_margins_match_equations_13_and_14(model, golden_dialogs, store):
    clusters = [
        [Mention(0, 0, 12), Mention(1, 3, 6), Mention(2, 4, 7)],
        [Mention(0, 19, 27), Mention(3, 14, 22)],
        [Mention(0, 31, 40), Mention(5, 3, 5)],
    ]
    token_slices = [
        [slice(1, 4), slice(13, 14), slice(18, 19)],
        [slice(6, 8), slice(24, 26)],
        [slice(9, 11), slice(35, 36)],
    ]
    frozen = optimize_for_cpu(model)
    item = frozen.template.build_dialog_input(golden_dialogs, 1)
    batch = frozen.backbone.create_collator(store).collate([item])
    (attention,) = compute_attention_maps(frozen, batch)

    def sum_attention(sources, targets):
        pairs = ((source, target) for source in sources for target in targets if source != target)
        return sum(attention[:, :, source, target].mean(dim=(2, 3)) for source, target in pairs)

    within = sum(sum_attention(cluster, cluster) for cluster in token_slices) / 3
    across = sum(sum_attention(a, b) for a in token_slices for b in token_slices if a != b)
    actual = compute_head_margins(frozen, golden_dialogs, {1: clusters}, store)
    np.testing.assert_allclose(actual, within - across * 2 / (3 * 2), atol=1e-6)
    with pytest.raises(InputError, match="two clusters"):
        compute_head_margins(frozen, golden_dialogs, {1: clusters[:1]}, store)


def test_select_heads_applies_top_k_and_threshold():
    margins = np.array([[0.2, 0.0, 0.3], [0.9, 0.05, -0.1]])

    def run_selection(**limits):
        return select_heads(margins, HeadSelectionConfig(model="base", **limits))

    assert run_selection(top_k=2, threshold=None) == [(0, 2), (1, 0)]
    assert run_selection(top_k=None, threshold=0.1) == [(0, 2), (0, 0), (1, 0)]
    with pytest.raises(InputError, match=r"largest is 0\.900"):
        run_selection(top_k=5, threshold=1)
