"""What a loaded model returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_REPR_CANDIDATE_COUNT = 5


class Span(NamedTuple):
    """`text` is `dialog[utterance][start:end]`, in the strings as they were given."""

    text: str
    utterance: int
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.text!r} [{self.utterance}, {self.start}:{self.end}]"


@dataclass(frozen=True)
class Resolution:
    clusters: list[list[Span]]
    pronouns: dict[Span, list[Span]]
    """Each pronoun of the dialog, with the earlier phrases that it refers to, if any."""

    def __repr__(self) -> str:
        return (
            "\n".join(" = ".join(map(str, cluster)) for cluster in self.clusters) or "no clusters"
        )


class Candidate(NamedTuple):
    text: str
    score: float
    probability: float
    """The softmax of the scores of the candidates that were given."""
    place: int
    """Its index among them."""


@dataclass(frozen=True)
class Ranking:
    candidates: list[Candidate]
    """The best first."""
    kept_rounds: list[int]
    """The history that the model was shown. Round 0 is the caption."""

    def __getitem__(self, index: int) -> Candidate:
        return self.candidates[index]

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self.candidates)

    def __len__(self) -> int:
        return len(self.candidates)

    def format_top(self, top: int) -> str:
        return "\n".join(
            f"{rank}. {candidate.text} ({candidate.probability:.1%})"
            for rank, candidate in enumerate(self.candidates[:top], start=1)
        )

    def __repr__(self) -> str:
        hidden_count = len(self) - _REPR_CANDIDATE_COUNT
        return self.format_top(_REPR_CANDIDATE_COUNT) + f"\nand {hidden_count} more" * (
            hidden_count > 0
        )
