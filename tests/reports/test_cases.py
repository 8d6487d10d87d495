"""The case studies page."""

import base64
import io
import re
import zipfile

import numpy as np
import pytest
from PIL import Image

from tests.helpers import write_lines
from tests.reports.synthetic_run import MARKUP_TEXT
from vdpcr.batching.tokenized_dialogs import TokenizedDialogs
from vdpcr.data.dialog_files import read_dialogs
from vdpcr.data.mentions import Mention
from vdpcr.data.scores import Scores
from vdpcr.errors import InputError
from vdpcr.ragged import stack_rows
from vdpcr.reports.cases import mark_clusters
from vdpcr.steps.report import render_report


def test_nested_mention_keeps_its_cluster_id():
    segments = mark_clusters(["is her kite red"], [[Mention(0, 3, 6)], [Mention(0, 3, 11)]])
    assert segments == [[("is ", 0), ("her", 1), (" kite", 2), (" red", 0)]]


def test_page_selects_cases_escapes_text_and_embeds_thumbnail(run, tmp_path):
    for row_key in ("joint_baseline", "pruning_baseline", "pruning_model"):
        run.add_scores(row_key, lambda *_: 3)
    run.add_scores("joint_model", lambda image_id, _: {4: 1, 5: 1, 6: 2, 8: 4}.get(image_id, 3))
    Image.new("CMYK", (800, 400)).save(buffer := io.BytesIO(), "JPEG")
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        archive.writestr("val/VisualDialog_val2018_000000000004.JPG", buffer.getvalue())
    run.files["images"] = [tmp_path / "images.zip"]
    render_report(run.load_results("cases", MARKUP_TEXT), [tmp_path / "cases.html"])
    page = (tmp_path / "cases.html").read_text("utf-8")
    assert re.findall(r"<h3>Image (\d+)", page)[:3] == ["4", "6", "8"]
    assert "<b>" not in page and "&lt;b&gt;50%" in page
    assert page.count('<tr class="pruned">') == 3 and '<mark class="cluster0">she' in page
    (data_url,) = re.findall(r'(?:src|href)="([^"]*)', page)
    assert Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))).size == (400, 200)


@pytest.fixture
def scored_run(run):
    for row_key in ("joint_baseline", "joint_model", "pruning_baseline", "pruning_model"):
        run.add_scores(row_key, lambda *_: 2)
    return run


def test_config_chooses_dialogs_and_models(scored_run):
    """Dialog 7 has no referential pronoun."""
    del scored_run.files["coreferent_rounds"]
    cases = {"dialogs": [7, "2"], "joint": ["vd_bert", "mb_j"], "pruning": ["base", "base_hp_cap"]}
    page = scored_run.render_text("cases", "html", cases=cases)
    assert re.findall(r"<h3>Image (\d+)", page) == ["7", "2"] * 2
    assert "MB-J (mb_j) against VD-BERT (vd_bert)" in page and "gains most" not in page
    assert "history rule cap hides" in page and page.count('<tr class="pruned">') == 2
    assert "MRR 50.0" in page


def test_unknown_dialog_id_is_reported(scored_run):
    with pytest.raises(InputError, match=r"cases\.dialogs.*'kitchen'.*such as 0, 1"):
        scored_run.render_text("cases", "html", cases={"dialogs": [3, "kitchen"]})


def test_chosen_dialog_without_scored_dense_round_has_note(scored_run):
    scored_run.add_scores("pruning_model", lambda *_: 1, round_ids=[1])
    page = scored_run.render_text("cases", "html", cases={"dialogs": [3]})
    assert page.count("no round with a relevant option that both models scored") == 1
    assert "NDCG" not in page and "Gray" not in page


@pytest.mark.parametrize("history", ["all", "last_two"])
def test_no_round_is_gray_for_full_history_or_custom_rule(scored_run, tmp_path, history):
    results = scored_run.load_results("cases")
    results.report.options["history"] = history
    render_report(results, [tmp_path / "cases.html"])
    page = (tmp_path / "cases.html").read_text("utf-8")
    assert '<tr class="pruned">' not in page and "Gray" not in page
    assert ("are not marked" in page) == (history == "last_two")


def test_own_dialogs_are_chosen_by_id_and_may_differ_in_option_count(scored_run, model, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "my cat.png")
    rounds = [
        {"question": "red", "answer": "no", "candidates": ["no", "yes"]},
        {"question": "is", "answer": "no", "candidates": ["a", "b", "no"], "relevance": [0, 1, 1]},
    ]
    records = [{"id": "<cat>", "image": "my cat.png", "rounds": rounds}]
    records.append({"id": 7, "image": "my cat.png", "rounds": rounds[:1]})
    path = write_lines(tmp_path / "val.jsonl", records)
    val = TokenizedDialogs.tokenize(read_dialogs(path), model.tokenizer)
    val.save(tmp_path / "own")
    values = stack_rows([np.arange(float(len(options))) for options in val.options])
    Scores(list(val.round_indices), values).write(tmp_path / "scores")
    files = scored_run.files
    files |= {role: [tmp_path / "scores"] for role in files if role.startswith("scores:")}
    files |= {"val": [tmp_path / "own"], "images": [path]}
    cases = {"dialogs": ["<cat>", 7], "pruning": ["base", "base_hp_cap"]}
    page = scored_run.render_text("cases", "html", cases=cases)
    assert re.findall(r"<h3>(.*)</h3>", page) == ["Dialog &lt;cat&gt;", "Dialog 7"] * 2
    assert "MRR 75.0" in page and "NDCG 100.0" in page and page.count("<img") == 4
