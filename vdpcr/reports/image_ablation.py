"""How much a model's ranking depends on the image."""

from vdpcr.reports.cells import HEADINGS, TEST_NOTE, build_difference_cell, build_metric_cell
from vdpcr.reports.results import RunResults
from vdpcr.reports.table import Row, Table


def build_image_ablation(results: RunResults) -> Table:
    rows = []
    for row in results.report.rows:
        original = results.compute_ranking_metrics(row.key)
        swapped = results.compute_ranking_metrics(row.key, kind="swapped_scores")
        for name in filter(original.__contains__, ("ndcg", "mrr")):
            cells = [build_metric_cell(metrics[name], name=name) for metrics in (original, swapped)]
            cells.append(build_difference_cell(swapped[name], original[name]))
            rows.append(Row([*row.labels, HEADINGS[name]], cells))
    return results.create_table(
        ["Own image", "Swapped image", "Difference"],
        rows,
        "On val. Each dialog is scored with its own image, and with that of another val dialog.",
        mark_note=f"‡ marks a significant difference {TEST_NOTE}",
        label_columns=["Model", "Metric"],
    )
