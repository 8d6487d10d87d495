"""Importing other systems' scores and clusters."""

from pathlib import Path

from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data.coreferent_rounds import write_coreferent_rounds
from vdpcr.data.dialog_files import read_external_coreferent_rounds
from vdpcr.data.scores import read_external_scores


def import_scores(path: Path, split: Path, output: Path) -> None:
    read_external_scores(path, TokenizedDialogs.open(split)).write(output)


def import_coreferent_rounds(
    clusters: Path, source: Path, split: Path, dense_only: bool, output: Path
) -> None:
    """`split` is tokenized from the dialog file `source`."""
    dialogs = TokenizedDialogs.open(split)
    keys = [dialogs.get_round_key(index) for index in dialogs.select_rounds(dense_only)]
    write_coreferent_rounds(output, read_external_coreferent_rounds(clusters, source, keys))
