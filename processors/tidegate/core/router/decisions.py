"""What a person's decision does to a waiting request, and what happens when none comes in time.

`commands.py` has checked that the command is in time, and that its sender may send it.
"""

from tidegate.core.router import calls, questions, replies, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.lookup import find_arguments
from tidegate.core.router.states import (
    Approving,
    AtGateway,
    AuthenticatedCommand,
    AwaitingApproval,
    AwaitingModel,
    AwaitingResolution,
    AwaitingReview,
    Final,
)
from tidegate.events.approvals import Approval
from tidegate.events.base import Reason
from tidegate.events.calls import Resolution
from tidegate.events.requests import FinalStatus, Operation

_REJECTED = Reason(code="rejected", message="A person rejected the request.")
_ALREADY_RAN = Reason(code="already_ran", message="This request has made that very call already.")


def approve(case: Case, state: AwaitingApproval, sent: AuthenticatedCommand) -> AtGateway:
    return calls.submit(case, state.call, Approving(approval=state.approval, command=sent))


def reject_call(
    case: Case, state: AwaitingApproval, sent: AuthenticatedCommand
) -> AwaitingReview | Final:
    calls.withdraw(case, state.call)
    waits.close(case, state.approval, "rejected", sent)
    replies.accept(case, sent)
    return _drop_call(case, "rejected", _REJECTED)


def expire_call(case: Case, state: AwaitingApproval) -> AwaitingReview | Final:
    calls.withdraw(case, state.call)
    return _drop_call(case, "expired", _expire(case, state.approval))


def _drop_call(case: Case, status: FinalStatus, reason: Reason) -> AwaitingReview | Final:
    if case.writes_that_ran:
        # The request goes on, and no later result or draft may take the call for one that waits.
        calls.note(case, reason=reason)
    return waits.give_up(case, status, reason)


def reject_review(case: Case, state: AwaitingReview, sent: AuthenticatedCommand) -> Final:
    waits.close(case, state.approval, "rejected", sent)
    replies.accept(case, sent)
    return case.finish("rejected", _REJECTED)


def expire_review(case: Case, state: AwaitingReview) -> Final:
    return case.finish("expired", _expire(case, state.approval))


def _expire(case: Case, approval: Approval) -> Reason:
    waits.close(case, approval, "expired")
    by_deadline = approval.expires_at and case.is_past_deadline(approval.expires_at)
    return DEADLINE_PASSED if by_deadline else replies.EXPIRED


def resolve(
    case: Case, state: AwaitingResolution, sent: AuthenticatedCommand
) -> AwaitingResolution:
    assert sent.command.outcome is not None
    dedup_key = case.request.calls[-1].dedup_key
    resolution = Resolution(dedup_key=dedup_key, outcome=sent.command.outcome)
    case.step.send("controls", state.call.partition_key, resolution)
    return state.model_copy(update={"resolve": sent})


def review(
    case: Case, state: AwaitingReview, sent: AuthenticatedCommand
) -> AwaitingReview | AwaitingModel | AtGateway | Final:
    """A decision that cannot be carried out is refused, and the review stays open."""
    command = sent.command
    if command.operation:
        return _run_for_reviewer(case, state, sent, command.operation)
    if command.route == "lookup":
        arguments = find_arguments(case.desk, case.request.text)
        if isinstance(arguments, Reason):
            replies.refuse(case, sent, arguments)
            return state
        _close_review(case, state, sent, "lookup")
        case.take_route("lookup", "reviewer", None)
        return calls.start_lookup(case, arguments)
    if command.route == "draft":
        _close_review(case, state, sent, "draft")
        case.take_route("draft", "reviewer", None)
        return questions.ask_draft(case)
    _close_review(case, state, sent, "reply")
    return case.finish("completed", reply=command.reply)


def _close_review(
    case: Case, state: AwaitingReview, sent: AuthenticatedCommand, decision: str
) -> None:
    waits.close(case, state.approval, "resolved", sent, decision)
    replies.accept(case, sent)


def _run_for_reviewer(
    case: Case, state: AwaitingReview, sent: AuthenticatedCommand, operation: Operation
) -> AwaitingReview | AtGateway:
    origin = calls.origin_of(case, operation, sent.sender, "reviewer")
    call = calls.identify(case, operation.tool, operation.arguments)
    if denied := calls.forbidden(case, call, origin, sent.sender):
        replies.refuse(case, sent, denied.reason)
        return state
    if calls.earlier_run(case, call) is not None:
        replies.refuse(case, sent, _ALREADY_RAN)
        return state
    _close_review(case, state, sent, "operation")
    return calls.start(case, call, origin, then="finish", proposer=sent.sender)
