"""What is counted: from an authority stage's committed steps, and a model stage's answers."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from tidegate.core.stage import Received, Step
from tidegate.events import audit
from tidegate.events.calls import Effect
from tidegate.events.models import Answer
from tidegate.events.requests import Usage
from tidegate.telemetry.instruments import Instruments
from tidegate.telemetry.labels import Labels
from tidegate.telemetry.steps import Taken, dead_letter_code, seconds_waited

_NO_PERMIT = "_NO_PERMIT"
_MOST_READS = 50_000


def _stage_seconds(make: Instruments) -> Callable[[float, tuple[()]], None]:
    return make.seconds("tidegate.stage.duration", "Time for one transaction or one question.")


class _Spending:
    """Calls, tokens and cost. An unknown cost is counted apart, and adds nothing to the cost."""

    def __init__(self, make: Instruments, prefix: str, label: str) -> None:
        self._calls = make.counter(f"{prefix}.calls", "{call}", "Model calls.", label, "type")
        self._tokens = make.counter(f"{prefix}.tokens", "{token}", "Model tokens.", label, "type")
        self._cost = make.counter(f"{prefix}.cost", "{USD}", "Cost, where it is known.", label)
        self._unpriced = make.counter(f"{prefix}.unpriced", "{item}", "Of unknown cost.", label)

    def add(self, usage: Usage, by: str | None, known_cost: Decimal | None = None) -> None:
        if not (usage.decision_calls or usage.chat_calls):
            return
        self._calls[by, "decision"] += usage.decision_calls
        self._calls[by, "chat"] += usage.chat_calls
        self._tokens[by, "input"] += usage.input_tokens
        self._tokens[by, "output"] += usage.output_tokens
        if usage.cost_usd is None:
            self._unpriced[by,] += 1
        # An unpriced answer whose known part is zero must not make its model look free.
        if (cost := (known_cost or None) if usage.cost_usd is None else usage.cost_usd) is not None:
            self._cost[by,] += float(cost)


class AnswerMetrics:
    """Every answer counts, even one that the router drops, because it was paid for."""

    def __init__(self, make: Instruments, labels: Labels) -> None:
        self._labels = labels
        self._seconds = _stage_seconds(make)
        self._spending = _Spending(make, "tidegate.model", "model")
        self._answers = make.counter(
            "tidegate.model.answers", "{answer}", "Answers given.", "model", "outcome", "code"
        )

    def answered(self, answer: Answer, seconds: float) -> None:
        model, reason = self._labels.model(answer.model), answer.held or answer.failure
        outcome = "held" if answer.held else "failed" if answer.failure else "answered"
        self._answers[model, outcome, self._labels.code(reason.code if reason else None)] += 1
        self._spending.add(answer.usage, model, answer.known_cost_usd)
        self._seconds(seconds, ())


class _Purposes:
    """Which open effects are reads for facts. The dispatcher's audit entries do not say."""

    def __init__(self) -> None:
        self._reads: OrderedDict[str, None] = OrderedDict()

    def note(self, effect: Effect) -> None:
        if effect.read_for:
            self._reads[effect.audit_key] = None
            if len(self._reads) > _MOST_READS:
                self._reads.popitem(last=False)

    def of(self, audit_key: str) -> str:
        return "facts" if audit_key in self._reads else "call"

    def ended(self, audit_key: str) -> None:
        self._reads.pop(audit_key, None)


