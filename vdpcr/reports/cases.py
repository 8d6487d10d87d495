"""Figures 8 and 9: single dialogs, as one self-contained page."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vdpcr.data.coreferent_rounds import read_coreferent_rounds
from vdpcr.data.dialogs import RoundKey, get_round_id
from vdpcr.data.mentions import Clusters
from vdpcr.errors import InputError
from vdpcr.features.image_files import ImageFile, find_images
from vdpcr.history_rules import HISTORY_RULES, select_history, uses_coreference
from vdpcr.io.reading import format_names
from vdpcr.io.writing import write_text
from vdpcr.reports.results import RunResults
from vdpcr.reports.table import TEMPLATES

_THUMBNAIL_SIZE = (400, 400)


class _Study(NamedTuple):
    title: str
    keys: tuple[str, str]
    """The report's rows of the baseline and of the model."""
    metric: str
    top_k: int

    @property
    def is_dense(self) -> bool:
        """Whether it shows one round of a dialog, with its relevance labels and pruned history."""
        return self.metric == "ndcg"


_STUDIES = (
    _Study("Figure 8", ("joint_baseline", "joint_model"), "mrr", 2),
    _Study("Figure 9", ("pruning_baseline", "pruning_model"), "ndcg", 5),
)


@dataclass
class CaseStudies:
    results: RunResults

    def write(self, paths: Iterable[Path]) -> None:
        history = self.results.report.options["history"]
        page = TEMPLATES.get_template("cases.html").render(
            studies=[self._describe_study(study) for study in _STUDIES],
            provenance=self.results.provenance,
            is_chosen=bool(self._chosen_image_ids),
            has_clusters=self._has_clusters,
            history=history,
            is_builtin_rule=history in HISTORY_RULES,
            id_kind="Dialog" if self.results.val.has_own_ids else "Image",
        )
        for path in paths:
            write_text(path, page)

    @property
    def _has_clusters(self) -> bool:
        return bool(self.results.files.get("val_clusters"))

    @cached_property
    def _chosen_image_ids(self) -> list[int]:
        """YAML reads an unquoted 17 as an integer, so an id also matches by its text."""
        by_id = self.results.val.image_ids_by_id
        by_text = {str(dialog_id): image_id for dialog_id, image_id in by_id.items()}
        chosen_ids = self.results.report.options["dialogs"]
        if unknown_ids := [id_ for id_ in chosen_ids if str(id_) not in by_text]:
            raise InputError(
                f"cases.dialogs in the config: this run's val has no dialog with the id "
                f"{unknown_ids[0]!r}. Use ids such as {format_names(by_id)}."
            )
        return [by_id.get(id_, by_text[str(id_)]) for id_ in chosen_ids]

    def _describe_study(self, study: _Study) -> dict[str, Any]:
        val, round_mask = self.results.val, self._select_rounds(study)
        values = self._compute_dialog_values(study, round_mask)
        cases = [
            {
                "id": val.get_id(image_id),
                "metric_values": values.get(image_id),
                "photo": self._encode_thumbnail(image_id),
                "rounds": self._describe_rounds(study, image_id, round_mask),
            }
            for image_id in self._chosen_image_ids or self._select_dialogs(values, round_mask)
        ]
        rows = {row.key: row for row in self.results.report.rows}
        # Two models can have the same label, so each also gets its name.
        names = [(rows[key].labels[-1], rows[key].model) for key in study.keys]
        return {
            "title": study.title,
            "metric": study.metric.upper(),
            "top_k": study.top_k,
            "is_dense": study.is_dense,
            "models": [label if label == name else f"{label} ({name})" for label, name in names],
            "cases": cases,
        }

    def _select_rounds(self, study: _Study) -> np.ndarray:
        """[rounds of val]: those that both models scored.

        A dense study has only each dialog's first such round that has a relevant option.
        """
        val, scored_mask = self.results.val, self.results.compute_scored_mask(*study.keys)
        if not study.is_dense:
            return scored_mask
        first_indices = {
            val.round_image_ids[index]: index
            for index in val.dense_round_indices[::-1].tolist()
            if scored_mask[index] and val.get_relevance(index).any()
        }
        return np.isin(np.arange(len(scored_mask)), list(first_indices.values()))

    def _compute_dialog_values(
        self, study: _Study, round_mask: np.ndarray
    ) -> dict[int, np.ndarray]:
        """By image id: the baseline's and the model's metric on the selected rounds, [2]."""
        if not round_mask.any():
            return {}
        results = self.results
        metrics = [results.compute_ranking_metrics(k, round_mask)[study.metric] for k in study.keys]
        totals = np.array([metric.numerators[0] for metric in metrics]).T
        image_ids = np.unique(results.val.round_image_ids).tolist()
        dialogs = zip(image_ids, totals, metrics[0].denominators[0], strict=True)
        return {image_id: total / count for image_id, total, count in dialogs if count}

    def _select_dialogs(self, values: dict[int, np.ndarray], round_mask: np.ndarray) -> list[int]:
        """Of the dialogs with a referential pronoun, the two largest gains and the smallest."""
        if self._has_clusters:
            round_mask = round_mask & self.results.has_referential_pronoun
        eligible_ids = sorted(values.keys() & self.results.val.round_image_ids[round_mask].tolist())
        by_gain = sorted(eligible_ids, key=lambda id_: values[id_][0] - values[id_][1])
        return by_gain[:2] + by_gain[2:][-1:]

    def _describe_rounds(
        self, study: _Study, image_id: int, round_mask: np.ndarray
    ) -> list[dict[str, Any]]:
        val = self.results.val
        clusters = self.results.val_clusters.get(image_id, []) if self._has_clusters else []
        utterances = mark_clusters(val.get_utterances(image_id), clusters)
        ranked_ids = val.round_ids[round_mask & (val.round_image_ids == image_id)].tolist()
        last_id, pruned_ids = get_round_id(len(utterances) - 1), set()
        if study.is_dense and ranked_ids:
            last_id = ranked_ids[0]
            pruned_ids = self._find_pruned_rounds((image_id, last_id))
        return [
            {
                "utterances": utterances[max(0, 2 * round_id - 1) : 2 * round_id + 1],
                "pruned": round_id in pruned_ids,
                "rankings": [
                    self._list_top_answers(study, key, (image_id, round_id))
                    for key in study.keys
                    if round_id in ranked_ids
                ],
            }
            for round_id in range(last_id + 1)
        ]

    def _find_pruned_rounds(self, round_key: RoundKey) -> set[int]:
        """Empty for a user's rule, whose code is not run here."""
        if not (rule := HISTORY_RULES.get(self.results.report.options["history"])):
            return set()
        coreferent_rounds = (
            read_coreferent_rounds(self.results.get_file("coreferent_rounds"))
            if uses_coreference(rule)
            else {}
        )
        return set(range(round_key[1])) - set(select_history(rule, round_key, coreferent_rounds))

    def _list_top_answers(
        self, study: _Study, key: str, round_key: RoundKey
    ) -> list[dict[str, Any]]:
        val, ranked = self.results.val, self.results.load_ranks(key)[0]
        ranks = next(r.ranks for r in ranked if (r.image_id, r.round_id) == round_key)
        index = val.round_indices[round_key]
        texts, gt_index = val.get_texts(val.options[index]), val.gt_indices[index]
        return [
            {
                "rank": ranks[option],
                "text": texts[option],
                "is_ground_truth": option == gt_index,
                "relevance": val.get_relevance(index)[option] if study.is_dense else None,
            }
            for option in np.argsort(ranks)
            if ranks[option] <= study.top_k or option == gt_index
        ]

    @cached_property
    def _image_files(self) -> dict[int, ImageFile]:
        return find_images(self.results.files.get("images", []))

    def _encode_thumbnail(self, image_id: int) -> str | None:
        if image_id not in self._image_files:
            return None
        image = self._image_files[image_id].open()
        image.thumbnail(_THUMBNAIL_SIZE)
        image.save(buffer := io.BytesIO(), "JPEG")
        return base64.b64encode(buffer.getvalue()).decode()


def mark_clusters(utterances: Sequence[str], clusters: Clusters) -> list[list[tuple[str, int]]]:
    """Each utterance as segments of text, with their cluster from 1, or 0. Inner mentions win."""
    cluster_ids = [np.zeros(len(utterance), int) for utterance in utterances]
    mentions = [(m, id_) for id_, cluster in enumerate(clusters, start=1) for m in cluster]
    for mention, cluster_id in sorted(mentions, key=lambda pair: pair[0].start - pair[0].end):
        cluster_ids[mention.utterance][mention.start : mention.end] = cluster_id
    return [
        [
            ("".join(character for character, _ in segment), cluster_id)
            for cluster_id, segment in groupby(
                zip(text, ids.tolist(), strict=True), lambda pair: pair[1]
            )
        ]
        for text, ids in zip(utterances, cluster_ids, strict=True)
    ]
