"""The catalogs: every model that a config can train, and every table and figure.

A name is an opaque key; what a model is follows from its fields. The Snakefile imports this
package, so it uses only the standard library.
"""

from vdpcr.experiments.models import Catalog
from vdpcr.experiments.reports import define_reports
from vdpcr.experiments.specs import (
    EXTERNAL_CLUSTERS,
    GOLD_LABELS,
    TRAINED_OBJECTIVES,
    VLM_SUFFIX,
    Config,
    ModelSpec,
    ReportRow,
    ReportSpec,
)

__all__ = [
    "EXTERNAL_CLUSTERS",
    "GOLD_LABELS",
    "TRAINED_OBJECTIVES",
    "VLM_SUFFIX",
    "Catalog",
    "Config",
    "ModelSpec",
    "ReportRow",
    "ReportSpec",
    "define_reports",
]
