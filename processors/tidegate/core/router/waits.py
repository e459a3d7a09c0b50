"""A request's waits for a person, and their snapshots on `approvals`.

A wait's time starts when its snapshot is published, because nobody can act on it before.
"""

from typing import Any

from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.states import (
    AuthenticatedCommand,
    AwaitingApproval,
    AwaitingResolution,
    AwaitingReview,
    Final,
    PendingCall,
    Waiting,
)
from tidegate.events import keys
from tidegate.events.approvals import COMMANDS_TAKEN, Approval, ApprovalState, Kind
from tidegate.events.audit import ApprovalEntry
from tidegate.events.base import Reason
from tidegate.events.calls import Hold, Outcome
from tidegate.events.requests import FinalStatus


def give_up(case: Case, status: FinalStatus, reason: Reason | None) -> AwaitingReview | Final:
    """End a request that cannot go on. If a write has run, it is half done: a person ends it."""
    if reason and case.writes_that_ran:
        return to_review(case, reason)
    return case.finish(status, reason)


def to_review(case: Case, reason: Reason) -> AwaitingReview | Final:
    if case.is_late:
        return case.finish("expired", DEADLINE_PASSED)
    if ran := case.writes_that_ran:
        message = f"{reason.message} Already done for this request: {', '.join(ran)}."
        reason = Reason(code=reason.code, message=message)
    case.request.proposals = []
    case.take_route("review", "rule", reason)
    return open_review(case, reason)


def open_review(case: Case, reason: Reason) -> AwaitingReview:
    expires_at = case.by_deadline(case.step.now + case.desk.timing.review_ttl)
    return AwaitingReview(approval=_open(case, "review", reason, None, expires_at=expires_at))


def open_approval(case: Case, call: PendingCall, hold: Hold, reason: Reason) -> AwaitingApproval:
    roles = set.intersection(*(set(rule.roles) for rule in hold.rules))
    approval = _open(
        case,
        "tool_call",
        reason,
        call,
        approval_id=hold.approval_id,
        rules=hold.rules,
        roles=sorted(roles),
        expires_at=case.by_deadline(case.step.now + case.desk.timing.approval_ttl),
    )
    return AwaitingApproval(call=call, approval=approval)


def open_unknown(case: Case, call: PendingCall, outcome: Outcome) -> AwaitingResolution:
    message = "The call may or may not have taken effect. Check the target, then resolve it."
    approval = _open(
        case,
        "unknown_outcome",
        Reason(code="outcome_unknown", message=message),
        call,
        attempts=outcome.attempts,
        sent_at=outcome.sent_at,
        last_error=outcome.reason and outcome.reason.message,
    )
    return AwaitingResolution(call=call, approval=approval)


def _open(
    case: Case, kind: Kind, reason: Reason, pending: PendingCall | None, **fields: Any
) -> Approval:
    request, step = case.request, case.step
    if pending:
        call = request.calls[-1]
        fields |= {"tool": call.tool, "dedup_key": call.dedup_key, "origin": pending.origin}
        fields["proposer_id"] = pending.proposer and pending.proposer.id
    if kind != "tool_call":
        fields["approval_id"] = keys.approval_id(case.key, kind, case.next_serial())
        command = COMMANDS_TAKEN[kind][0]
        fields["roles"] = case.policy.roles_that_may(command, kind, fields.get("tool"))
    approval = Approval(
        kind=kind,
        state="pending",
        request_id=request.request_id,
        principal_id=request.requester.id,
        tenant=request.requester.tenant,
        reason=reason,
        urgency=request.urgency,
        opened_at=step.now,
        trace_id=keys.trace_id(request.trace),
        **fields,
    )
    case.past.approvals.append(approval.approval_id)
    step.put(f"waiting:{approval.approval_id}", Waiting(kind=kind, opened_at=step.now))
    _show(case, approval)
    step.send("results", request.request_id, case.present(approval))
    return approval


def close(
    case: Case,
    approval: Approval,
    state: ApprovalState,
    by: AuthenticatedCommand | None = None,
    decision: str | None = None,
) -> None:
    update: dict[str, Any] = {"state": state, "decided_at": case.step.now, "decision": decision}
    if by:
        update |= {"decided_by": by.sender.id, "decided_via": by.sender.delegate}
        update["note"] = by.command.note
    if state == "expired":
        case.past.expired.append(approval.approval_id)
    case.step.delete(f"waiting:{approval.approval_id}")
    _show(case, approval.model_copy(update=update))


def _show(case: Case, approval: Approval) -> None:
    request = case.request
    content = {
        "text": request.text,
        "history": request.history,
        "metadata": request.metadata,
        "arguments": request.calls[-1].arguments if approval.tool else None,
    }
    case.step.send("approvals", approval.approval_id, approval.model_copy(update=content))
    case.step.audit(
        ApprovalEntry(
            **case.about,
            approval_id=approval.approval_id,
            approval_kind=approval.kind,
            state=approval.state,
            code=approval.reason.code,
            tool=approval.tool,
            dedup_key=approval.dedup_key,
            decided_by=approval.decided_by,
            decided_via=approval.decided_via,
            decision=approval.decision,
        )
    )
