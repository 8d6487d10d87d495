"""Joining a report's rows with the published values that annotate them."""

from collections.abc import Mapping
from typing import NamedTuple

from vdpcr.reports.results import RunResults


class AnnotatedRow(NamedTuple):
    key: str
    """Empty for a published row that the report does not measure."""
    labels: tuple[str, ...]
    quoted: Mapping[str, str]


def annotate_rows(results: RunResults) -> list[AnnotatedRow]:
    """The published rows in order. A row that has none follows the report's previous row."""
    report = results.report
    labels = {row.key: row.labels for row in report.rows}
    rows = [
        AnnotatedRow(key, labels[key], record)
        if (key := record["model"]) in labels
        else AnnotatedRow("", tuple(record[name] for name in report.label_columns), record)
        for record in results.published.to_dict("records")
    ]
    position = 0
    for row in report.rows:
        keys = [annotated.key for annotated in rows]
        if row.key in keys:
            position = keys.index(row.key)
        else:
            rows.insert(position, AnnotatedRow(row.key, row.labels, {}))
        position += 1
    return rows
