"""The plain and detailed styles, bold values, and captions."""

import re

import pytest


def list_markdown_rows(text):
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines[2:]]


@pytest.fixture
def scored_run(run):
    """Phase 2 scores only round 2, so its MRR is not comparable with phase 1's."""
    run.add_scores("base", lambda image_id, _: 3 + image_id % 2)
    run.add_scores("mb_jc", lambda *_: 2)
    run.add_scores("base_hp_all", lambda *_: 1, round_ids=[2])
    run.add_scores("mb_j_hp_ensemble", lambda *_: 4, round_ids=[2])
    return run


def test_plain_style_separates_measured_and_quoted_rows(scored_run):
    rows = list_markdown_rows(scored_run.render_text("table2", "md"))
    mrr = {(phase, model): value for phase, model, _, value, *_ in rows}
    assert (mrr["1", "ViLBERT"], mrr["1", "ViLBERT (quoted)"]) == ("29.17†", "67.50")
    assert [row[1].endswith("(quoted)") for row in rows] == [False] * 4 + [True] * (len(rows) - 4)
    assert all(re.fullmatch(r"[*\d.†‡]*", cell) for row in rows for cell in row[2:])
    latex = scored_run.render_text("table2", "tex")
    assert r"\label{tab:table2}" in latex and latex.count(r"\begin{tabular}") == 1
    assert re.search(r"^1 & MB-JC & .* & \\textbf\{50\.00\}\\ddag\{\} & .* \\\\$", latex, re.M)


def test_best_value_is_bold_among_rows_with_same_rounds(scored_run):
    rows = list_markdown_rows(scored_run.render_text("table2", "md"))
    bold_rows = [[i for i, row in enumerate(rows) if "**" in row[column]] for column in (2, 3, 7)]
    ndcg_rows, mrr_rows, mean_rank_rows = bold_rows
    assert mrr_rows == mean_rank_rows == [1, 2]
    assert ndcg_rows == [max(range(4), key=lambda index: float(rows[index][2].strip("*†‡")))]


def test_detailed_style_and_html_keep_intervals_and_quotes(scored_run):
    markdown = scored_run.render_text("table2", "md", table_style="detailed")
    assert "**50.00**‡<br>[50.00, 50.00]<br>quoted 68.73" in markdown
    page = scored_run.render_text("table2", "html")
    assert "<strong>50.00</strong>‡" in page and "<small>quoted 68.73</small>" in page
    assert "brackets" in markdown and "brackets" in page


def test_csv_is_independent_of_style(scored_run):
    rows = scored_run.render_table("table2")
    assert rows == scored_run.render_table("table2", table_style="detailed")
    assert list(rows[0])[2:8] == [
        *(f"NDCG{suffix}" for suffix in ("", " low", " high", " mark", " quoted")),
        "MRR",
    ]
    assert not re.search("Bold|brackets", rows[0]["Caption"])


def test_groups_of_data_have_no_bold_value(scored_run):
    assert r"\textbf" not in scored_run.render_text("table4", "tex")


@pytest.mark.parametrize("is_significant", [False, True])
def test_caption_explains_only_marks_that_appear(run, is_significant):
    run.add_scores("mb_jc", lambda *_: 1)
    run.add_scores("mb_jc", lambda *_: 1 + is_significant, kind="swapped_scores")
    caption = run.render_text("image_ablation", "md").splitlines()[-1]
    assert ("‡" in caption) == is_significant and "Synthetic data." in caption
    assert not re.search("†|brackets|quoted|Bold", caption)
