"""Asking the model stages."""

from typing import Any

from tidegate.core.router import spending, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.states import AwaitingModel, AwaitingReview, Final, ModelStage
from tidegate.events import keys
from tidegate.events.base import Reason
from tidegate.events.models import DraftQuestion, RouteQuestion
from tidegate.events.requests import Call

NO_MODELS = Reason(code="no_models", message="The desk has no models, so a person answers text.")
_OVER_BUDGET = Reason(code="budget_exceeded", message="The request has spent its cost budget.")


def ask_route(case: Case) -> AwaitingModel:
    state, fields = _question(case, "decision")
    case.step.send("routed.decision", case.key, RouteQuestion(**fields))
    return state


def ask_draft(case: Case) -> AwaitingModel | AwaitingReview | Final:
    if case.is_late:
        return case.finish("expired", DEADLINE_PASSED)
    if (budget := spending.budget_left(case)) is not None and budget <= 0:
        return waits.to_review(case, _OVER_BUDGET)
    state, fields = _question(case, "draft")
    question = DraftQuestion(
        **fields, rounds=_rounds(case), memos=case.request.memos, last_turn=is_last_turn(case)
    )
    case.step.send("routed.draft", case.key, question)
    return state


def is_last_turn(case: Case) -> bool:
    return len(case.request.rounds) + 1 >= case.desk.limits.draft_turns


def _question(case: Case, stage: ModelStage) -> tuple[AwaitingModel, dict[str, Any]]:
    request = case.request
    state = AwaitingModel(
        stage=stage,
        question_hash=keys.digest(case.key, case.past.content_hash, stage, case.next_serial()),
        answer_by=case.by_deadline(case.step.now + case.desk.timing.queue_timeout),
    )
    return state, {
        "request_key": case.key,
        "question_hash": state.question_hash,
        "text": request.text,
        "history": request.history[request.unchecked_turns :],
        "answer_by": state.answer_by,
        "budget_usd": spending.budget_left(case),
        "tenant_key": keys.digest("tenant", request.requester.tenant)[:16],
        "trace": request.trace,
    }


def _rounds(case: Case) -> list[list[Call]]:
    """A repeated write is shown without its output, which `carried` counted once.

    So is one that a reviewer made first, since the model writes to the requester.
    """
    seen = set(case.request.staff_calls)

    def shown(index: int) -> Call:
        call = case.request.calls[index]
        if index in seen:
            return call.model_copy(update={"output": None})
        seen.add(index)
        return call

    return [[shown(index) for index in indexes] for indexes in case.request.rounds]
