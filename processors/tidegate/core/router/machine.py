"""A request's life, as one table of state and event.

- A request is in exactly one state, and so waits for exactly one thing.
- An event that its state does not list changes nothing. So a second answer or a stale verdict is
  dropped, and a request never forks.
- A handler returns the next state. Its return type lists where it can lead, which mypy checks, and
  the diagram in docs/contributing/architecture.md is drawn from that.
"""

from collections.abc import Callable
from typing import Any, Literal

from tidegate.core.router import (
    answers,
    approving,
    cancels,
    decisions,
    outcomes,
    reading,
    spot_checks,
    verdicts,
)
from tidegate.core.router.case import Case
from tidegate.core.router.states import (
    AtDispatcher,
    AtGateway,
    AwaitingApproval,
    AwaitingModel,
    AwaitingResolution,
    AwaitingReview,
    Final,
    OpenState,
    ReadingFacts,
    RequestState,
)
from tidegate.events.approvals import CommandType

Trigger = Literal["answer", "verdict", "outcome", "timeout", CommandType]

TRANSITIONS: dict[type[OpenState], dict[Trigger, Callable[..., RequestState]]] = {
    AwaitingModel: {
        "answer": answers.on_answer,
        "timeout": answers.on_silence,
        "cancel": cancels.drop_question,
        "erase": cancels.drop_question,
    },
    AwaitingReview: {
        "review": decisions.review,
        "reject": decisions.reject_review,
        "timeout": decisions.expire_review,
        "cancel": cancels.close_wait,
        "erase": cancels.close_wait,
    },
    ReadingFacts: {
        "outcome": reading.on_output,
        "verdict": reading.on_refusal,
        "timeout": reading.on_timeout,
        "cancel": cancels.drop_reads,
        "erase": cancels.drop_reads,
    },
    AtGateway: {
        "verdict": verdicts.on_verdict,
        "outcome": outcomes.on_release_and_outcome,
        "cancel": cancels.recall,
        "erase": cancels.recall,
    },
    AwaitingApproval: {
        "approve": approving.approve,
        "reject": decisions.reject_call,
        "timeout": decisions.expire_call,
        "cancel": cancels.close_wait,
        "erase": cancels.close_wait,
    },
    AtDispatcher: {
        "outcome": outcomes.on_outcome,
        "cancel": cancels.recall,
        "erase": cancels.recall,
    },
    # It takes no `erase`: whoever resolves the call needs its arguments.
    AwaitingResolution: {
        "resolve": decisions.resolve,
        "outcome": outcomes.on_resolution,
        "cancel": cancels.stop_after_call,
    },
}


def accepts(state: OpenState, trigger: Trigger) -> bool:
    return trigger in TRANSITIONS[type(state)]


def fire(case: Case, state: OpenState, trigger: Trigger, *event: Any) -> None:
    """Move the request on, and store it."""
    if handler := TRANSITIONS[type(state)].get(trigger):
        following = handler(case, state, *event)
        if isinstance(following, Final):
            spot_checks.begin(case, following)
        case.save(following)
        if case.past.erased:
            case.requests.wake_erasure(case.key)
