"""A request's wait for a person, as the snapshots on `approvals` show it.

| kind            | opens on                | closes as                                |
| tool_call       | the gateway's ASK       | approved, rejected, expired or cancelled |
| review          | doubt, or a guard       | resolved, rejected, expired or cancelled |
| unknown_outcome | the dispatcher's report | resolved; it never expires               |
"""

from typing import Any

from tidegate.core.router.case import Case
from tidegate.core.router.state import Sent, Waiting
from tidegate.events import keys
from tidegate.events.approvals import COMMANDS_TAKEN, Approval, ApprovalState, Kind
from tidegate.events.audit import ApprovalEntry
from tidegate.events.base import Reason
from tidegate.events.calls import Hold, Outcome


def open_review(case: Case, reason: Reason) -> None:
    expires_at = case.by_deadline(case.step.now + case.desk.timing.review_ttl)
    _open(case, "review", reason, expires_at=expires_at)


def open_approval(case: Case, hold: Hold, reason: Reason) -> None:
    roles = set.intersection(*(set(rule.roles) for rule in hold.rules))
    _open(
        case,
        "tool_call",
        reason,
        approval_id=hold.approval_id,
        rules=hold.rules,
        roles=sorted(roles),
        expires_at=hold.expires_at,
    )


def open_unknown(case: Case, outcome: Outcome) -> None:
    message = "The call may or may not have taken effect. Check the target, then resolve it."
    _open(
        case,
        "unknown_outcome",
        Reason(code="outcome_unknown", message=message),
        attempts=outcome.attempts,
        sent_at=outcome.sent_at,
        last_error=outcome.reason and outcome.reason.message,
    )


def _open(case: Case, kind: Kind, reason: Reason, **fields: Any) -> None:
    request, step = case.request, case.step
    if out := request.out:
        call = request.calls[-1]
        fields |= {"tool": call.tool, "dedup_key": call.dedup_key, "origin": out.origin}
        fields["proposer_id"] = out.proposer and out.proposer.id
    if kind != "tool_call":
        fields["approval_id"] = keys.approval_id(case.key, kind, case.next_serial())
        command = COMMANDS_TAKEN[kind][0]
        fields["roles"] = case.policy.roles_that_may(command, kind, fields.get("tool"))
    wait = request.wait = Approval(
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
    case.remembered.approvals.append(wait.approval_id)
    step.put(f"waiting:{wait.approval_id}", Waiting(kind=kind, opened_at=step.now))
    _show(case, wait)
    step.send("results", request.request_id, case.present())


def close(
    case: Case, state: ApprovalState, by: Sent | None = None, decision: str | None = None
) -> None:
    wait = case.request.wait
    if wait is None:
        return
    update: dict[str, Any] = {"state": state, "decided_at": case.step.now, "decision": decision}
    if by:
        update |= {"decided_by": by.sender.id, "decided_via": by.sender.delegate}
        update["note"] = by.command.note
    case.request.wait = None
    case.step.delete(f"waiting:{wait.approval_id}")
    _show(case, wait.model_copy(update=update))


def _show(case: Case, wait: Approval) -> None:
    request = case.request
    content = {
        "text": request.text,
        "history": request.history,
        "metadata": request.metadata,
        "arguments": request.calls[-1].arguments if wait.tool else None,
    }
    case.step.send("approvals", wait.approval_id, wait.model_copy(update=content))
    case.step.audit(
        ApprovalEntry(
            **case.about,
            approval_id=wait.approval_id,
            approval_kind=wait.kind,
            state=wait.state,
            code=wait.reason.code,
            tool=wait.tool,
            dedup_key=wait.dedup_key,
            decided_by=wait.decided_by,
            decided_via=wait.decided_via,
            decision=wait.decision,
        )
    )
