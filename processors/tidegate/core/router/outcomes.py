"""What the dispatcher says of the pending call, and what follows the call."""

from tidegate.core.router import calls, drafting, replies, snapshots, verdicts, waits
from tidegate.core.router.case import CANCELLED, Case
from tidegate.core.router.lookup import render_reply
from tidegate.core.router.states import (
    AtDispatcher,
    AtGateway,
    AwaitingModel,
    AwaitingResolution,
    AwaitingReview,
    Final,
    PendingCall,
    ReadingFacts,
)
from tidegate.events import keys
from tidegate.events.base import Reason
from tidegate.events.calls import OUTPUT_DROPPED, Outcome

AfterCall = ReadingFacts | AtGateway | AwaitingModel | AwaitingReview | Final

# With the limits on envelopes and replies, this keeps every record of a request under 1 MB.
_CARRIED_BYTES = 393_216
_NO_REPLY = Reason(
    code="reply_failed", message="The tool's output does not fit the lookup's reply template."
)


def on_release_and_outcome(
    case: Case, state: AtGateway, outcome: Outcome
) -> AtDispatcher | AwaitingResolution | AfterCall:
    """Any outcome shows that the gateway allowed the call, whether or not a verdict follows."""
    if not calls.is_pending(case, outcome.dedup_key):
        return state
    return on_outcome(case, verdicts.release(case, state), outcome)


def on_outcome(
    case: Case, state: AtDispatcher, outcome: Outcome
) -> AtDispatcher | AwaitingResolution | AfterCall:
    if not calls.is_pending(case, outcome.dedup_key):
        return state
    if state.cancel and _code(outcome) == "cancelled":
        replies.accept(case, state.cancel)
    elif state.cancel:
        replies.refuse(case, state.cancel, replies.TOO_LATE)

    if outcome.status == "dispatched":
        return AtDispatcher(call=state.call)
    if outcome.status == "unknown":
        calls.note(case, outcome="unknown", reason=outcome.reason)
        return waits.open_unknown(case, state.call, outcome)
    return _after_call(case, state.call, outcome)


def on_resolution(
    case: Case, state: AwaitingResolution, outcome: Outcome
) -> AwaitingResolution | AfterCall:
    """A person has said how the call ended, or the target has."""
    is_definite = outcome.status in ("succeeded", "failed")
    if not (is_definite and calls.is_pending(case, outcome.dedup_key)):
        return state
    by = state.resolve if outcome.by_person else None
    snapshots.close(case, state.approval, "resolved", by, outcome.status)
    if by:
        replies.accept(case, by)
    elif state.resolve:
        replies.refuse(case, state.resolve, replies.ALREADY_DECIDED)
    return _after_call(case, state.call, outcome)


def _after_call(case: Case, call: PendingCall, outcome: Outcome) -> AfterCall:
    _keep(case, outcome)
    calls.settle(case, call, outcome)
    if _code(outcome) == "cancelled" or (call.stopping and call.then == "continue_draft"):
        return case.finish("cancelled", CANCELLED)
    if _code(outcome) == "deadline_passed":
        return case.finish("expired", outcome.reason)
    if call.then == "continue_draft":
        return drafting.after_call(case)
    if outcome.status == "failed":
        return waits.after_failure(case, call, "failed", outcome.reason)
    if call.then == "render_lookup":
        return _reply_to_lookup(case, call)
    review = case.request.review
    reply = review.command.command.reply if review else None
    # A reviewer reads in order to decide, unless they have sent the reply along.
    if call.then == "return_to_review" and not (
        reply or case.is_write(case.request.calls[-1].tool)
    ):
        return waits.return_to_review(case, call)
    return case.finish("completed", reply=reply)


def _code(outcome: Outcome) -> str | None:
    return outcome.reason.code if outcome.reason else None


def _keep(case: Case, outcome: Outcome) -> None:
    size = keys.json_size(outcome.output)
    if outcome.output is not None and case.request.carried + size > _CARRIED_BYTES:
        calls.note(case, outcome=outcome.status, reason=OUTPUT_DROPPED)
    else:
        case.request.carried += size
        calls.note(case, outcome=outcome.status, output=outcome.output, reason=outcome.reason)


def _reply_to_lookup(case: Case, pending: PendingCall) -> AwaitingReview | Final:
    reply = render_reply(case.desk, case.request)
    if reply is None or keys.json_size(reply) > case.desk.limits.reply_bytes:
        if case.request.review:
            calls.note(case, reason=_NO_REPLY)
        return waits.after_failure(case, pending, "failed", _NO_REPLY)
    return case.finish("completed", reply=reply)
