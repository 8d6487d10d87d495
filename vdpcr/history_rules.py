"""History rules: which earlier rounds a model reads with a question. Round 0 is the caption.

The Snakefile imports this module, so it uses only the standard library.
"""

import operator
import runpy
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from inspect import signature
from pathlib import Path
from typing import NamedTuple

from vdpcr.errors import InputError

type HistoryRule = Callable[..., Iterable[int]]
"""From a question's `round_id` to the rounds that are kept.

A rule with a second parameter also gets `coreferent_rounds`: the earlier rounds that name what a
pronoun in the question refers to, according to a resolver.
"""


def keep_all(round_id: int) -> Iterable[int]:
    return range(round_id)


def keep_caption(round_id: int) -> Iterable[int]:
    return [0]


def keep_caption_and_last(round_id: int) -> Iterable[int]:
    return [0, round_id - 1]


def keep_coreferent(round_id: int, coreferent_rounds: list[int]) -> Iterable[int]:
    return coreferent_rounds


def keep_caption_and_coreferent(round_id: int, coreferent_rounds: list[int]) -> Iterable[int]:
    return [0, *coreferent_rounds]


HISTORY_RULES: dict[str, HistoryRule] = {
    "crf_cap": keep_caption_and_coreferent,
    "crf": keep_coreferent,
    "cap": keep_caption,
    "last": keep_caption_and_last,
    "all": keep_all,
}


def uses_coreference(rule: HistoryRule) -> bool:
    return _count_parameters(rule) > 1


@cache
def _count_parameters(rule: HistoryRule) -> int:
    return len(signature(rule).parameters)


def select_history(
    rule: HistoryRule, key: tuple[int, int], coreferent_rounds: Mapping[tuple[int, int], list[int]]
) -> list[int]:
    """The rounds kept for the question `key`, an (image id, round id), in ascending order.

    Rounds that do not precede the question are ignored.
    """
    arguments = [list(coreferent_rounds[key])] if uses_coreference(rule) else []
    kept = rule(key[1], *arguments)
    try:
        return sorted({index for index in map(operator.index, kept) if 0 <= index < key[1]})
    except TypeError as error:
        raise InputError(f"A history rule must return round ids, as integers: {error}.") from error


class RuleReference(NamedTuple):
    """An entry of the config's `history_rules`: a built-in name, or `MODULE:FUNCTION`."""

    name: str
    path: Path | None = None

    @classmethod
    def parse(cls, entry: str) -> "RuleReference":
        module, _, name = entry.rpartition(":")
        if bool(module) == (name in HISTORY_RULES):
            raise InputError(
                f"History rule {entry!r}: give one of {', '.join(HISTORY_RULES)}, or "
                "FILE.py:FUNCTION for a function with another name."
            )
        if not module:
            return cls(name)
        return cls(
            name, Path(module if module.endswith(".py") else f"{module.replace('.', '/')}.py")
        )

    def load_rule(self) -> HistoryRule:
        """For a user's rule, this runs its module."""
        if self.path is None:
            return HISTORY_RULES[self.name]
        if not self.path.is_file():
            raise InputError(f"{self.path}: no such file, so it has no history rule {self.name}.")
        rule = runpy.run_path(str(self.path)).get(self.name)
        if not callable(rule) or _count_parameters(rule) not in (1, 2):
            raise InputError(
                f"{self.path}: it must define {self.name}(round_id) or "
                f"{self.name}(round_id, coreferent_rounds)."
            )
        return rule
