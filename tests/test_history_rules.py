"""The rounds that each history rule keeps."""

import pytest

from vdpcr.errors import InputError
from vdpcr.history_rules import HISTORY_RULES, RuleReference, select_history


def test_select_history():
    expected = {"all": [0, 1, 2, 3], "cap": [0], "last": [0, 3], "crf": [2], "crf_cap": [0, 2]}
    assert {
        rule: select_history(HISTORY_RULES[rule], (1, 4), {(1, 4): [2]}) for rule in expected
    } == expected
    assert select_history(HISTORY_RULES["last"], (1, 1), {}) == [0]


def test_user_rule_cannot_select_current_or_later_round():
    assert select_history(lambda round_id: [9, round_id, 1, -1, 1], (1, 3), {}) == [1]


@pytest.mark.parametrize("rounds", [None, [0.5], ["1"]])
def test_user_rule_must_return_integers(rounds):
    with pytest.raises(InputError, match="must return round ids"):
        select_history(lambda round_id: rounds, (1, 3), {})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("first", "FILE.py:FUNCTION"),
        ("rules.py:cap", "a function with another name"),
        ("absent.py:first", "absent.py: no such file"),
        ("rules:second", r"must define second\(round_id\)"),
    ],
)
def test_bad_rule_reference_is_refused(entry, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.py").write_text("def second(a, b, c): ...")
    with pytest.raises(InputError, match=message):
        RuleReference.parse(entry).load_rule()
