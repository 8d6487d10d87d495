"""Two-step fusion (Schwartz, NAACL 2021) on a case that is derived by hand."""

import numpy as np

from vdpcr.config import FusionConfig
from vdpcr.inference.fusion import RoleRanks, fuse_rankings


def test_fusion_order_matches_published_algorithm():
    # Each option's ranks under F, M, S and D. The top group is sorted by F * M^2 * S, and the
    # other options by 3 * D + M. A comment ends in the option's sort key.
    ranks = [
        (1, 9, 9, 9),  # F = 1: top group, 729.
        (3, 5, 2, 8),  # F <= 3 and M <= 5: top group, 150.
        (2, 6, 3, 7),  # Pooled, but M > 5 and D > 5: 27.
        (9, 7, 1, 5),  # Pooled by S, and D <= 5: top group, 441.
        (4, 8, 4, 1),  # D = 1, but not pooled: 11.
        (5, 1, 5, 6),  # M = 1: top group, 25.
        (6, 4, 6, 2),  # Not pooled, and precedes the option with D = 1: 10.
        (7, 3, 7, 3),  # Pooled by M, and D <= 5; D breaks the tie: top group, 441.
        (8, 2, 8, 4),  # Pooled by M, and D <= 5: top group, 256.
    ]
    role_ranks = RoleRanks([(1, 1)], *np.array(ranks).T[:, None])
    config = FusionConfig(backed=3, backed_test=10, agreed=3, confirmed=5, first=1, dense=5)
    order = (-fuse_rankings(role_ranks, config).values[0]).argsort()
    assert order.tolist() == [5, 1, 8, 7, 3, 0, 6, 4, 2]
