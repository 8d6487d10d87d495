"""Paired differences between two prediction files. Nothing here needs torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vdpcr.data import vispro
from vdpcr.data.dialog_files import read_dialogs
from vdpcr.data.scores import read_ranks
from vdpcr.errors import InputError
from vdpcr.io.reading import read_json_lines
from vdpcr.metrics.pronouns import compute_pronoun_ratios
from vdpcr.metrics.ranking import compute_ranking_ratios
from vdpcr.metrics.ratio_metric import RatioMetric
from vdpcr.metrics.summary import get_display_scale

type Metrics = Mapping[str, RatioMetric]

_MIN_SHOWN_P_VALUE = 0.0001


class Comparison(dict[str, dict[str, float | None]]):
    """By metric: `difference` (B - A), its interval's `low` and `high`, and `p_value`.

    The last three are None if too few dialogs contribute. The attributes are not part of its JSON.
    """

    def __init__(self, first: Metrics, second: Metrics, note: str) -> None:
        self.note = note
        self.file_values: dict[str, list[float]] = {}
        """By metric: A's value and B's."""
        for name in first:
            difference, low, high = second[name].estimate_difference(first[name])
            _, p_value = second[name].run_paired_test(first[name])
            self[name] = {"difference": difference, "low": low, "high": high, "p_value": p_value}
            self.file_values[name] = [m[name].compute_seed_values().item() for m in (first, second)]


def compare_files(
    first: Path,
    second: Path,
    dialogs: Path | None = None,
    dense: Path | None = None,
    vispro_path: Path | None = None,
) -> Comparison:
    """Two rank files need `dialogs`. Two cluster files need `vispro_path`, or it as `dialogs`."""
    kind, second_kind = _detect_kind(first), _detect_kind(second)
    if kind != second_kind:
        raise InputError(
            f"{first} is a {kind} file, but {second} is a {second_kind} file. "
            "Give two rank files or two cluster files."
        )
    if kind == "rank":
        if not dialogs or vispro_path:
            raise InputError(
                f"{first} and {second} are rank files. Give the dialogs that were ranked as "
                "--dialogs, and no --vispro."
            )
        return _compare_ranks(first, second, dialogs, dense)
    if not (labels := vispro_path or dialogs) or dense:
        raise InputError(
            f"{first} and {second} are cluster files. Give the labeled file that was resolved as "
            "--vispro, and no --dense."
        )
    return _compare_clusters(first, second, labels)


def _detect_kind(path: Path) -> str:
    """`rank` or `cluster`, by the keys of the first record."""
    location, record = next(read_json_lines(path, dict[str, Any], ".json"), (str(path), {}))
    if "ranks" in record:
        return "rank"
    if record.keys() & {"clusters", "predicted_clusters"}:
        return "cluster"
    raise InputError(
        f"{location}: no record with ranks or clusters. Give a file in the format that "
        "`vdpcr rank` or `vdpcr resolve` writes."
    )


def _compare_ranks(first: Path, second: Path, dialogs_path: Path, dense: Path | None) -> Comparison:
    dialogs = read_dialogs(dialogs_path, dense)
    files = [
        {(row.image_id, row.round_id): row for row in read_ranks(path, dialogs)}
        for path in (first, second)
    ]
    keys = [key for key in dialogs.round_indices if all(key in rows for rows in files)]
    first_metrics, second_metrics = (
        compute_ranking_ratios([[rows[key] for key in keys]], dialogs) for rows in files
    )
    note = f"On {len(keys):,} rounds."
    if len(keys) < len(dialogs.rounds):
        if "ndcg" not in first_metrics:
            raise InputError(
                f"{dense or dialogs_path}: no round that {first} and {second} both rank has a "
                "relevant option, so there is no NDCG. Rank every round in both files."
            )
        first_metrics = {"ndcg": first_metrics["ndcg"]}
        note = f"Only NDCG is compared: both rank {len(keys):,} of {len(dialogs.rounds):,} rounds."
    return Comparison(first_metrics, second_metrics, note)


def _compare_clusters(first: Path, second: Path, labels: Path) -> Comparison:
    documents = vispro.read_vispro(labels)
    first_metrics, second_metrics = (
        compute_pronoun_ratios(documents, [vispro.read_predictions(path, documents)])
        for path in (first, second)
    )
    return Comparison(first_metrics, second_metrics, f"On {len(documents):,} dialogs.")


def format_comparison(comparison: Comparison) -> str:
    lines = [f"{'':10} {'A':>6} {'B':>6} {'B - A':>7}  {'95% interval':18} p"]
    for name, result in comparison.items():
        scale = get_display_scale(name)
        first, second = (scale * value for value in comparison.file_values[name])
        difference, low, high = (
            "" if (value := result[key]) is None else f"{scale * value:+z.2f}"
            for key in ("difference", "low", "high")
        )
        interval = f"{low} to {high}" if low else "n/a"
        p_value = _format_p_value(result["p_value"])
        lines.append(
            f"{name:10} {first:6.2f} {second:6.2f} {difference:>7}  {interval:18} {p_value}"
        )
    return "\n".join([*lines, comparison.note])


def _format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return "n/a"
    return f"<{_MIN_SHOWN_P_VALUE}" if p_value < _MIN_SHOWN_P_VALUE else f"{p_value:.4f}"
