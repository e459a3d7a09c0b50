"""A provider for tests, which answers from a script written in Python or in settings."""

import asyncio
import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from tidegate.decisions.answers import Failure, Usage
from tidegate.decisions.provider import Capabilities, Provider, RawAnswer, Reply
from tidegate.decisions.request import Request
from tidegate.settings.failures import FailureKind
from tidegate.settings.questions import Question, YesNo
from tidegate.settings.scripted import Fails, Line, ScriptedSettings, look_up

REQUESTS_KEPT = 100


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
            lines = (line for table in tables if (line := look_up(table, name)) is not None)
            line = next(lines, None)
            answers.append((name, _unscripted(name) if line is None else _play(line, question)))
        return Reply(answers, request.model or self.model, Usage(0, 0, 0, 0))


def _play(line: Line, question: Question) -> RawAnswer | Failure:
    if isinstance(line, Fails):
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
