"""The config's own models and systems, beside those that they derive from."""

from vdpcr.errors import InputError
from vdpcr.reports.comparisons import build_difference_table
from vdpcr.reports.results import RunResults
from vdpcr.reports.table import Table


def build_variant_table(results: RunResults) -> Table:
    seed_counts = [
        len(results.files[f"{kind}:{key}"])
        for kind in ("scores", "clusters")
        for key in results.list_keys(kind)
    ]
    if not seed_counts:
        raise InputError(
            f"The table `{results.report.name}` has no model to evaluate. Define a variant under "
            "`models` in the config, or another system under `systems`."
        )
    return build_difference_table(results, show_spread=max(seed_counts) > 1)
