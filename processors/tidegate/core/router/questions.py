"""Asking the model stages, and acting on the first answer that echoes the question's hash."""

from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal

import orjson

from tidegate.core.router import calls, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.lookup import find_arguments
from tidegate.core.router.routing import choose_route, recorded
from tidegate.core.router.state import Asked
from tidegate.events import keys
from tidegate.events.audit import DraftEntry
from tidegate.events.base import Reason
from tidegate.events.models import (
    Answer,
    DraftAnswer,
    DraftQuestion,
    Proposal,
    RouteAnswer,
    RouteQuestion,
)
from tidegate.events.requests import Call, Usage

# With the limits on envelopes and replies, these keep every record of a request under 1 MB.
PROPOSED_BYTES = 262_144
CARRIED_BYTES = 393_216

_MOST_USAGE = 10**12
_OVER_BUDGET = Reason(code="budget_exceeded", message="The request has spent its cost budget.")


def ask_route(case: Case) -> None:
    question = _question(case, "decision", case.desk.timing.decision_timeout)
    case.step.send("routed.decision", case.key, RouteQuestion(**question))


def ask_draft(case: Case) -> None:
    request = case.request
    if (budget := _budget_left(case)) is not None and budget <= 0:
        to_review(case, _OVER_BUDGET)
        return
    question = DraftQuestion(
        **_question(case, "draft", case.desk.timing.draft_timeout),
        rounds=_rounds(case),
        last_turn=len(request.rounds) + 1 >= case.desk.limits.draft_turns,
    )
    case.step.send("routed.draft", case.key, question)


def to_review(case: Case, reason: Reason) -> None:
    case.take_route("review", "rule", reason)
    waits.open_review(case, reason)


def _budget_left(case: Case) -> Decimal | None:
    budget, spent = case.desk.limits.cost_usd, case.request.usage.cost_usd
    return None if budget is None else budget - (spent or 0)


def _question(case: Case, stage: Literal["decision", "draft"], wait: timedelta) -> dict[str, Any]:
    request = case.request
    asked = request.asked = Asked(
        stage=stage,
        hash=keys.digest(case.key, case.remembered.content_hash, stage, case.next_serial()),
        answer_by=case.by_deadline(case.step.now + wait),
    )
    return {
        "request_key": case.key,
        "question_hash": asked.hash,
        "text": request.text,
        "history": request.history,
        "answer_by": asked.answer_by,
        "budget_usd": _budget_left(case),
        "trace": request.trace,
    }


def _rounds(case: Case) -> list[list[Call]]:
    """A repeated write is shown without its output, which `carried` counted once."""
    seen: set[int] = set()

    def shown(index: int) -> Call:
        call = case.request.calls[index]
        if index in seen:
            return call.model_copy(update={"output": None})
        seen.add(index)
        return call

    return [[shown(index) for index in indexes] for indexes in case.request.rounds]


def on_answer(case: Case, answer: Answer) -> None:
    request = case.request
    stage = "decision" if isinstance(answer, RouteAnswer) else "draft"
    if not request.asked or (request.asked.stage, request.asked.hash) != (
        stage,
        answer.question_hash,
    ):
        return
    request.asked = None
    request.usage += _credible(answer.usage)
    if case.is_late:
        case.finish("expired", DEADLINE_PASSED)
    elif isinstance(answer, RouteAnswer):
        _on_route(case, answer)
    elif isinstance(answer, DraftAnswer):
        _on_draft(case, answer)


def on_silence(case: Case, asked: Asked) -> None:
    kind = RouteAnswer if asked.stage == "decision" else DraftAnswer
    failure = Reason(
        code="model_timeout", message=f"The {asked.stage} stage did not answer in time."
    )
    on_answer(case, kind(request_key=case.key, question_hash=asked.hash, failure=failure, trace=""))


def _credible(usage: Usage) -> Usage:
    """A provider's wild count must not overflow a result. The cost that follows is unknown."""
    counts, cost = usage.model_dump(exclude={"cost_usd"}), usage.cost_usd
    kept = {name: count if 0 <= count <= _MOST_USAGE else 0 for name, count in counts.items()}
    if cost is None or kept != counts or not 0 <= cost <= _MOST_USAGE:
        return Usage(**kept, cost_usd=None)
    return Usage(**kept, cost_usd=round(cost, 12).normalize())


