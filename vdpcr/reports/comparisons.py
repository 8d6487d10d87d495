"""The tables that have a row for each model."""

from collections.abc import Mapping, Sequence

from vdpcr.data.evalai import read_test_result
from vdpcr.experiments import ReportRow
from vdpcr.metrics.ratio_metric import RatioMetric
from vdpcr.reports.cells import (
    HEADINGS,
    PRONOUN_METRICS,
    TEST_NOTE,
    build_difference_cell,
    build_metric_cell,
    build_spread_cell,
    is_significant,
)
from vdpcr.reports.published import annotate_rows
from vdpcr.reports.results import RunResults
from vdpcr.reports.table import BASELINE_MARK, SIGNIFICANT_MARK, Cell, Row, Table

_SPARSE_METRICS = ("mrr", "r1", "r5", "r10", "mean_rank")
_MARK_NOTE = f"‡ is better than each † {TEST_NOTE}"
_TEST_QUOTE_NOTE = "The quoted values are on VisDial's test-standard."


def build_coreference_table(results: RunResults) -> Table:
    metrics = {key: results.compute_pronoun_metrics(key) for key in results.list_keys("clusters")}
    headings, rows = _build_model_rows(results, PRONOUN_METRICS, metrics)
    notes = f"On {results.coreference_dataset} test."
    return results.create_table(headings, rows, notes, mark_note=_MARK_NOTE)


def build_dialog_table(results: RunResults) -> Table:
    return build_ranking_table(
        results,
        f"{_describe_split(results)} HP is history pruning by crf + cap.",
        mark_note=f"‡ is better than the † of its phase {TEST_NOTE}",
        quote_note=(
            f"{_TEST_QUOTE_NOTE} The quoted fusion is Schwartz's (NAACL 2021), of other models."
        ),
    )


def build_pruning_table(results: RunResults) -> Table:
    return build_ranking_table(
        results,
        _describe_split(results),
        ("ndcg",),
        mark_note=f"‡ is better than its base model's all, † {TEST_NOTE}",
        quote_note=_TEST_QUOTE_NOTE,
    )


def build_context_table(results: RunResults) -> Table:
    notes = "On val. Every context has the caption."
    return build_ranking_table(results, notes, quote_note="The quoted values are on VisDial v1.0.")


def build_settings_table(results: RunResults) -> Table:
    quote_note = "The quoted values are on VisDial v0.9."
    return build_ranking_table(results, metric_names=_SPARSE_METRICS, quote_note=quote_note)


def _describe_split(results: RunResults) -> str:
    if results.val.has_own_ids:
        return "On val."
    return "Measured on val, since test labels are hidden."


def build_ranking_table(
    results: RunResults,
    notes: str = "On val.",
    metric_names: Sequence[str] = ("ndcg", *_SPARSE_METRICS),
    mark_note: str = _MARK_NOTE,
    quote_note: str = "",
) -> Table:
    keys = results.list_keys("scores")
    round_count = min(len(results.load_ranks(key)[0]) for key in keys)
    if round_count < len(results.val.rounds):
        notes += f" Phase 2 models are scored on the {round_count:,} densely labelled rounds only."
    if results.list_keys("evalai"):
        notes += " The test columns are EvalAI's results for the first seed."
    metrics = {key: results.compute_ranking_metrics(key) for key in keys}
    headings, rows = _build_model_rows(results, metric_names, metrics)
    return results.create_table(headings, rows, notes, mark_note=mark_note, quote_note=quote_note)


def build_difference_table(results: RunResults, show_spread: bool = False) -> Table:
    """Each row's NDCG, MRR and any F1, and their paired differences from its first baseline's.

    `show_spread` adds each metric's standard deviation over seeds.
    """
    report, rows = results.report, []
    ranking_keys, resolving_keys = results.list_keys("scores"), results.list_keys("clusters")
    names = ["ndcg", "mrr", *["f1"] * bool(resolving_keys)]

    def compute_metrics(key: str, *paired_keys: str) -> dict[str, RatioMetric]:
        """On the rounds that the rows with `paired_keys` also scored."""
        metrics = results.compute_pronoun_metrics(key) if key in resolving_keys else {}
        if {key, *paired_keys} <= set(ranking_keys):
            round_mask = results.compute_scored_mask(key, *paired_keys)
            metrics |= results.compute_ranking_metrics(key, round_mask)
        return metrics

    for row in report.rows:
        metrics, paired, baseline, baseline_label = compute_metrics(row.key), {}, {}, ""
        for key in row.baselines[:1]:
            paired, baseline = compute_metrics(row.key, key), compute_metrics(key, row.key)
            baseline_label = results.get_label(key)
        cells = [Cell(len(results.load_ranks(row.key)[0]) if row.key in ranking_keys else None)]
        for name in names:
            cells.append(build_metric_cell(metrics.get(name), name=name))
            cells += [build_spread_cell(metrics.get(name))] * show_spread
            cells.append(build_difference_cell(paired.get(name), baseline.get(name)))
        rows.append(Row([*row.labels, baseline_label], cells))

    suffixes = ["", *[" SD"] * show_spread, " difference"]
    notes = [
        "NDCG and MRR are on val.",
        *[f"F1 is on {results.coreference_dataset} test."] * bool(resolving_keys),
        *["SD is the standard deviation over seeds."] * show_spread,
        "A difference is from the baseline, on the rounds that both scored.",
    ]
    return results.create_table(
        ["Rounds", *(HEADINGS[name] + suffix for name in names for suffix in suffixes)],
        rows,
        " ".join(notes),
        mark_note=f"‡ marks a significant difference {TEST_NOTE}",
        label_columns=[*report.label_columns, "Baseline"],
    )


def _build_model_rows(
    results: RunResults,
    metric_names: Sequence[str],
    metrics: Mapping[str, Mapping[str, RatioMetric]],
) -> tuple[list[str], list[Row]]:
    """The headings and the rows. `metrics` has each measured row's metrics, by its key."""
    marks = _compute_significance_marks(results.report.rows, metrics)
    test_results = {
        key: read_test_result(results.get_file(f"evalai:{key}"))
        for key in results.list_keys("evalai")
    }
    test_names = metric_names if test_results else ()
    rows = []
    for key, labels, quoted in annotate_rows(results):
        row_metrics, test_values = metrics.get(key, {}), test_results.get(key, {})
        cells = [
            build_metric_cell(
                row_metrics.get(name), quoted.get(name, ""), name, marks.get((key, name), "")
            )
            for name in metric_names
        ]
        cells += [
            Cell(test_values.get(name), comparison_group=name, is_lower_better=name == "mean_rank")
            for name in test_names
        ]
        rows.append(Row(labels, cells))
    headings = [HEADINGS[name] for name in metric_names]
    return [*headings, *(f"Test {HEADINGS[name]}" for name in test_names)], rows


def _compute_significance_marks(
    rows: Sequence[ReportRow], metrics: Mapping[str, Mapping[str, RatioMetric]]
) -> dict[tuple[str, str], str]:
    """By row key and metric: ‡ for a row that is better than a baseline, which gets †."""
    marks = {}
    for row in rows:
        for baseline in filter(metrics.__contains__, row.baselines):
            for name, metric in metrics.get(row.key, {}).items():
                difference, p_value = metric.run_paired_test(metrics[baseline][name])
                if is_significant(p_value) and (difference < 0) == (name == "mean_rank"):
                    marks[row.key, name], marks[baseline, name] = SIGNIFICANT_MARK, BASELINE_MARK
    return marks
