"""The router owns a request's life, from the rules to its one final result.

This file finds the request that an event is about. `machine.py` says what the event does to it.
"""

from datetime import datetime

from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.policy.record import adopt_policy
from tidegate.core.router import (
    admission,
    commands,
    erasing,
    machine,
    spending,
    spot_checks,
    sweeping,
)
from tidegate.core.router.case import Case, Requests
from tidegate.core.router.states import ERASURE
from tidegate.core.stage import Received, State, Step, Timer
from tidegate.events.admitted import AdmittedCommand, AdmittedRequest
from tidegate.events.approvals import SPOT_CHECK
from tidegate.events.base import Event
from tidegate.events.calls import Outcome, Verdict
from tidegate.events.models import Answer


class Router:
    name = "router"

    def __init__(self, desk: Desk, policy: Policy) -> None:
        self._desk = desk
        self._policy = policy

    def adopt(self, state: State, now: datetime) -> Step:
        return adopt_policy(Step(state, now), self._policy)

    def step(self, state: State, event: Event | Received | Timer, now: datetime) -> Step:
        step = Step(state, now)
        requests = Requests(step, self._desk, self._policy)
        match event:
            case AdmittedRequest() | AdmittedCommand() if admission.is_replayed(step, event.source):
                pass
            case AdmittedRequest():
                step.trace = event.trace
                admission.admit(requests, event)
            case AdmittedCommand():
                step.trace = event.trace
                commands.handle(requests, event)
            case Outcome():
                _on_news(requests, "outcome", event)
            case Verdict():
                _on_news(requests, "verdict", event)
            case Answer():
                _on_news(requests, "answer", event)
            case Timer(key) if key.startswith("request:"):
                _on_timer(requests, key.removeprefix("request:"))
            case Timer(key) if key.startswith(f"{SPOT_CHECK}:"):
                spot_checks.expire(requests, key.partition(":")[2])
            case Timer(key) if key.startswith(ERASURE):
                erasing.go_on(requests, key.removeprefix(ERASURE))
            case Timer(sweeping.KEY):
                sweeping.sweep(step)
            case Timer(key):
                step.delete(key)
        return step


def _on_news(
    requests: Requests, trigger: machine.Trigger, news: Outcome | Verdict | Answer
) -> None:
    if (record := requests.load(news.request_key)) is None:
        return
    if isinstance(news, Answer) and news.question_hash in record.past.abandoned:
        spending.count_unused(requests, record, news)
    elif opened := Case.open(requests, news.request_key, record):
        machine.fire(*opened, trigger, news)


def _on_timer(requests: Requests, key: str) -> None:
    if (record := requests.load(key)) is None:
        return
    if (opened := Case.open(requests, key, record)) is None:
        requests.forget(key, record)
        return
    case, state = opened
    if state.due is not None and state.due <= requests.step.now:
        machine.fire(case, state, "timeout")
    else:
        # Migration has given the state a later time than the one that was stored with it.
        case.save(state)
