"""What the gateway says of the pending call, and what follows from it."""

from tidegate.core.router import (
    approving,
    calls,
    cancels,
    drafting,
    reading,
    replies,
    snapshots,
    waits,
)
from tidegate.core.router.case import Case
from tidegate.core.router.states import (
    Approving,
    AtDispatcher,
    AtGateway,
    AwaitingApproval,
    AwaitingModel,
    AwaitingReview,
    Final,
    ReadingFacts,
)
from tidegate.events.base import Reason
from tidegate.events.calls import FACTS_CHANGED, FACTS_STALE, OTHER_POLICY, Hold, Verdict

_EXPIRED = ("deadline_passed", "approval_expired")
_FURTHER_RULE = Reason(
    code="further_approval", message="A further rule now holds the call, under a new approval."
)

Denied = ReadingFacts | AtGateway | AwaitingApproval | AwaitingModel | AwaitingReview | Final


def on_verdict(case: Case, state: AtGateway, verdict: Verdict) -> AtDispatcher | Denied:
    if verdict.submission != state.call.submission or not calls.is_pending(case, verdict.dedup_key):
        return state
    if verdict.ruling == "ALLOW":
        return release(case, state)
    if state.cancel:
        calls.note(case, verdict=verdict.ruling, reason=verdict.reason)
        return cancels.drop_call(case, state, state.cancel)
    if verdict.reason == FACTS_STALE:
        return reading.read_again(case, state)
    if verdict.reason == OTHER_POLICY:
        return reading.pause(case, state)
    if verdict.hold:
        return _held(case, state, verdict.hold, verdict)
    calls.note(case, verdict=verdict.ruling, reason=verdict.reason)
    return _denied(case, state, verdict.reason)


def release(case: Case, state: AtGateway) -> AtDispatcher:
    calls.note(case, verdict="ALLOW", reason=None)
    if deciding := state.approving:
        if deciding.original:
            approving.replace_original(case, state.call, deciding)
        else:
            snapshots.close(case, deciding.approval, "approved", deciding.command)
        replies.accept(case, deciding.command)
    return AtDispatcher(call=state.call, cancel=state.cancel)


def _held(
    case: Case, state: AtGateway, hold: Hold, verdict: Verdict
) -> AwaitingApproval | ReadingFacts | AtGateway:
    deciding = state.approving
    if deciding and hold.approval_id == deciding.approval.approval_id:
        return _still_held(case, state, deciding, verdict.reason)
    message = " ".join(rule.message for rule in hold.rules)
    calls.note(case, verdict="ASK", reason=Reason(code="approval_required", message=message))
    if deciding and deciding.original:
        return approving.on_amended_hold(case, state.call, deciding, hold, verdict)
    if deciding and verdict.reason == FACTS_CHANGED:
        snapshots.close(case, deciding.approval, "cancelled")
        replies.refuse(case, deciding.command, FACTS_CHANGED)
    elif deciding:
        snapshots.close(case, deciding.approval, "approved", deciding.command)
        replies.accept(case, deciding.command, _FURTHER_RULE)
    waiting = waits.open_approval(case, state.call, hold, verdict, [])
    waits.announce(case, waiting.approval)
    return waiting


def _still_held(
    case: Case, state: AtGateway, deciding: Approving, why: Reason | None
) -> AwaitingApproval:
    """The gateway refused the approver, or the facts could not be read. The approval stays open."""
    replies.refuse(case, deciding.command, why)
    approval = deciding.approval
    if state.call.amendment and approval.approved_by == [deciding.command.sender.id]:
        # An amender's vote was all that it needed, so nobody has been shown it yet.
        approval = waits.with_votes(approval, deciding.votes)
        waits.announce(case, approval)
    return AwaitingApproval(call=state.call, approval=approval, votes=deciding.votes)


def _denied(case: Case, state: AtGateway, reason: Reason | None) -> Denied:
    code = reason.code if reason else None
    if deciding := state.approving:
        replies.refuse(case, deciding.command, reason)
        if deciding.original:
            return approving.keep_original(case, deciding)
        snapshots.close(case, deciding.approval, "expired" if code in _EXPIRED else "cancelled")
    if code in _EXPIRED:
        return waits.give_up(case, "expired", reason)
    if state.call.then == "continue_draft":
        return drafting.after_call(case)
    unread = code == "facts_unavailable"
    return waits.after_failure(case, state.call, "failed" if unread else "denied", reason)
