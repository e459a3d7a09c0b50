"""What a person's decision does to a waiting request, and what happens when none comes in time.

`commands.py` has checked that the command is in time, and that its sender may send it.
"""

from tidegate.core.router import calls, questions, replies, snapshots, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.lookup import Lacking, prepare
from tidegate.core.router.states import (
    AtGateway,
    AuthenticatedCommand,
    AwaitingApproval,
    AwaitingModel,
    AwaitingResolution,
    AwaitingReview,
    Final,
    ReadingFacts,
    ReviewStep,
)
from tidegate.events.approvals import Approval
from tidegate.events.base import Reason
from tidegate.events.calls import Resolution
from tidegate.events.requests import FinalStatus, Operation

_REJECTED = Reason(code="rejected", message="A person rejected the request.")


def reject_call(
    case: Case, state: AwaitingApproval, sent: AuthenticatedCommand
) -> AwaitingReview | Final:
    calls.withdraw(case, state.call)
    snapshots.close(case, state.approval, "rejected", sent)
    replies.accept(case, sent)
    if reply := sent.command.reply:  # Whoever replies has finished the request.
        return case.finish("rejected", _REJECTED, reply)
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
    snapshots.close(case, state.approval, "rejected", sent)
    replies.accept(case, sent)
    return case.finish("rejected", _REJECTED, sent.command.reply)


def expire_review(case: Case, state: AwaitingReview) -> Final:
    return case.finish("expired", _expire(case, state.approval))


def _expire(case: Case, approval: Approval) -> Reason:
    snapshots.close(case, approval, "expired")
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
) -> AwaitingReview | AwaitingModel | ReadingFacts | AtGateway | Final:
    """A decision that cannot be carried out is refused, and the review stays open."""
    command = sent.command
    if command.operation:
        return _run_for_reviewer(case, state, sent, command.operation)
    if command.route == "lookup":
        if len(case.desk.lookups) == 1:
            # The reviewer can mean no other, whatever the model took the request for.
            case.request.intent = next(iter(case.desk.lookups[0].intents), None)
        lookup = prepare(case.desk, case.request)
        if isinstance(lookup, Lacking) or calls.is_full(case):
            replies.refuse(case, sent, lookup.reason if isinstance(lookup, Lacking) else calls.FULL)
            return state
        case.take_route("lookup", "reviewer", None)
        return _begin_step(case, state, sent, calls.start_lookup(case, lookup))
    if command.route == "draft" and not case.desk.has_models:
        replies.refuse(case, sent, questions.NO_MODELS)
        return state
    if command.route == "draft":
        _close_review(case, state, sent, "draft")
        case.take_route("draft", "reviewer", None)
        return questions.ask_draft(case)
    _close_review(case, state, sent, "reply")
    return case.finish("completed", reply=command.reply)


def _close_review(
    case: Case, state: AwaitingReview, sent: AuthenticatedCommand, decision: str
) -> None:
    snapshots.close(case, state.approval, "resolved", sent, decision)
    replies.accept(case, sent)


def _run_for_reviewer(
    case: Case, state: AwaitingReview, sent: AuthenticatedCommand, operation: Operation
) -> AwaitingReview | ReadingFacts | AtGateway:
    origin = calls.origin_of(case, operation, sent.sender, "reviewer")
    call = calls.identify(case, operation.tool, operation.arguments)
    denied = calls.forbidden(case, call, origin, sent.sender)
    if refusal := denied.reason if denied else calls.no_room_for(case, call):
        replies.refuse(case, sent, refusal)
        return state
    calls.count_bytes(case, call)
    started = calls.start(
        case, call, origin, then="return_to_review", proposer=sent.sender, vetted=True
    )
    return _begin_step(case, state, sent, started)


def _begin_step(
    case: Case, state: AwaitingReview, sent: AuthenticatedCommand, started: ReadingFacts | AtGateway
) -> ReadingFacts | AtGateway:
    case.request.review = ReviewStep(approval=state.approval, command=sent)
    snapshots.show(case, state.approval)
    replies.accept(case, sent)
    return started
