"""The entries of the catalogs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

type Config = Mapping[str, Any]

GOLD_LABELS = "vispro"
EXTERNAL_CLUSTERS = "pruning_clusters"
"""In place of a resolver's name: the files under that config key."""
VLM_SUFFIX = "_vlm"
"""Of the tokens, the feature store and the chosen heads of the vision-language models."""
TRAINED_OBJECTIVES = ("ranking", "generation", "coreference", "dense")


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    name: str
    title: str
    objective: str
    """One of TRAINED_OBJECTIVES; `checkpoint`, `pretrained` or `stored`, if its weights are
    given; `external`, if only its scores are; `ensemble` or `fusion`.
    """
    settings: Config = field(default_factory=dict)
    """The config section of its objective."""
    backbone: str = "vilbert"
    encoder: str = ""
    """The key in `Catalog.encoders` of the pretrained model that it descends from."""
    store: str = ""
    """The suffix of its feature store."""
    start: str | None = None
    """The model that training starts from. None: the encoder."""
    scoring: str | None = None
    """None: that of `start`."""
    history: str = "all"
    history_file: str | None = None
    """That defines its history rule, if the rule is the user's."""
    needs_resolver: bool = False
    """Whether its history rule uses coreference."""
    reads_images: bool = True
    image_stream: Config | None = None
    train_splits: tuple[str, ...] = ("train",)
    tuning_split: str | None = "tuning"
    """On which the best weights are selected. None: the last are kept."""
    span_head: Config | None = None
    head_source: str | None = None
    """The model on which the heads that its span head reads are selected. None: the last layer."""
    labels: str | None = None
    """GOLD_LABELS, or the resolver whose coreference labels it learns."""
    resolver: str | None = None
    """For a history rule that uses coreference, its own or a finetune's. None: the labeler."""
    dense_section: str = "dense"
    """The config section of its finetunes."""
    teacher: str | None = None
    members: Mapping[str, str] = field(default_factory=dict)
    """Of an ensemble or the fusion, by role."""
    test_model: str | None = None
    """The model that scores test in its place."""
    val_rounds: str = "all"
    """Or `labelled`: it scores only the rounds of val that have relevance labels."""
    priority: int = 0
    """For the scheduler. It is higher for the models that most other jobs wait for."""
    origin_title: str | None = None
    """How a caption names it when it says which pretrained weights a table rests on."""

    @property
    def can_rank(self) -> bool:
        return self.objective not in ("coreference", "stored")

    @property
    def can_resolve(self) -> bool:
        is_trained = self.span_head and self.settings.get("pcr_weight", 1)
        return bool(is_trained) or self.objective == "stored"

    @property
    def dependencies(self) -> list[str]:
        """The models that must exist first."""
        names = [self.start, self.labels, self.teacher, self.head_source, *self.members.values()]
        names += [self.resolver] * self.needs_resolver
        return [name for name in names if name and name not in (GOLD_LABELS, EXTERNAL_CLUSTERS)]

    def format_label(self, text: str | None = None) -> str:
        """`text`, by default its title, marked if it is not the paper's kind of model."""
        return (text or self.title) + " (shared context)" * (self.scoring == "shared")


@dataclass(frozen=True)
class ReportRow:
    key: str
    """Its role in the report, and the `model` of the published values that annotate it."""
    model: str
    labels: tuple[str, ...]
    baselines: tuple[str, ...] = ()
    """The keys of the rows that it is tested against."""


@dataclass(frozen=True)
class ReportSpec:
    name: str
    title: str
    builder: str
    """`MODULE:FUNCTION` in `vdpcr.reports`."""
    reads: tuple[str, ...]
    """The kinds of result that it needs. `JobInputs.get_report_inputs` defines them."""
    rows: tuple[ReportRow, ...] = ()
    label_columns: tuple[str, ...] = ("Model",)
    directory: str = "tables"
    formats: tuple[str, ...] = ("html", "csv", "md", "tex")
    """`snakemake --report` shows the first."""
    is_default: bool = True
    """Whether the default target builds it."""
    options: dict[str, Any] = field(default_factory=dict)
    """For its builder, and for the writer of its files."""
