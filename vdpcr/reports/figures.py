"""The plots."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from vdpcr.config import FusionConfig
from vdpcr.data.heads import MentionAttention, SelectedHeads
from vdpcr.data.scores import Scores
from vdpcr.inference.fusion import FUSION_MEMBERS, fuse_rankings, rank_by_role
from vdpcr.io.reading import read_json
from vdpcr.io.writing import atomic_output_path, write_text
from vdpcr.metrics.ranking import compute_ranking_ratios
from vdpcr.reports.cells import build_metric_cell
from vdpcr.reports.point_labels import label_points
from vdpcr.reports.results import RunResults
from vdpcr.reports.table import Row, Table

_FUSION_DEPTHS = (1, 2, 3, 5, 10, 20, 100)
_NUMERIC_FIELDS = ["value", "low", "high"]


@dataclass
class Plot:
    figure: Figure
    caption: str
    table: Table | None = None
    """The plotted values."""

    def write(self, paths: Iterable[Path]) -> None:
        """Each path's suffix names its format: png, pdf, csv, or txt for the caption."""
        metadata_by_suffix: dict[str, dict[str, str | None]] = {
            ".png": {"Description": self.caption},
            # Without a date, the same results give the same bytes.
            ".pdf": {"Subject": self.caption, "CreationDate": None},
        }
        for path in paths:
            if path.suffix == ".csv" and self.table:
                self.table.write([path])
            elif path.suffix == ".txt":
                write_text(path, f"{self.caption}\n")
            else:
                with atomic_output_path(path) as temporary_path:
                    metadata = metadata_by_suffix[path.suffix]
                    self.figure.savefig(temporary_path, dpi=150, metadata=metadata)


def _create_figure(results: RunResults, size: tuple[float, float]) -> Figure:
    figure = Figure(size, layout="constrained")
    if "SYNTHETIC" in results.source_description:
        figure.suptitle("synthetic data", x=0.995, ha="right", fontsize=8, color="dimgray")
    return figure


def plot_head_margins(results: RunResults) -> Plot:
    selected = read_json(results.get_file("heads"), SelectedHeads)
    example = read_json(results.get_file("attention"), MentionAttention)
    margins, figure = np.array(selected.margins), _create_figure(results, (13, 4.6))
    overview, *map_axes = figure.subplots(1, 3)
    limit = np.abs(margins).max()
    figure.colorbar(overview.imshow(margins, cmap="RdBu_r", vmin=-limit, vmax=limit), shrink=0.7)
    overview.set(title="Margin of each head", xlabel="Head", ylabel="Text layer")
    overview.set(xticks=range(margins.shape[1]), yticks=range(len(margins)))
    for layer, head in selected.heads:
        _draw_square(overview, head, layer, 1)
    flat_indices = {"Best": margins.argmax(), "Worst": margins.argmin()}
    for axes, (name, flat_index) in zip(map_axes, flat_indices.items(), strict=True):
        layer, head = divmod(int(flat_index), margins.shape[1])
        heatmap = axes.imshow(example.attention[layer][head], cmap="Blues", vmin=0)
        figure.colorbar(heatmap, shrink=0.7)
        axes.set_title(f"{name}: layer {layer}, head {head}\nmargin {margins[layer, head]:.3f}")
        ticks = range(len(example.mentions))
        axes.set_xticks(ticks, example.mentions, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(ticks, example.mentions, parse_math=False)
        _, starts, sizes = np.unique(example.clusters, return_index=True, return_counts=True)
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            _draw_square(axes, start, start, size)
    # The user's own dialogs have a hash as their image id, which would tell a reader nothing.
    image_note = f" (image {example.image_id})" * (results.coreference_dataset == "VisPro")
    return Plot(
        figure,
        f"{results.report.title}. Left: each head's attention within clusters less that across "
        f"them, on {results.coreference_dataset} train; the chosen heads are outlined. Right: each "
        f"row's attention to the mentions of one dialog{image_note}; its clusters are outlined. "
        f"First seed. {results.provenance}",
    )


def _draw_square(axes: Axes, column: int, row: int, size: int) -> None:
    axes.add_patch(Rectangle((column - 0.5, row - 0.5), size, size, fill=False, linewidth=2))


def plot_pcr_weights(results: RunResults) -> Plot:
    """The report's rows are keyed by their weight."""
    report, resolving_keys, rows = results.report, results.list_keys("clusters"), []
    published = results.published.set_index("Weight").to_dict("index")
    for key in results.list_keys("scores"):
        metrics = {
            "mrr": results.compute_ranking_metrics(key)["mrr"],
            "f1": results.compute_pronoun_metrics(key)["f1"] if key in resolving_keys else None,
        }
        quoted = published.get(key, {})
        cells = [
            build_metric_cell(metric, quoted.get(name, "")) for name, metric in metrics.items()
        ]
        rows.append(Row([key], cells))
    notes = (
        f"MRR is on val, and F1 on {results.coreference_dataset} test. "
        "At weight 0 the span head is not trained."
    )
    quote_note = "The quoted MRR is on VisDial's test-standard."
    table = results.create_table(["MRR", "F1"], rows, notes, quote_note=quote_note)

    figure = _create_figure(results, (10, 4.4))
    for heading, axes in zip(table.headings, figure.subplots(1, 2, sharex=True), strict=True):
        column = table.frame[heading].reset_index(drop=True)
        measured = column[_NUMERIC_FIELDS].astype(float).dropna(subset="value")
        axes.vlines(measured.index, measured["low"], measured["high"])
        axes.plot(measured["value"], "o-", label="measured, with 95% interval")
        if len(quotes := column["quoted"][column["quoted"] != ""]):
            axes.plot(quotes.astype(float), "kx", label="quoted from the paper")
        axes.set(xlabel="Weight of the PCR loss", ylabel=heading)
        axes.set_xticks(column.index, table.frame.index.get_level_values(0))
    handles = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=list(handles.values()), loc="outside lower center", ncols=2)
    return Plot(figure, f"{report.title}. {table.format_caption('Bars are')}", table)


