"""A provider for tests, which answers from a script written in Python or in settings."""

import asyncio
import math
import re
from collections import deque
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, StrictInt

from tidegate.decisions.answers import Failure, FailureKind, Usage
from tidegate.decisions.provider import Capabilities, Provider, RawAnswer, Reply
from tidegate.decisions.questions import Question, YesNo
from tidegate.decisions.request import Request

REQUESTS_KEPT = 100


class _Script(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class _Fails(_Script):
    failure: FailureKind


def _outcome(key: object) -> str:
    """YAML reads the keys `yes` and `no` as booleans, and a scale's levels as numbers."""
    return ("yes" if key else "no") if isinstance(key, bool) else str(key)


_Probabilities = dict[Annotated[str, BeforeValidator(_outcome)], float]
_Line = StrictBool | StrictInt | float | str | _Fails | _Probabilities


class _Rule(_Script):
    pattern: re.Pattern[str]
    answers: dict[str, _Line] = Field(default_factory=dict)
    delay_seconds: float | None = Field(default=None, ge=0)


class ScriptedSettings(_Script):
    """Each question takes its line from the first matching rule that has one, else `answers`."""

    kind: Literal["scripted"] = "scripted"
    answers: dict[str, _Line] = Field(default_factory=dict)
    rules: tuple[_Rule, ...] = ()
    delay_seconds: float = Field(default=0, ge=0)
    model: str = "scripted-1"

    def lines_for(self, name: str) -> list[_Line]:
        """Every line that the named question could get."""
        tables = [*(rule.answers for rule in self.rules), self.answers]
        return [line for table in tables if (line := _look_up(table, name)) is not None]


class ScriptedProvider(Provider):
    """`ScriptedProvider({"spam": 0.9, "route": {"lookup": 0.8, "draft": 0.2}})`.

    Further keyword arguments are those of `ScriptedSettings`. Scripted answers are checked like
    any others, so a script can also play a faulty model.
    """

    name = api = "scripted"
    # A delay stands for a model's latency, and should not turn into a queue.
    capabilities = Capabilities(hosted=False, images=True, concurrency=4096)

    def __init__(self, answers: Mapping[str, Any] | None = None, **settings: Any) -> None:
        self._script = ScriptedSettings.model_validate({"answers": answers or {}, **settings})
        self.model = self._script.model
        self.requests: deque[Request] = deque(maxlen=REQUESTS_KEPT)
        """The latest requests, for a test to assert on."""

    def unsupported(self, name: str, question: Question) -> Failure | None:
        return None if self._script.lines_for(name) else _unscripted(name)

    async def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        script = self._script
        rules = [rule for rule in script.rules if rule.pattern.search(request.text)]
        delays = (rule.delay_seconds for rule in rules if rule.delay_seconds is not None)
        if delay := next(delays, script.delay_seconds):
            await asyncio.sleep(delay)
        tables = [*(rule.answers for rule in rules), script.answers]
        answers = []
        for name, question in request.questions.items():
            lines = (line for table in tables if (line := _look_up(table, name)) is not None)
            line = next(lines, None)
            answers.append((name, _unscripted(name) if line is None else _play(line, question)))
        return Reply(answers, request.model or self.model, Usage(0, 0, 0, 0))


def _look_up(table: Mapping[str, _Line], name: str) -> _Line | None:
    if name in table:
        return table[name]
    return next((line for wildcard, line in table.items() if fnmatchcase(name, wildcard)), None)


def _play(line: _Line, question: Question) -> RawAnswer | Failure:
    if isinstance(line, _Fails):
        return Failure(line.failure, "The script says so.", "Change the script.")
    if isinstance(line, dict):
        complete = math.isclose(sum(line.values()), 1)
        zeros = dict.fromkeys(question.outcomes, 0.0) if complete else {}
        return RawAnswer(question.kind, probabilities=zeros | line)
    if isinstance(line, float) or (isinstance(question, YesNo) and type(line) is int):
        return RawAnswer("yes_no", probabilities={"yes": line, "no": 1 - line})
    return RawAnswer(question.kind, value=line)


def _unscripted(name: str) -> Failure:
    return Failure(
        FailureKind.UNSUPPORTED,
        f"The script has no answer to {name!r}.",
        "Add one under `answers`.",
    )
