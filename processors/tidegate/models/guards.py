"""Judging text by a set of guards.

A pattern's match is final: no answer from a model clears it. Messages name the check and never
its score, which would let a sender tune a text until it passes.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tidegate.core.messages import clean
from tidegate.decisions import Failure, YesNo, YesNoAnswer
from tidegate.events import Reason
from tidegate.models.asking import Answers, Asker
from tidegate.models.question_context import QuestionContext
from tidegate.settings.guards import Guard


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    kind: Literal["flagged", "failed"]

    def reason(self, subject: str) -> Reason:
        # Doubt reads the same as a flag, since the difference is a bit of the score.
        verdict = "did not pass" if self.kind == "flagged" else "could not be put through"
        return Reason(
            code=f"guard_{self.kind}", message=f"{subject} {verdict} the {self.check} check."
        )


class Checks:
    def __init__(self, guards: Mapping[str, Guard]) -> None:
        self._guards = guards
        self.questions: dict[str, YesNo] = {
            name: guard.question for name, guard in guards.items() if guard.question
        }
        self.needed = [name for name in self.questions if guards[name].on_failure == "flag"]
        """The questions that are worth waiting out an outage for."""

    def floor(self, texts: Iterable[str]) -> Finding | None:
        for text in map(clean, texts) if self._guards else ():
            for name, guard in self._guards.items():
                if any(pattern.search(text) for pattern in guard.patterns):
                    return Finding(name, "flagged")
        return None

    def judge(self, answers: Answers) -> Finding | None:
        """The first flag, or else the first check that failed."""
        findings = [each for name in self.questions if (each := self._judge(name, answers))]
        return min(findings, key=lambda each: each.kind == "failed", default=None)

    async def check(
        self, asker: Asker, context: QuestionContext, text: str, parts: Iterable[str] = ()
    ) -> Finding | None:
        """All questions go in one ask. Patterns see `parts` too: the strings inside JSON text."""
        if finding := self.floor([text, *parts]):
            return finding
        return self.judge(await asker.ask(context, text, self.questions, self.needed))

    def _judge(self, name: str, answers: Answers) -> Finding | None:
        guard, answer = self._guards[name], answers[name]
        if isinstance(answer, YesNoAnswer) and answer.p_yes is not None:
            bar = guard.clear_below if guard.on_doubt == "flag" else guard.flag_at
            return Finding(name, "flagged") if answer.p_yes >= bar else None
        if not isinstance(answer, Failure) and answer.value:
            return Finding(name, "flagged")
        return Finding(name, "failed") if guard.on_failure == "flag" else None


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for pair in value.items():
            yield from strings_in(list(pair))
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)
