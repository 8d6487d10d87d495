"""From stored results to a table or a figure, and its provenance."""

import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vdpcr.experiments import ReportSpec
from vdpcr.io.provenance import Provenance
from vdpcr.io.writing import write_json
from vdpcr.reports.results import RunResults
from vdpcr.reports.sources import ReportSources

_EXECUTION_KEYS = ("threads", "gpu", "save_minutes", "activation_memory_gb", "changed_code", "urls")
"""Config keys that affect no result."""


def render_report(results: RunResults, outputs: Sequence[Path]) -> None:
    # The builder is imported by name, so that a table does not wait for matplotlib.
    pkgutil.resolve_name(f"vdpcr.reports.{results.report.builder}")(results).write(outputs)


def write_report(
    report: ReportSpec,
    inputs: Mapping[str, list[Path]],
    origin_titles: Mapping[str, str],
    config: Mapping[str, Any],
    outputs: Sequence[Path],
    provenance_path: Path,
) -> None:
    # The photographs are only shown, and would take minutes to hash.
    paths = [path for role, paths in inputs.items() if role != "images" for path in paths]
    sources = ReportSources(paths, provenance_path)
    render_report(RunResults(report, inputs, sources.describe_sources(origin_titles)), outputs)
    settings = {key: value for key, value in config.items() if key not in _EXECUTION_KEYS}
    write_json(
        provenance_path, Provenance.create(sources.select_settings(settings), sources.seeds, paths)
    )
