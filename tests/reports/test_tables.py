"""The rows and values of the tables, from scores whose metrics are known."""

import pytest

from tests.helpers import ROOT, write_json
from vdpcr.experiments import Catalog
from vdpcr.metrics.ranking import compute_ranking_metrics
from vdpcr.planning.config_files import load_config

EVALAI_METRICS = {
    "MRR (x 100)": 61.5,
    "R@1": 50,
    "R@5": 80,
    "R@10": 90,
    "Mean": 4.25,
    "NDCG (x 100)": 70,
}


def test_cells_show_mean_over_seeds_and_quoted_value(run):
    run.add_scores("base", lambda image_id, _: 2 + image_id % 2 * 2, lambda *_: 4)
    run.add_scores("mb_jc", lambda *_: 1, lambda *_: 1)
    rows = {(row["Phase"], row["Model"]): row for row in run.render_table("table2")}
    base, joint, quoted_only = rows["1", "ViLBERT"], rows["1", "MB-JC"], rows["1", "RvA"]
    assert (base["MRR"], base["Mean rank"], base["MRR quoted"]) == ("31.25", "3.50", "67.50")
    assert 25 < float(base["MRR low"]) < 31.25 < float(base["MRR high"]) < 37.5
    for metric in ("MRR", "Mean rank"):
        assert (joint[f"{metric} mark"], base[f"{metric} mark"]) == ("‡", "†")
    assert joint["R@5 mark"] == ""
    assert (quoted_only["MRR"], quoted_only["MRR quoted"]) == ("", "63.03")
    assert "Synthetic data." in base["Caption"] and "test labels are hidden" in base["Caption"]


def test_model_worse_than_baseline_has_no_significance_mark(run):
    run.add_scores("base", lambda *_: 1)
    run.add_scores("mb_jc", lambda image_id, _: 2 + image_id % 2)
    assert not any(row["MRR mark"] for row in run.render_table("table2"))


def test_single_seed_estimates_match_metrics_file(run):
    run.add_scores("base", lambda image_id, round_id: 1 + (image_id * round_id) % 4)
    results = run.load_results("table2")
    summary = compute_ranking_metrics(results.load_ranks("base")[0], results.val)
    for name, metric in results.compute_ranking_metrics("base").items():
        assert metric.estimate() == pytest.approx([summary[name], *summary["intervals"][name]])


def test_breakdowns_group_by_cluster_count_and_question_type(run):
    run.add_scores("base", lambda *_: 2)
    run.add_scores(
        "mb_jc", lambda image_id, round_id: 1 if round_id == 2 and image_id % 2 == 0 else 2
    )
    actual = [(row["Dialogs"], row["Difference"]) for row in run.render_table("table3")]
    assert actual == [("10", "0.00"), ("10", "25.00"), *[("0", "")] * 3, ("20", "12.50")]
    question_rows = run.render_table("table4")
    actual = [(row["Questions"], row["MB-JC"]) for row in question_rows]
    assert actual == [("10", "100.00"), ("30", "50.00"), ("40", "62.50")]
    assert question_rows[2]["Difference mark"] == "‡"


@pytest.mark.parametrize(
    "content",
    [[{"test-std": EVALAI_METRICS}], {"test-std": EVALAI_METRICS}],
    ids=["array", "object"],
)
def test_evalai_results_add_test_columns(run, tmp_path, content):
    run.add_scores("base", lambda *_: 1)
    assert "Test MRR" not in run.render_table("table2")[0]
    run.files["evalai:base"] = [write_json(tmp_path / "result.json", content)]
    (row,) = (row for row in run.render_table("table2") if row["Test MRR"])
    assert (row["Model"], row["Test MRR"], row["Test Mean rank"]) == ("ViLBERT", "61.50", "4.25")


def test_last_rule_has_row_only_if_configured_and_scored(run):
    history_rules = ["last", "all"]
    run.add_scores("mb_jc_hp_all", lambda *_: 1)
    for overrides in ({}, {"history_rules": history_rules}):
        assert "last" not in [row["Rule"] for row in run.render_table("table5", **overrides)]
    run.add_scores("mb_jc_hp_last", lambda *_: 2)
    rows = run.render_table("table5", history_rules=history_rules)
    assert [bool(row["NDCG"]) for row in rows if row["Rule"] == "last"] == [True]


def test_row_without_published_values_follows_previous_report_row(run):
    run.add_scores("mb_jc_shared", lambda *_: 2)
    rows = run.render_table("table2", extra_models=["mb_jc_shared"])
    labels = [(row["Phase"], row["Model"]) for row in rows]
    index = labels.index(("1", "MB-JC (shared context)"))
    # MCA is the published line after MB-JC.
    assert (labels[index - 1], labels[index + 1]) == (("1", "MB-JC"), ("2", "MCA"))
    assert (rows[index]["MRR"], rows[index]["MRR quoted"]) == ("50.00", "")


def test_published_line_without_report_row_is_quoted_only(run):
    # Both rules have scores and published values, but the report lists only `all`.
    for row_key in ("mb_jc_hp_all", "mb_jc_hp_crf"):
        run.add_scores(row_key, lambda *_: 1)
    table = run.render_table("table5", history_rules=["all"])
    rows = {(row["Base model"], row["Rule"]): row for row in table}
    listed, unlisted = rows["MB-JC", "all"], rows["MB-JC", "crf"]
    assert listed["NDCG"] and listed["NDCG quoted"] == "74.70"
    assert (unlisted["NDCG"], unlisted["NDCG low"], unlisted["NDCG quoted"]) == ("", "", "74.46")


def test_shared_context_base_model_is_labeled():
    catalog = Catalog(load_config(ROOT, {"scoring": "shared"}))
    names = ("base", "base_hp_all", "vd_bert")
    labels = [catalog.get_model(name).format_label("X") for name in names]
    assert labels == ["X (shared context)", "X (shared context)", "X"]


def test_image_ablation_reports_paired_difference(run):
    run.add_scores("mb_jc", lambda *_: 1)
    run.add_scores("mb_jc", lambda image_id, _: 2 + image_id % 2 * 2, kind="swapped_scores")
    (row,) = (row for row in run.render_table("image_ablation") if row["Metric"] == "MRR")
    actual = [row[heading] for heading in ("Own image", "Swapped image", "Difference")]
    assert actual == ["100.00", "37.50", "-62.50"]
    assert -75 < float(row["Difference low"]) < -62.5 < float(row["Difference high"]) < -50
