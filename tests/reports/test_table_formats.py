"""Escaping in a table's CSV, Markdown, LaTeX and HTML files."""

import csv
import re
import shutil
import subprocess

import pytest

from tests.reports.synthetic_run import MARKUP_TEXT
from vdpcr.reports.table import Caption, Cell, Row, Table

FORMATS = ("csv", "md", "tex", "html")


@pytest.fixture(params=["plain", "detailed"])
def table_directory(request, tmp_path):
    """Contains `table.FORMAT` for each format, with MARKUP_TEXT in a label, title and caption."""
    rows = [
        Row([MARKUP_TEXT], [Cell(-1.5, -2.0, 0.0, mark="‡", quoted="3.0", comparison_group="r1")]),
        Row(["[b]"], [Cell(quoted="1.0")]),  # In LaTeX, `\\` followed by `[b]` is an error.
        Row(["c"], [Cell(-2.5, comparison_group="r1")]),
    ]
    caption = Caption(*[MARKUP_TEXT] * 4)
    table = Table.from_rows("a_b", MARKUP_TEXT, ["Model"], ["R@1"], rows, caption, request.param)
    table.write(tmp_path / f"table.{extension}" for extension in FORMATS)
    return tmp_path


def test_markup_is_escaped_in_every_format(table_directory):
    texts = {name: (table_directory / f"table.{name}").read_text("utf-8") for name in FORMATS}
    _, row, *_ = csv.reader(texts["csv"].splitlines())
    assert row[:6] == [f"'{MARKUP_TEXT}", "-1.50", "-2.00", "0.00", "‡", "3.0"]
    assert row[6][0] == "'"
    assert "<b>" not in texts["html"] + texts["md"]
    assert len(re.findall(r"(?<!\\)\|", texts["md"].splitlines()[4])) == 3
    assert r"50\%" in texts["tex"] and r"\input" not in texts["tex"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_table_compiles(table_directory):
    if subprocess.run(["kpsewhich", "adjustbox.sty", "booktabs.sty"]).returncode:
        pytest.skip("needs LaTeX's adjustbox and booktabs")
    source = r"\documentclass{article}\usepackage{adjustbox,booktabs}"
    source += r"\begin{document}\input{table}\end{document}"
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-jobname=page", source]
    process = subprocess.run(command, cwd=table_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
