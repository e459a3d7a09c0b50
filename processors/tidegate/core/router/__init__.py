"""The router owns a request's life, from the rules to its one final result.

An open request waits for exactly one thing: a model's answer, a call's holder, or a person.
Whatever does not answer that wait (a second answer, a stale verdict) is dropped, so it never forks.
"""

from datetime import datetime

from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.policy.record import adopt_policy
from tidegate.core.router import admission, commands, questions, verdicts
from tidegate.core.router.case import Case
from tidegate.core.router.state import Remembered
from tidegate.core.stage import Received, State, Step, Timer
from tidegate.events.admitted import AdmittedCommand, AdmittedRequest
from tidegate.events.base import Event
from tidegate.events.calls import Outcome, Verdict
from tidegate.events.models import Answer


class Router:
    name = "router"

    def __init__(self, desk: Desk, policy: Policy) -> None:
        self._desk = desk
        self._policy = policy
        self._commands = commands.Commands(desk, policy)

    def adopt(self, state: State, now: datetime) -> Step:
        return adopt_policy(Step(state, now), self._policy)

    def step(self, state: State, event: Event | Received | Timer, now: datetime) -> Step:
        step = Step(state, now)
        match event:
            case AdmittedRequest() | AdmittedCommand() if admission.is_replayed(step, event.source):
                pass
            case AdmittedRequest():
                step.trace = event.trace
                admission.admit(step, self._desk, self._policy, event)
            case AdmittedCommand():
                step.trace = event.trace
                self._commands.handle(step, event)
            case Outcome() | Verdict() | Answer():
                self._on_news(step, event)
            case Timer(key):
                self._on_timer(step, key)
        return step

    def _on_news(self, step: Step, event: Outcome | Verdict | Answer) -> None:
        if (case := Case.load(step, self._desk, self._policy, event.request_key)) is None:
            return
        match event:
            case Outcome():
                verdicts.on_outcome(case, event)
            case Verdict():
                verdicts.on_verdict(case, event)
            case Answer():
                questions.on_answer(case, event)
        case.save()

    def _on_timer(self, step: Step, key: str) -> None:
        kind, _, request_key = key.partition(":")
        known = step.get(key, Remembered) if kind == "request" else None
        if known is None or known.open is None:
            step.delete(key)
            # A closed snapshot holds the customer's text, so it goes when its request does.
            for approval_id in known.approvals if known else ():
                step.send("approvals", approval_id, None)
            return
        case = Case(step, self._desk, self._policy, request_key, known, known.open)
        if case.request.asked:
            questions.on_silence(case, case.request.asked)
        elif case.due is not None:
            commands.expire(case)
        case.save()
