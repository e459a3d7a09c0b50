"""Acting on a model stage's answer, or on its silence.

A model stage can answer twice after a crash. The router takes the first answer that echoes the
question's hash, and ignores the rest.
"""

from tidegate.core.router import calls, drafting, questions, spending, spot_checks, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.lookup import Lacking, Ready, prepare
from tidegate.core.router.routing import choose_route, recorded
from tidegate.core.router.states import (
    AtGateway,
    AwaitingModel,
    AwaitingReview,
    Final,
    ReadingFacts,
)
from tidegate.events.base import Reason
from tidegate.events.models import Answer, DraftAnswer, RouteAnswer
from tidegate.events.requests import Usage

_ANSWERS = {"decision": RouteAnswer, "draft": DraftAnswer}


def on_answer(
    case: Case, state: AwaitingModel, answer: Answer
) -> AwaitingModel | AwaitingReview | ReadingFacts | AtGateway | Final:
    if answer.question_hash != state.question_hash or type(answer) is not _ANSWERS[state.stage]:
        return state
    spending.count(case.request, answer)
    problem = _bounded(answer.held or answer.failure)
    if problem and problem.code == "question_expired" and state.may_ask_again and not case.is_late:
        return questions.ask_draft(case) if state.stage == "draft" else questions.ask_route(case)
    if isinstance(answer, DraftAnswer):
        return drafting.on_turn(case, answer, problem)
    if case.is_late:
        return case.finish("expired", DEADLINE_PASSED)
    assert isinstance(answer, RouteAnswer)
    return _on_route(case, answer, problem)


def on_silence(case: Case, state: AwaitingModel) -> AwaitingReview | Final:
    case.past.abandoned.append(state.question_hash)
    if case.is_late:
        # The result goes out now, and a worker may be in the middle of a call that is paid for.
        case.request.usage += Usage(cost_usd=None)
    message = f"No worker of the {state.stage} stage answered in time."
    return waits.to_review(case, Reason(code="model_timeout", message=message))


def _bounded(reason: Reason | None) -> Reason | None:
    return reason and Reason(code=reason.code[:64], message=reason.message[:1000])


def _on_route(
    case: Case, answer: RouteAnswer, problem: Reason | None
) -> AwaitingModel | AwaitingReview | ReadingFacts | AtGateway | Final:
    desk, request = case.desk, case.request
    kept = recorded(answer, desk)
    route, reason = choose_route(kept, desk.routing)
    if problem:
        route, reason = "review", problem
    request.intent = kept.intent
    request.unchecked_turns = max(0, answer.unchecked_turns or 0)
    lookup = prepare(desk, request)
    is_possible = isinstance(lookup, Ready) or lookup.question is not None
    if route == "lookup" and isinstance(lookup, Lacking):
        asking = Reason(code="needs_argument", message=lookup.reason.message)
        route, reason = (route, asking) if is_possible else ("review", lookup.reason)
    if answer.urgency is not None and 0 <= answer.urgency <= 1:
        request.urgency = answer.urgency
    case.take_route(
        route,
        "model",
        reason,
        answer=kept,
        threshold=desk.routing.margin,
        lookup_possible=is_possible,
    )
    if route == "review":
        assert reason is not None
        return waits.open_review(case, reason)
    if spot_checks.is_drawn(case):
        request.spot_check = route
    if route == "draft":
        return questions.ask_draft(case)
    if isinstance(lookup, Ready):
        return calls.start_lookup(case, lookup)
    return case.finish("completed", reason, reply=lookup.question)
