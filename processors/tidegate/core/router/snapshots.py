"""The snapshots on `approvals`, and their entries in the audit log."""

from typing import TYPE_CHECKING, Any

from tidegate.core.router.states import AuthenticatedCommand, Waiting
from tidegate.events.approvals import Approval, ApprovalState, wait_kind
from tidegate.events.audit import ApprovalEntry
from tidegate.events.erasure import erased_approval
from tidegate.events.salts import audit_key_in

if TYPE_CHECKING:
    from tidegate.core.router.case import Case


def begin(case: "Case", approval: Approval) -> None:
    """Record a wait. `show` publishes it."""
    if approval.approval_id not in case.past.approvals:
        case.past.approvals.append(approval.approval_id)
    waiting = Waiting(kind=wait_kind(approval), opened_at=approval.opened_at)
    case.step.put(f"waiting:{approval.approval_id}", waiting)
    _audit(case, approval)


def close(
    case: "Case",
    approval: Approval,
    state: ApprovalState,
    by: AuthenticatedCommand | None = None,
    decision: str | None = None,
    **news: Any,
) -> None:
    news |= {"state": state, "decided_at": case.step.now, "decision": decision}
    if by:
        news |= {"decided_by": by.sender.id, "decided_via": by.sender.delegate}
        news |= {"note": by.command.note or approval.note, "reply": by.command.reply}
    if by and state == "approved":
        news["approved_by"] = list(dict.fromkeys([*approval.approved_by, by.sender.id]))
    if state == "expired":
        case.past.expired.append(approval.approval_id)
    case.step.delete(f"waiting:{approval.approval_id}")
    closed = approval.model_copy(update=news)
    show(case, closed)
    _audit(case, closed)


def close_review(case: "Case", state: ApprovalState = "resolved") -> None:
    """Close the review that has stayed open during a reviewer's call, if there is one."""
    step = case.request.review
    if step is None or not step.is_open:
        return
    step.is_open = False
    if state == "resolved":
        close(case, step.approval, state, step.command, step.command.command.route or "operation")
    else:
        close(case, step.approval, state)


def show(case: "Case", approval: Approval) -> None:
    request = case.request
    if case.past.erased and approval.state != "pending":
        case.step.send("approvals", approval.approval_id, erased_approval(approval))
        return
    content: dict[str, Any] = {
        "text": request.text,
        "history": request.history,
        "metadata": request.metadata,
    }
    if approval.kind == "review":
        content["calls"] = list(request.calls)
    else:
        call = next(c for c in reversed(request.calls) if c.dedup_key == approval.dedup_key)
        content |= {"arguments": call.arguments, "amended_from": call.amended_from}
    case.step.send("approvals", approval.approval_id, approval.model_copy(update=content))


def _audit(case: "Case", approval: Approval) -> None:
    case.step.audit(
        ApprovalEntry(
            **case.about,
            approval_id=approval.approval_id,
            approval_kind=approval.kind,
            state=approval.state,
            code=approval.reason.code,
            tool=approval.tool,
            dedup_key=approval.dedup_key and audit_key_in(case.request.salt, approval.dedup_key),
            decided_by=approval.decided_by,
            decided_via=approval.decided_via,
            decision=approval.decision,
            approved_by=approval.approved_by or None,
            amended=sorted(approval.amended_to or ()) or None,
        )
    )
