"""The pronoun statistics, and the pronoun metrics of a table."""

import json

import pytest

from tests.helpers import CASES, write_lines
from tests.reports.synthetic_run import get_report_spec
from vdpcr.data.mentions import Mention
from vdpcr.data.vispro import read_vispro, write_documents
from vdpcr.metrics.summary import get_metric_values
from vdpcr.reports.pronouns import count_pronoun_statistics
from vdpcr.reports.results import RunResults
from vdpcr.reports.table import Cell
from vdpcr.steps.evaluate import evaluate_clusters

GOLD_LINE = json.loads((CASES / "gold.jsonlines").read_text())
MAN, HORSE, HE = [0, 1], [3, 4], [7, 7]


def test_pronoun_statistics_match_manual_counts():
    utterances = [
        "a girl and a kite",
        "is she young",
        "she is",
        "is it sunny",
        "a bus",
        "is it red",
    ]
    clusters = [
        [Mention(0, 0, 6), Mention(1, 3, 6), Mention(2, 0, 3)],
        [Mention(4, 0, 5), Mention(5, 3, 5)],
    ]
    assert count_pronoun_statistics(utterances, clusters) == {
        "referential": (3, 4),
        "with_one": (1, 1),
        "with_two": (1, 1),
        "questions": (2, 3),
        "answers": (1, 2),
        "in_caption": (1, 2),
    }


@pytest.mark.parametrize("dialog_count", [1, 30])
def test_table_intervals_match_metrics_file(tmp_path, dialog_count):
    """Every third dialog has no predicted pair, so it does not contribute to precision."""
    gold_lines = [
        GOLD_LINE | {"doc_key": f"dl:val:{index}", "image_file": f"{index}.jpg"}
        for index in range(dialog_count)
    ]
    predictions = [[[MAN, HE]], [[HORSE, HE]], []]
    predicted_lines = [
        line | {"clusters": predictions[index % 3]} for index, line in enumerate(gold_lines)
    ]
    gold_path = write_lines(tmp_path / "gold", gold_lines)
    predicted_path = write_lines(tmp_path / "predicted", predicted_lines)
    write_documents(tmp_path / "documents", read_vispro(gold_path))

    summary = evaluate_clusters(predicted_path, gold_path)
    files = {"documents": [tmp_path / "documents"], "clusters:m_s": [predicted_path]}
    metrics = RunResults(get_report_spec("table1"), files, "").compute_pronoun_metrics("m_s")
    cells = {
        name: Cell.from_estimate(metric.estimate(), scale=1) for name, metric in metrics.items()
    }
    assert {name: cell.value for name, cell in cells.items()} == get_metric_values(summary)
    intervals = {
        name: [cell.low, cell.high] for name, cell in cells.items() if cell.low is not None
    }
    assert intervals == summary["intervals"]