def _bounded(reason: Reason) -> Reason:
    return Reason(code=reason.code[:64], message=reason.message[:1000])


def _on_route(case: Case, answer: RouteAnswer) -> None:
    desk, request = case.desk, case.request
    kept = recorded(answer, desk)
    route, reason = choose_route(kept, desk.routing)
    if told := answer.held or answer.failure:
        reason = _bounded(told)
    arguments = find_arguments(desk, request.text)
    if route == "lookup" and isinstance(arguments, Reason):
        route, reason = "review", arguments
    if answer.urgency is not None and 0 <= answer.urgency <= 1:
        request.urgency = answer.urgency
    case.take_route(
        route,
        "model",
        reason,
        answer=kept,
        threshold=desk.routing.margin,
        lookup_possible=not isinstance(arguments, Reason),
    )
    if reason:
        waits.open_review(case, reason)
    elif route == "lookup" and not isinstance(arguments, Reason):
        start_lookup(case, arguments)
    else:
        ask_draft(case)


def start_lookup(case: Case, arguments: dict[str, Any]) -> None:
    assert case.desk.lookup is not None
    calls.start(case, *calls.identify(case, case.desk.lookup.tool, arguments), "lookup")


def _on_draft(case: Case, answer: DraftAnswer) -> None:
    request = case.request
    problem = answer.held or answer.failure or _unusable(case, answer)
    problem = problem and _bounded(problem)
    case.step.audit(
        DraftEntry(
            **case.about,
            model=answer.model and answer.model[:256],
            proposals=len(answer.proposals),
            code=problem and problem.code,
            usage=_credible(answer.usage),
        )
    )
    if problem and (answer.held or problem.code == _OVER_BUDGET.code):
        to_review(case, problem)
    elif problem:
        case.finish("failed", problem)
    elif answer.proposals:
        request.proposals = [_plain(proposal) for proposal in answer.proposals]
        request.carried += sum(keys.json_size(p.arguments) for p in request.proposals)
        request.rounds.append([])
        continue_draft(case)
    else:
        case.finish("completed", reply=answer.reply)


def _plain(proposal: Proposal) -> Proposal:
    """The arguments exactly as every later stage will read them."""
    arguments = keys.canonical(orjson.loads(orjson.dumps(proposal.arguments)))
    return Proposal(tool=proposal.tool[:256], arguments=arguments)


def _unusable(case: Case, answer: DraftAnswer) -> Reason | None:
    limits, request = case.desk.limits, case.request
    too_large = Reason(code="draft_too_large", message="The chat model's answer is too large.")
    if not answer.proposals:
        if not (answer.reply or "").strip():
            return Reason(code="empty_draft", message="The chat model wrote nothing.")
        return too_large if keys.json_size(answer.reply) > limits.reply_bytes else None
    if len(request.rounds) + 1 >= limits.draft_turns:
        message = f"The chat model had no reply after {limits.draft_turns} turns."
        return Reason(code="step_limit", message=message)
    try:
        sizes = [keys.json_size(proposal.arguments) for proposal in answer.proposals]
    except orjson.JSONEncodeError:  # an integer past 64 bits
        return too_large
    fits = (
        len(sizes) <= limits.calls_per_turn
        and max(sizes) <= limits.arguments_bytes
        and request.carried + sum(sizes) <= PROPOSED_BYTES
        and all(keys.nests_within(p.arguments, limits.nesting) for p in answer.proposals)
    )
    return None if fits else too_large


def continue_draft(case: Case) -> None:
    """Make the turn's next call or, once all are made, ask for the next turn."""
    request = case.request
    while request.proposals:
        proposal = request.proposals.pop(0)
        call, step = calls.identify(case, proposal.tool, proposal.arguments)
        earlier = calls.earlier_run(case, call)
        request.rounds[-1].append(len(request.calls) if earlier is None else earlier)
        if earlier is None:
            calls.start(case, call, step, "model")
            return
    ask_draft(case)
