"""What the gateway says of the pending call, and what follows from it."""

from tidegate.core.router import calls, drafting, replies, waits
from tidegate.core.router.case import CANCELLED, Case
from tidegate.core.router.states import (
    AtDispatcher,
    AtGateway,
    AwaitingApproval,
    AwaitingModel,
    AwaitingReview,
    Final,
)
from tidegate.events.base import Reason
from tidegate.events.calls import Hold, Verdict

_EXPIRED = ("deadline_passed", "approval_expired")
_FURTHER_RULE = Reason(
    code="further_approval", message="A further rule now holds the call, under a new approval."
)


def on_verdict(
    case: Case, state: AtGateway, verdict: Verdict
) -> AtGateway | AtDispatcher | AwaitingApproval | AwaitingModel | AwaitingReview | Final:
    if verdict.submission != state.call.submission or not calls.is_pending(case, verdict.dedup_key):
        return state
    if verdict.ruling == "ALLOW":
        return release(case, state)
    calls.note(case, verdict=verdict.ruling, reason=verdict.reason)
    if verdict.hold and verdict.reason:
        return _held(case, state, verdict.hold, verdict.reason)
    return _denied(case, state, verdict.reason)


def release(case: Case, state: AtGateway) -> AtDispatcher:
    calls.note(case, verdict="ALLOW", reason=None)
    if approving := state.approving:
        waits.close(case, approving.approval, "approved", approving.command)
        replies.accept(case, approving.command)
    return AtDispatcher(call=state.call, cancel=state.cancel)


def _held(case: Case, state: AtGateway, hold: Hold, reason: Reason) -> AwaitingApproval | Final:
    still_open = None
    if (approving := state.approving) and hold.approval_id == approving.approval.approval_id:
        # The gateway refused the approver, and the same approval goes on waiting.
        still_open = approving.approval
        replies.refuse(case, approving.command, reason)
        calls.note(case, reason=still_open.reason)
    elif approving:
        waits.close(case, approving.approval, "approved", approving.command)
        replies.accept(case, approving.command, _FURTHER_RULE)

    if state.cancel:
        if still_open:
            waits.close(case, still_open, "cancelled", state.cancel)
        calls.withdraw(case, state.call)
        replies.accept(case, state.cancel)
        return case.finish("cancelled", CANCELLED)
    if still_open:
        return AwaitingApproval(call=state.call, approval=still_open)
    return waits.open_approval(case, state.call, hold, reason)


def _denied(
    case: Case, state: AtGateway, reason: Reason | None
) -> AtGateway | AwaitingModel | AwaitingReview | Final:
    expired = reason is not None and reason.code in _EXPIRED
    if approving := state.approving:
        waits.close(case, approving.approval, "expired" if expired else "cancelled")
        replies.refuse(case, approving.command, reason)
    if state.cancel:
        replies.accept(case, state.cancel)
        return case.finish("cancelled", CANCELLED)
    if not expired and state.call.then == "continue_draft":
        return drafting.go_on(case)
    return waits.give_up(case, "expired" if expired else "denied", reason)
