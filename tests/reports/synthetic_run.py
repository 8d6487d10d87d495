"""A run's stored results, with scores that give known metric values."""

import csv

import numpy as np

from tests.helpers import ROOT, tokenize_dialogs, write_json
from vdpcr.data.coreferent_rounds import write_coreferent_rounds
from vdpcr.data.mentions import Mention, write_clusters
from vdpcr.data.scores import Scores
from vdpcr.experiments import Catalog, define_reports
from vdpcr.planning.config_files import load_config
from vdpcr.reports.results import RunResults
from vdpcr.steps.report import render_report

MARKUP_TEXT = r"=1+1 <b>50%</b> & $x_1$ \input{a} | [b] #~^"
"""Has characters that must be escaped in CSV, HTML, Markdown and LaTeX."""
_IMAGE_IDS = range(20)


def get_report_spec(name, **config_overrides):
    return define_reports(Catalog(load_config(ROOT, config_overrides)))[name]


class SyntheticRun:
    """20 val dialogs of 2 rounds. Option 0 of 4 is always the ground truth.

    For even image ids, "she" in round 2 is coreferent with "a girl" in the caption.
    """

    def __init__(self, model, directory):
        self.directory = directory
        roles = ("val", "val_clusters", "coreferent_rounds", "splits")
        self.files = {role: [directory / role] for role in roles}
        options = [MARKUP_TEXT, "yes", "no", "red"]
        rounds = [("what color", MARKUP_TEXT, options), ("is she young", MARKUP_TEXT, options)]
        dialogs = dict.fromkeys(_IMAGE_IDS, (f"a girl {MARKUP_TEXT}", rounds))
        tokenize_dialogs(dialogs, model, directory, dense=True).save(directory / "val")
        cluster = [Mention(0, 0, 6), Mention(3, 3, 6)]
        clusters = {image_id: [] if image_id % 2 else [cluster] for image_id in _IMAGE_IDS}
        write_clusters(directory / "val_clusters", clusters)
        coreferent_rounds = {(image_id, 2): [0] for image_id in _IMAGE_IDS}
        write_coreferent_rounds(directory / "coreferent_rounds", coreferent_rounds)
        write_json(directory / "splits", {"train": [1], "val": list(_IMAGE_IDS)})

    def add_scores(self, row_key, *rank_functions, kind="scores", round_ids=(1, 2)):
        """Each seed has a function from `(image_id, round_id)` to the ground truth's rank."""
        round_keys = [(image_id, round_id) for image_id in _IMAGE_IDS for round_id in round_ids]
        paths = self.files[f"{kind}:{row_key}"] = []
        for seed, get_rank in enumerate(rank_functions):
            values = np.array([[0.5 - get_rank(*key), -1, -2, -3] for key in round_keys])
            paths.append(self.directory / f"{kind}.{row_key}.{seed}")
            Scores(round_keys, values).write(paths[-1])

    def load_results(self, report_name, source_description="Synthetic data.", **config_overrides):
        published_path = ROOT / f"resources/published/{report_name}.csv"
        files = self.files | {"published": [published_path] if published_path.exists() else []}
        report = get_report_spec(report_name, **config_overrides)
        return RunResults(report, files, source_description)

    def render_text(self, report_name, extension, **config_overrides):
        path = self.directory / f"report.{extension}"
        render_report(self.load_results(report_name, **config_overrides), [path])
        return path.read_text("utf-8")

    def render_table(self, report_name, **config_overrides):
        """The rows of the table's CSV file, as dicts."""
        text = self.render_text(report_name, "csv", **config_overrides)
        return list(csv.DictReader(text.splitlines()))
