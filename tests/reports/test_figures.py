"""Captions, legends and point labels of the plots."""

from itertools import combinations

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from vdpcr.reports.figures import plot_pcr_weights, plot_tradeoff
from vdpcr.reports.point_labels import label_points


def list_texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize("is_demo", [False, True])
def test_caption_is_in_metadata_and_not_in_image(run, tmp_path, is_demo):
    run.add_scores("0.1", lambda image_id, _: 1 + image_id % 3)
    source = "SYNTHETIC demo." if is_demo else "Real data."
    plot = plot_pcr_weights(run.load_results("figure7", source))
    plot.write(tmp_path / f"plot.{extension}" for extension in ("png", "pdf", "txt"))
    texts = list_texts(plot.figure)
    assert not any(source in text for text in texts)
    assert ("synthetic data" in texts) == is_demo and "quoted from the paper" in texts
    with Image.open(tmp_path / "plot.png") as image:
        assert image.info["Description"] == (tmp_path / "plot.txt").read_text("utf-8").strip()
        assert source in image.info["Description"]
    assert source.encode() in (tmp_path / "plot.pdf").read_bytes()


def test_tradeoff_has_depth_labels_and_legend_outside_axes(run):
    for index, key in enumerate(
        ["base", "vd_bert", "mb_j", "mb_jc", "mb_jc_hp_ensemble", "fusion"]
    ):
        run.add_scores(key, lambda image_id, _, index=index: 1 + (image_id * index) % 4)
    figure = plot_tradeoff(run.load_results("tradeoff")).figure
    (axes,), (legend,) = figure.axes, figure.legends
    assert [text.get_text() for text in axes.texts] == ["1", "2", "3", "5", "10", "20", "100"]
    assert not legend.get_window_extent().overlaps(axes.bbox)


def test_labels_of_coincident_points_do_not_overlap():
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    (curve,) = axes.plot([0, *[1] * 6], [0, *[1] * 6], ".-")
    label_points(axes, curve, ["100"] * 7)
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in axes.texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert [axes.bbox.count_contains(box.corners()) for box in boxes] == [4] * 7
