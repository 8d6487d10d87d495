"""The stored results that a table or a figure is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data import vispro
from vdpcr.data.dialogs import get_question_index
from vdpcr.data.mentions import StoredClusters
from vdpcr.data.scores import RankedRound, Scores
from vdpcr.experiments import ReportSpec
from vdpcr.io.reading import read_json
from vdpcr.metrics.pronouns import compute_pronoun_ratios
from vdpcr.metrics.ranking import compute_ranking_ratios
from vdpcr.metrics.ratio_metric import RatioMetric
from vdpcr.reports.table import Caption, Row, Table


@dataclass
class RunResults:
    report: ReportSpec
    files: Mapping[str, list[Path]]
    """By role. A role `KIND:KEY` has a file per seed, for the report's row with that key."""
    source_description: str
    """Names the data, the features and the base model."""
    _ranks: dict[str, list[list[RankedRound]]] = field(default_factory=dict)

    def get_file(self, role: str) -> Path:
        return self.files[role][0]

    def list_keys(self, kind: str) -> list[str]:
        """Of the rows that have results of this kind."""
        return [row.key for row in self.report.rows if f"{kind}:{row.key}" in self.files]

    def get_label(self, key: str) -> str:
        return next(row.labels[-1] for row in self.report.rows if row.key == key)

    @property
    def coreference_dataset(self) -> str:
        return str(self.report.options["coreference_dataset"])

    def create_table(
        self,
        headings: Sequence[str],
        rows: Sequence[Row],
        notes: str,
        *,
        mark_note: str = "",
        quote_note: str = "",
        label_columns: Sequence[str] = (),
    ) -> Table:
        """With the report's name, title, style and provenance, and by default its label columns."""
        report = self.report
        return Table.from_rows(
            report.name,
            report.title,
            label_columns or report.label_columns,
            headings,
            rows,
            Caption(notes, self.provenance, mark_note, quote_note),
            report.options["table_style"],
        )

    @cached_property
    def published(self) -> pd.DataFrame:
        """The quoted values, as strings. It is empty if the report has none."""
        if not self.files.get("published"):
            return pd.DataFrame()
        return pd.read_csv(self.get_file("published"), dtype=str, keep_default_na=False)

    @cached_property
    def provenance(self) -> str:
        splits = read_json(self.get_file("splits"), dict[str, list[int]])
        counts = ", ".join(
            f"{len(splits[split]):,} {split.replace('vispro_', f'{self.coreference_dataset} ')}"
            for split in ("train", "val", "vispro_train", "vispro_test")
            if splits.get(split)
        )
        return f"{self.source_description} Dialogs: {counts}."

    @cached_property
    def val(self) -> TokenizedDialogs:
        return TokenizedDialogs.open(self.get_file("val"))

    @cached_property
    def val_clusters(self) -> StoredClusters:
        """The resolver's prediction for whole dialogs. It groups the rounds; no ranker reads it."""
        return StoredClusters(self.get_file("val_clusters"))

    @cached_property
    def has_referential_pronoun(self) -> np.ndarray:
        """[rounds of val]: whether a pronoun in the question is in a cluster."""
        locations: set[tuple[int, int]] = set()
        for image_id, clusters in self.val_clusters.items():
            utterances = self.val.get_utterances(image_id)
            pronouns = (m for cluster in clusters for m in cluster if m.is_pronoun(utterances))
            locations |= {(image_id, pronoun.utterance) for pronoun in pronouns}
        questions = (
            (id_, get_question_index(round_id)) for id_, round_id in self.val.round_indices
        )
        return np.array([question in locations for question in questions])

    def load_ranks(self, key: str, kind: str = "scores") -> list[list[RankedRound]]:
        """For each seed."""
        if (role := f"{kind}:{key}") not in self._ranks:
            paths = self.files[role]
            self._ranks[role] = [Scores.read(path).compute_ranks(self.val) for path in paths]
        return self._ranks[role]

    def compute_scored_mask(self, *keys: str) -> np.ndarray:
        """[rounds of val]: whether all the rows with these keys scored the round."""
        scored = set.intersection(
            *({(r.image_id, r.round_id) for r in self.load_ranks(key)[0]} for key in keys)
        )
        return np.array([round_key in scored for round_key in self.val.round_indices])

    def compute_ranking_metrics(
        self, key: str, round_mask: np.ndarray | None = None, kind: str = "scores"
    ) -> dict[str, RatioMetric]:
        """On val, or on the rounds of it that `round_mask` selects."""
        return compute_ranking_ratios(self.load_ranks(key, kind), self.val, round_mask)

    def compute_pronoun_metrics(self, key: str) -> dict[str, RatioMetric]:
        """On the test split of the coreference data."""
        documents = vispro.read_documents(self.get_file("documents"))
        paths = self.files[f"clusters:{key}"]
        return compute_pronoun_ratios(
            documents, (vispro.read_predictions(path, documents) for path in paths)
        )
