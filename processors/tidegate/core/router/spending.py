"""What a request has spent on models, and what it may still spend."""

from decimal import Decimal

from tidegate.core.router.case import Case, Requests
from tidegate.core.router.states import AwaitingModel, Final, OpenRequest, RequestRecord
from tidegate.events.audit import DraftEntry
from tidegate.events.models import Answer, DraftAnswer
from tidegate.events.requests import Usage

_MOST_USAGE = 10**12


def budget_left(case: Case) -> Decimal | None:
    budget = case.desk.limits.cost_usd
    return None if budget is None else budget - case.request.known_cost


def count(request: OpenRequest, answer: Answer) -> None:
    request.usage += credible(answer.usage)
    costs = (_credible_cost(answer.known_cost_usd), _credible_cost(answer.usage.cost_usd))
    request.known_cost += max(cost or Decimal(0) for cost in costs)


def count_unanswered(request: OpenRequest, state: AwaitingModel) -> None:
    """A model stage hears of no cancel. It makes its call, at a cost that is not known yet."""
    is_draft = state.stage == "draft"
    request.usage += Usage(
        decision_calls=int(not is_draft), chat_calls=int(is_draft), cost_usd=None
    )


def count_unused(requests: Requests, record: RequestRecord, answer: Answer) -> None:
    """An answer that came after the router stopped waiting was still paid for."""
    record.past.abandoned.remove(answer.question_hash)
    step, key = requests.step, answer.request_key
    if opened := Case.open(requests, key, record):
        count(opened[0].request, answer)
        about = opened[0].about
    else:
        assert isinstance(record.state, Final)
        about = record.state.result.model_dump(include={"tenant", "principal_id", "request_id"})
    if isinstance(answer, DraftAnswer):
        step.audit(draft_entry(about | {"at": step.now}, answer, "answer_unused"))
    requests.save(key, record)


def draft_entry(about: dict[str, object], answer: DraftAnswer, code: str | None) -> DraftEntry:
    turn = {"model": answer.model and answer.model[:256], "proposals": len(answer.proposals)}
    return DraftEntry.model_validate(about | turn | {"code": code, "usage": credible(answer.usage)})


def credible(usage: Usage) -> Usage:
    """A provider's wild count must not overflow a result. The cost that follows is unknown."""
    counts = usage.model_dump(exclude={"cost_usd"})
    kept = {name: count if 0 <= count <= _MOST_USAGE else 0 for name, count in counts.items()}
    return Usage(**kept, cost_usd=_credible_cost(usage.cost_usd) if kept == counts else None)


def _credible_cost(cost: Decimal | None) -> Decimal | None:
    return round(cost, 12).normalize() if cost is not None and 0 <= cost <= _MOST_USAGE else None