class StepMetrics:
    def __init__(self, make: Instruments, labels: Labels) -> None:
        self._labels = labels
        count = make.counter
        self._steps = count("tidegate.steps", "{step}", "Steps committed.")
        self._dead_letters = count("tidegate.dead_letters", "{record}", "Unreadable input.", "code")
        self._requests = count(
            "tidegate.requests", "{request}", "Requests ended.", "route", "status", "code"
        )
        self._routes = count("tidegate.routes", "{route}", "Routes taken.", "route", "by", "code")
        self._verdicts = count(
            "tidegate.verdicts", "{call}", "Calls judged.", "tool", "origin", "ruling"
        )
        self._denials = count(
            "tidegate.denials", "{call}", "Calls denied.", "tool", "origin", "code"
        )
        self._violations = count(
            "tidegate.policy.violations", "{rule}", "Rules broken.", "tool", "origin", "rule"
        )
        self._observed = count(
            "tidegate.policy.observed", "{rule}", "Observed rules.", "tool", "rule", "result"
        )
        self._reads = count("tidegate.fact_reads", "{read}", "Reads judged.", "tool", "ruling")
        self._purposes = _Purposes()
        self._attempts = count(
            "tidegate.tool.attempts", "{attempt}", "Sends begun.", "tool", "purpose"
        )
        self._outcomes = count(
            "tidegate.tool.outcomes",
            "{call}",
            "How calls ended.",
            "tool",
            "purpose",
            "outcome",
            "code",
        )
        self._waits = count(
            "tidegate.waits", "{wait}", "Waits for a person, opened and closed.", "kind", "state"
        )
        self._commands = count(
            "tidegate.commands", "{command}", "Commands answered.", "type", "accepted", "code"
        )
        self._spending = _Spending(make, "tidegate.request", "route")
        self._stage_seconds = _stage_seconds(make)
        self._request_seconds = make.seconds(
            "tidegate.request.duration", "From arrival to the final result.", "route", "status"
        )
        self._wait_seconds = make.seconds(
            "tidegate.wait.duration", "Time spent waiting for a person.", "kind", "state"
        )
        self._counters: dict[type, Callable[[Any, Step], None]] = {
            audit.RouteEntry: self._route,
            audit.VerdictEntry: self._verdict,
            audit.DispatchEntry: self._dispatch,
            audit.OutcomeEntry: self._outcome,
            audit.ApprovalEntry: self._approval,
            audit.CommandEntry: self._command,
            audit.ResultEntry: self._result,
        }

    def committed(self, steps: Sequence[Taken]) -> None:
        if not steps:
            return
        self._steps[()] += len(steps)
        self._stage_seconds((time.time_ns() - steps[0][2]) / 1e9, ())
        for event, step, _, _ in steps:
            if type(event) is Received and (code := dead_letter_code(step)):
                self._dead_letters[self._labels.code(code),] += 1
            if type(event) is Effect:
                self._purposes.note(event)
            for job in step.jobs:
                self._purposes.note(job.effect)
            for entry in step.entries:
                if count := self._counters.get(type(entry)):
                    count(entry, step)

    def _route(self, entry: audit.RouteEntry, _: Step) -> None:
        self._routes[entry.route, entry.by, self._labels.code(entry.code)] += 1

    def _verdict(self, entry: audit.VerdictEntry, _: Step) -> None:
        labels = self._labels
        tool, origin = labels.tool(entry.facts.tool), entry.facts.origin
        if entry.facts.read_for:
            self._reads[tool, entry.ruling] += 1
            return
        self._verdicts[tool, origin, entry.ruling] += 1
        for result, rules in (("match", entry.observed), ("error", entry.observe_errors)):
            for rule in rules or ():
                self._observed[tool, labels.rule(rule), result] += 1
        if entry.ruling != "DENY":
            return
        self._denials[tool, origin, labels.code(entry.code)] += 1
        if entry.code in ("forbidden", "not_permitted"):
            for rule in entry.rules or [_NO_PERMIT]:
                self._violations[tool, origin, labels.rule(rule)] += 1

    def _dispatch(self, entry: audit.DispatchEntry, _: Step) -> None:
        self._attempts[self._labels.tool(entry.tool), self._purposes.of(entry.dedup_key)] += 1

    def _outcome(self, entry: audit.OutcomeEntry, _: Step) -> None:
        tool, code = self._labels.tool(entry.tool), self._labels.code(entry.code)
        self._outcomes[tool, self._purposes.of(entry.dedup_key), entry.outcome, code] += 1
        self._purposes.ended(entry.dedup_key)

    def _approval(self, entry: audit.ApprovalEntry, step: Step) -> None:
        key = (entry.approval_kind, entry.state)
        self._waits[key] += 1
        if entry.state != "pending":
            self._wait_seconds(seconds_waited(step, entry), key)

    def _command(self, entry: audit.CommandEntry, _: Step) -> None:
        accepted = "true" if entry.accepted else "false"
        self._commands[entry.type, accepted, self._labels.code(entry.code)] += 1

    def _result(self, entry: audit.ResultEntry, _: Step) -> None:
        self._requests[entry.route, entry.status, self._labels.code(entry.code)] += 1
        if entry.final:
            seconds = (entry.at - entry.received_at).total_seconds()
            self._request_seconds(seconds, (entry.route, entry.status))
            self._spending.add(entry.usage, entry.route)
