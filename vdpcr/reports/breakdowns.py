"""The tables that group val's rounds by their pronouns."""

import numpy as np

from vdpcr.reports.cells import TEST_NOTE, build_difference_cell, build_metric_cell
from vdpcr.reports.published import annotate_rows
from vdpcr.reports.results import RunResults
from vdpcr.reports.table import Cell, Row, Table

_NOTES = "On val. The groups are model-labelled, by the first seed's resolver."
_MARK_NOTE = f"‡ marks a significant difference from ViLBERT {TEST_NOTE}"
_QUOTE_NOTE = "The quoted values are on VisDial v1.0 val."


def build_cluster_count_table(results: RunResults) -> Table:
    image_ids = results.val.round_image_ids
    counts_by_image = {id_: len(clusters) for id_, clusters in results.val_clusters.items()}
    counts = np.array([counts_by_image[image_id] for image_id in image_ids.tolist()])
    masks = [*(counts == count for count in range(4)), counts >= 4, counts >= 0]
    sizes = [len(np.unique(image_ids[mask])) for mask in masks]
    return _build_mrr_table(results, "Dialogs", masks, sizes)


def build_question_mrr_table(results: RunResults) -> Table:
    masks = list(_get_question_masks(results).values())
    return _build_mrr_table(results, "Questions", masks, [int(mask.sum()) for mask in masks])


def build_question_ndcg_table(results: RunResults) -> Table:
    """The report's first row is the baseline."""
    report, masks = results.report, _get_question_masks(results)
    baseline_key, rows = report.rows[0].key, []
    baselines = {
        name: results.compute_ranking_metrics(baseline_key, mask)["ndcg"]
        for name, mask in masks.items()
    }
    for key, labels, quoted in annotate_rows(results):
        cells = []
        for name, mask in masks.items():
            metric = results.compute_ranking_metrics(key, mask)["ndcg"] if key else None
            compared = None if key == baseline_key else metric
            cells += [
                build_metric_cell(metric, quoted.get(name, ""), "ndcg"),
                build_difference_cell(compared, baselines[name], quoted.get(f"{name}_gain", "")),
            ]
        rows.append(Row(labels, cells))
    headings = ["With", "Gain with", "Without", "Gain without", "All", "Gain on all"]
    counts = {name: int(metric.denominators[0].sum()) for name, metric in baselines.items()}
    notes = (
        f"{counts['with']:,} questions with a referential pronoun and {counts['without']:,} "
        f"without. {_NOTES}"
    )
    return results.create_table(headings, rows, notes, mark_note=_MARK_NOTE, quote_note=_QUOTE_NOTE)


def _get_question_masks(results: RunResults) -> dict[str, np.ndarray]:
    has_pronoun = results.has_referential_pronoun
    return {"with": has_pronoun, "without": ~has_pronoun, "all": np.ones_like(has_pronoun)}


def _build_mrr_table(
    results: RunResults, count_heading: str, masks: list[np.ndarray], sizes: list[int]
) -> Table:
    """A row for each group of rounds, which the published file's first column names."""
    label_column, rows = results.published.columns[0], []
    for quoted, mask, size in zip(results.published.to_dict("records"), masks, sizes, strict=True):
        base, joint = (results.compute_ranking_metrics(k, mask)["mrr"] for k in ("base", "mb_jc"))
        cells = [
            Cell(size, quoted=quoted["count"]),
            build_metric_cell(base, quoted["base"]),
            build_metric_cell(joint, quoted["mb_jc"]),
            build_difference_cell(joint, base, quoted["difference"]),
        ]
        rows.append(Row([quoted[label_column]], cells))
    headings = [count_heading, results.get_label("base"), results.get_label("mb_jc"), "Difference"]
    return results.create_table(
        headings,
        rows,
        _NOTES,
        mark_note=_MARK_NOTE,
        quote_note=_QUOTE_NOTE,
        label_columns=[label_column],
    )
