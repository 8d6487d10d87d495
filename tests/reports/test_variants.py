"""The table of the config's variants."""

import json

import pytest

from tests.helpers import CASES, write_lines
from vdpcr.data.vispro import read_vispro, write_documents
from vdpcr.errors import InputError

MODELS = {"fast": {"from": "base", "encoder_rate": 0.01}}


def test_spread_and_difference_are_over_seeds(run):
    run.add_scores("base", lambda *_: 2, lambda *_: 4)
    run.add_scores("fast", lambda *_: 1, lambda *_: 2)
    base, variant = run.render_table("variants", models=MODELS)
    assert (base["MRR"], base["MRR SD"], base["MRR difference"]) == ("37.50", "17.68", "")
    assert (variant["MRR"], variant["MRR SD"], variant["Baseline"]) == ("75.00", "35.36", "base")
    assert (variant["MRR difference"], variant["MRR difference mark"]) == ("37.50", "‡")
    assert "F1" not in base


@pytest.mark.parametrize(("partial_key", "expected"), [("base", "50.00"), ("fast", "-50.00")])
def test_difference_is_on_rounds_that_both_scored(run, partial_key, expected):
    for key in ("base", "fast"):
        run.add_scores(key, lambda _, round_id: 4 if round_id == 1 else 1)
    run.add_scores(partial_key, lambda *_: 2, round_ids=[2])
    _, variant = run.render_table("variants", models=MODELS)
    assert variant["MRR difference"] == expected and "MRR SD" not in variant


def test_resolver_variant_has_only_f1(run, tmp_path):
    gold_line = json.loads((CASES / "gold.jsonlines").read_text())
    write_documents(tmp_path / "documents", read_vispro(CASES / "gold.jsonlines"))
    run.files["documents"] = [tmp_path / "documents"]
    for key, clusters in {"m_s": [], "long": [[[0, 1], [7, 7]]]}.items():
        path = write_lines(tmp_path / key, [gold_line | {"clusters": clusters}])
        run.files[f"clusters:{key}"] = [path]
    base, variant = run.render_table("variants", models={"long": {"from": "m_s", "epochs": 9}})
    assert (base["F1"], variant["MRR"], variant["Rounds"]) == ("0.00", "", "")
    assert float(variant["F1 difference"]) == float(variant["F1"]) > 0


def test_empty_table_names_config_section(run):
    with pytest.raises(InputError, match="`models` in the config"):
        run.render_table("variants")
