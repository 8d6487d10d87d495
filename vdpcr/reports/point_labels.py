"""Labels for the points of a curve, positioned so that they cover nothing."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Bbox

_MARKER_PIXELS = 4
_OFFSETS = [
    (radius * np.sin(angle), radius * np.cos(angle))
    for radius in range(12, 100, 8)
    for angle in np.radians([0, 180, 45, 135, -45, -135, 90, -90])
]
"""In points, nearest first."""


def label_points(axes: Axes, curve: Line2D, labels: Sequence[str]) -> None:
    """Call it last: the positions hold only for the figure's present layout.

    A label takes the nearest offset at which it overlaps no label, marker or line, and
    its leader line crosses no other label or marker.
    """
    axes.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    paths = [line.get_path().transformed(axes.transData) for line in axes.lines]
    occupied = [
        Bbox([point, point]).padded(_MARKER_PIXELS)
        for line in axes.lines
        for point in axes.transData.transform(line.get_xydata())
    ]

    def count_conflicts(box: Bbox, point: np.ndarray) -> tuple[int, int]:
        """Covering text or a marker is worse than crossing a line."""
        is_outside = axes.bbox.count_contains(box.corners()) < 4
        leader = Path([point, box.get_points().mean(axis=0)])
        crossings = [path.intersects_bbox(box, filled=False) for path in paths]
        crossings += [
            leader.intersects_bbox(other, filled=False)
            for other in occupied
            if not other.contains(*point)
        ]
        return box.count_overlaps(occupied) + is_outside, sum(crossings)

    for label, (x, y) in zip(labels, np.asarray(curve.get_xydata()), strict=True):
        annotation = axes.annotate(
            label,
            (x, y),
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=9,
            in_layout=False,
            arrowprops={"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0, "color": "gray"},
        )
        # Text's extent, unlike Annotation's, leaves out the leader line.
        annotation.get_window_extent()
        centered_box = Text.get_window_extent(annotation).padded(2)
        pixels_per_point = axes.figure.dpi / 72
        boxes = {
            offset: centered_box.translated(*np.multiply(offset, pixels_per_point))
            for offset in _OFFSETS
        }
        point = axes.transData.transform((x, y))
        best_offset = min(boxes, key=lambda offset: count_conflicts(boxes[offset], point))
        annotation.set_position(best_offset)
        occupied.append(boxes[best_offset])
