"""What a cancel does in each state. Whatever its answer, no further call starts."""

from typing import TypeVar

from tidegate.core.router import calls, replies, spending, waits
from tidegate.core.router.case import CANCELLED, Case
from tidegate.core.router.states import (
    AtDispatcher,
    AtGateway,
    AuthenticatedCommand,
    AwaitingApproval,
    AwaitingModel,
    AwaitingResolution,
    AwaitingReview,
    Final,
    OpenState,
    PendingCall,
)
from tidegate.events.calls import Recall

Unchanged = TypeVar("Unchanged", AtGateway, AtDispatcher)


def comes_after_the_end(case: Case, state: OpenState, sent: AuthenticatedCommand) -> bool:
    """Whether time had run out before the cancel was sent, though the timer has yet to fire."""
    if state.due is None or sent.at < state.due:
        return False
    goes_to_a_person = isinstance(state, AwaitingModel) or (
        isinstance(state, AwaitingApproval) and case.writes_that_ran
    )
    return case.is_past_deadline(sent.at) or not goes_to_a_person


def drop_question(case: Case, state: AwaitingModel, sent: AuthenticatedCommand) -> Final:
    case.past.abandoned.append(state.question_hash)
    spending.count_unanswered(case.request, state)
    replies.accept(case, sent)
    return case.finish("cancelled", CANCELLED)


def close_wait(
    case: Case, state: AwaitingReview | AwaitingApproval, sent: AuthenticatedCommand
) -> Final:
    if isinstance(state, AwaitingApproval):
        calls.withdraw(case, state.call)
    waits.close(case, state.approval, "cancelled", sent)
    replies.accept(case, sent)
    return case.finish("cancelled", CANCELLED)


def recall(case: Case, state: Unchanged, sent: AuthenticatedCommand) -> Unchanged:
    """Only the call's holder knows whether it has gone, so the answer waits for its word."""
    _stop_drafting(state.call)
    if state.cancel is None:
        state.cancel = sent
        dedup_key = case.request.calls[-1].dedup_key
        case.step.send("controls", state.call.partition_key, Recall(dedup_key=dedup_key))
    elif not sent.repeats(state.cancel):
        replies.refuse(case, sent, replies.IN_PROGRESS)
    return state


def stop_after_call(
    case: Case, state: AwaitingResolution, sent: AuthenticatedCommand
) -> AwaitingResolution:
    _stop_drafting(state.call)
    replies.refuse(case, sent, replies.TOO_LATE)
    return state


def _stop_drafting(call: PendingCall) -> None:
    if call.then == "continue_draft":
        call.then = "stop_draft"
