"""What a cancel does in each state. Whatever its answer, no further call starts."""

from typing import TypeVar

from tidegate.core.router import approving, calls, reading, replies, snapshots, spending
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
    ReadingFacts,
)
from tidegate.events.calls import Recall

Unchanged = TypeVar("Unchanged", AtGateway, AtDispatcher)


def comes_after_the_end(case: Case, state: OpenState, sent: AuthenticatedCommand) -> bool:
    """Whether time had run out before the cancel was sent, though the timer has yet to fire."""
    if state.due is None or sent.at < state.due:
        return False
    goes_on = isinstance(state, AwaitingModel | ReadingFacts) or (
        isinstance(state, AwaitingApproval) and case.writes_that_ran
    )
    return case.is_past_deadline(sent.at) or not goes_on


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
    snapshots.close(case, state.approval, "cancelled", sent)
    replies.accept(case, sent)
    return case.finish("cancelled", CANCELLED)


def drop_reads(case: Case, state: ReadingFacts, sent: AuthenticatedCommand) -> Final:
    """Reads that are still out change nothing, so nobody waits for them."""
    reading.drop_outputs(case, state)
    return drop_call(case, state, sent)


def drop_call(case: Case, state: ReadingFacts | AtGateway, sent: AuthenticatedCommand) -> Final:
    """The gateway has not released the call, and will not be asked again."""
    calls.withdraw(case, state.call)
    if deciding := state.approving:
        if deciding.original:
            calls.withdraw(case, approving.keep_original(case, deciding).call)
        snapshots.close(case, deciding.approval, "cancelled", sent)
        replies.refuse(case, deciding.command, CANCELLED)
    replies.accept(case, sent)
    return case.finish("cancelled", CANCELLED)


def recall(case: Case, state: Unchanged, sent: AuthenticatedCommand) -> Unchanged:
    """Only the call's holder knows whether it has gone, so the answer waits for its word."""
    state.call.stopping = True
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
    state.call.stopping = True
    replies.refuse(case, sent, replies.TOO_LATE)
    return state
