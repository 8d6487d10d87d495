"""A table of measured and quoted values, and its four formats."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Self

import jinja2
import pandas as pd

from vdpcr.io.writing import write_text
from vdpcr.metrics.intervals import Estimate

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "\n": " ",
}

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("vdpcr.reports"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters["tex"] = lambda text: text.translate(str.maketrans(_LATEX_ESCAPES))
TEMPLATES.filters["md"] = lambda text: re.sub(
    r"[\\`*_<>\[\]|&$~]", r"\\\g<0>", " ".join(text.split())
)

SIGNIFICANT_MARK, BASELINE_MARK = "‡", "†"
_CSV_FIELDS = ["value", "low", "high", "mark", "quoted"]
_INTERVALS = "95% intervals, from a bootstrap over dialogs"


class Cell(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None
    mark: str = ""
    quoted: str = ""
    comparison_group: str = ""
    """Of a column's cells with the same nonempty group, the best is bold."""
    is_lower_better: bool = False
    is_best: bool = False

    @classmethod
    def from_estimate(
        cls, estimate: Estimate | None, quoted: str = "", mark: str = "", scale: float = 100
    ) -> Self:
        value, low, high = (None if x is None else scale * x for x in estimate or [None] * 3)
        return cls(value, low, high, mark, quoted)

    @property
    def value_text(self) -> str:
        return _format_field(self.value)

    @property
    def annotations(self) -> list[str]:
        """The lines under the value: its interval and the published value."""
        low, high = _format_field(self.low), _format_field(self.high)
        lines = (low and f"[{low}, {high}]", self.quoted and f"quoted {self.quoted}")
        return list(filter(None, lines))


class Row(NamedTuple):
    labels: Sequence[str]
    cells: Sequence[Cell]


class Caption(NamedTuple):
    notes: str
    provenance: str
    mark_note: str = ""
    """Explains the significance marks. It is shown only if a cell has one."""
    quote_note: str = ""
    """Says what the published values were measured on. It is shown only if a cell has one."""


@dataclass
class Table:
    name: str
    title: str
    frame: pd.DataFrame
    """Its index holds the labels. Its columns have two levels: the heading, and a field of Cell."""
    caption: Caption
    style: str
    """Of LaTeX and Markdown: `plain` or `detailed`."""

    @classmethod
    def from_rows(
        cls,
        name: str,
        title: str,
        label_columns: Sequence[str],
        headings: Sequence[str],
        rows: Sequence[Row],
        caption: Caption,
        style: str = "plain",
    ) -> Self:
        """A row with neither a measured nor a quoted value is left out."""
        rows = [row for row in rows if any(cell.value_text or cell.quoted for cell in row.cells)]
        columns = map(_flag_best_cells, zip(*(row.cells for row in rows), strict=True))
        frame = pd.DataFrame(
            [[field for cell in cells for field in cell] for cells in zip(*columns, strict=True)],
            index=pd.MultiIndex.from_tuples(
                [tuple(row.labels) for row in rows], names=label_columns
            ),
            columns=pd.MultiIndex.from_product([headings, Cell._fields]),
            dtype=object,  # A column may have both counts and percentages.
        )
        return cls(name, title, frame, caption, style)

    @property
    def label_columns(self) -> list[str]:
        return list(map(str, self.frame.index.names))

    @property
    def headings(self) -> list[str]:
        return list(self.frame.columns.unique(level=0))

    @property
    def rows(self) -> list[Row]:
        return [
            Row(labels, [Cell(*cell) for cell in batched(fields, len(Cell._fields))])
            for labels, *fields in self.frame.itertuples(name=None)
        ]

    @property
    def measured_rows(self) -> list[Row]:
        return [row for row in self.rows if any(cell.value_text for cell in row.cells)]

    @property
    def quoted_rows(self) -> list[Row]:
        """The rows that have published values, labeled as quoted, for the plain style."""
        return [
            Row([*labels[:-1], f"{labels[-1]} (quoted)"], cells)
            for labels, cells in self.rows
            if any(cell.quoted for cell in cells)
        ]

    def format_caption(self, interval_note: str, shows_bold: bool = False) -> str:
        """The caption, which explains only the marks that appear.

        `interval_note` says how intervals are shown, and is empty if they are not.
        """
        columns = list(zip(*(row.cells for row in self.rows), strict=True))
        cells = [cell for column in columns for cell in column]
        sentences = [self.caption.notes]
        if any(cell.mark for cell in cells):
            sentences.append(self.caption.mark_note)
        if shows_bold and any(cell.is_best for cell in cells):
            groups = ({cell.comparison_group for cell in column} - {""} for column in columns)
            scope = ", among rows with the same metric and rounds" * (max(map(len, groups)) > 1)
            sentences.append(f"Bold is the best measured value of a column{scope}.")
        if interval_note and any(cell.low is not None for cell in cells):
            sentences.append(f"{interval_note} {_INTERVALS}.")
        if any(cell.quoted for cell in cells):
            sentences.append("Values marked as quoted are published ones, not measured here.")
            sentences.append(self.caption.quote_note)
        return " ".join(filter(None, [*sentences, self.caption.provenance]))

    def write(self, paths: Iterable[Path]) -> None:
        """Each path's suffix names its format: csv, md, tex or html."""
        for path in paths:
            text = self._format_csv() if path.suffix == ".csv" else self._render(path.suffix)
            write_text(path, text)

    def _render(self, suffix: str) -> str:
        is_plain = self.style == "plain" and suffix != ".html"
        caption = self.format_caption("" if is_plain else "In brackets are", shows_bold=True)
        template = TEMPLATES.get_template(f"table{suffix}")
        return template.render(table=self, caption=caption, is_plain=is_plain)

    def _format_csv(self) -> str:
        frame = self.frame.loc[:, self.frame.columns.isin(_CSV_FIELDS, level=1)]
        frame = frame.map(_format_field).rename(index=_escape_formula)
        frame.columns = [
            _escape_formula(heading if field == "value" else f"{heading} {field}")
            for heading, field in frame.columns
        ]
        caption = self.format_caption("The low and high columns are")
        return frame.assign(Caption=_escape_formula(caption)).to_csv(lineterminator="\n")


def _flag_best_cells(column: Sequence[Cell]) -> list[Cell]:
    """Values that are displayed alike tie. A group of one cell has no best value."""
    scores_by_group: dict[str, dict[int, float]] = defaultdict(dict)
    for index, cell in enumerate(column):
        if cell.comparison_group and cell.value_text:
            sign = -1 if cell.is_lower_better else 1
            scores_by_group[cell.comparison_group][index] = sign * float(cell.value_text)
    best_indices = {
        index
        for scores in scores_by_group.values()
        for index, score in scores.items()
        if len(scores) > 1 and score == max(scores.values())
    }
    return [cell._replace(is_best=index in best_indices) for index, cell in enumerate(column)]


def _format_field(field: float | str | None) -> str:
    return "" if field is None else str(field) if isinstance(field, int | str) else f"{field:z.2f}"


def _escape_formula(text: str) -> str:
    """A spreadsheet would run text that starts with one of these characters."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