def plot_tradeoff(results: RunResults) -> Plot:
    """Every point is on the same rounds: those that the dense ensemble scored."""
    report, val, dense_key = results.report, results.val, "mb_jc_hp_ensemble"
    round_mask = results.compute_scored_mask(dense_key)
    metrics = {
        results.get_label(key): results.compute_ranking_metrics(key, round_mask)
        for key in results.list_keys("scores")
    }
    paths = (results.files[f"scores:{key}"] for key in (*FUSION_MEMBERS, dense_key))
    role_ranks = [
        rank_by_role(dict(zip(FUSION_MEMBERS, members, strict=True)), dense, val)
        for *members, dense in (map(Scores.read, seed) for seed in zip(*paths, strict=True))
    ]
    for depth in _FUSION_DEPTHS:
        config = FusionConfig(
            agreed=depth, confirmed=depth, backed=depth, backed_test=depth, first=0, dense=0
        )
        fused = [fuse_rankings(ranks, config).compute_ranks(val) for ranks in role_ranks]
        metrics[f"Agreed top {depth}"] = compute_ranking_ratios(fused, val)
    rows = [
        Row([label], [build_metric_cell(row_metrics[name]) for name in ("mrr", "ndcg")])
        for label, row_metrics in metrics.items()
    ]
    table = results.create_table(["MRR", "NDCG"], rows, f"On {round_mask.sum():,} rounds of val.")

    figure = _create_figure(results, (8, 6.2))
    axes, model_count = figure.subplots(), len(report.rows)
    xs, ys = (table.frame[heading][_NUMERIC_FIELDS].to_numpy(float) for heading in table.headings)
    curve_label = "Fusion by agreement alone, by depth"
    (curve,) = axes.plot(
        xs[model_count:, 0], ys[model_count:, 0], ".-", color="gray", label=curve_label
    )
    for label, x, y in zip(metrics, xs[:model_count], ys, strict=False):
        (marker,) = axes.plot(x[0], y[0], "o", label=label)
        axes.plot(x[1:], y[[0, 0]], x[[0, 0]], y[1:], color=marker.get_color(), alpha=0.3)
    axes.set(xlabel="MRR", ylabel="NDCG")
    figure.legend(loc="outside lower center", ncols=3, fontsize=9)
    label_points(axes, curve, list(map(str, _FUSION_DEPTHS)))
    return Plot(figure, f"{report.title}. {table.format_caption('Bars are')}", table)
