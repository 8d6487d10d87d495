"""`vdpcr ask`: a dialog in the terminal."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vdpcr.api.images import AnyImage
from vdpcr.api.loaded_model import LoadedModel


@dataclass
class Chat:
    model: LoadedModel
    dialog: list[str]
    image: AnyImage | None
    candidates: list[str] | None
    top: int

    def answer_question(self, question: str) -> str:
        """The text to print for `question`. The model's answer joins the history."""
        model, dialog, lines = self.model, [*self.dialog, question], []
        is_generating = model.is_generative and self.candidates is None
        if model.can_resolve:
            for pronoun, phrases in model.resolve(dialog, self.image).pronouns.items():
                if pronoun.utterance == len(self.dialog):
                    antecedents = ", ".join(dict.fromkeys(phrase.text for phrase in phrases))
                    lines.append(f"{pronoun.text} -> {antecedents or '(nothing named)'}")
        if not is_generating or model.has_default_candidates:
            ranking = model.rank(dialog, self.candidates, self.image)
            kept = (f"round {id_}" if id_ else "caption" for id_ in ranking.kept_rounds)
            lines += [f"kept: {', '.join(kept) or 'no history'}", ranking.format_top(self.top)]
        answer = model.answer(dialog, self.image) if is_generating else ranking[0].text
        self.dialog = [*dialog, answer]
        return "\n".join([*lines, f"A{len(dialog) // 2}: {answer}"])

    def answer_questions(self, questions: Sequence[str] | None) -> None:
        """By default they are read from standard input."""
        for question in questions or self.read_questions():
            if questions or not sys.stdin.isatty():  # A terminal has shown it already.
                print(f"{self._format_prompt()}{question}", flush=True)
            print(self.answer_question(question), flush=True)

    def _format_prompt(self) -> str:
        return f"Q{len(self.dialog) // 2 + 1}: "

    def read_questions(self) -> Iterator[str]:
        """Until the input ends. Blank lines are skipped."""
        while True:
            prompt = self._format_prompt() if sys.stdin.isatty() else ""
            try:
                question = input(prompt).strip()
            except EOFError:
                return
            if question:
                yield question
