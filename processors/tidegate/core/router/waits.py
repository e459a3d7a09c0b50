"""A request's waits for a person.

A wait's time starts when its snapshot is published, because nobody can act on it before.
"""

from datetime import datetime
from typing import Any

from tidegate.core.policy import votes
from tidegate.core.router import snapshots
from tidegate.core.router.case import CANCELLED, DEADLINE_PASSED, Case
from tidegate.core.router.states import (
    AwaitingApproval,
    AwaitingResolution,
    AwaitingReview,
    Final,
    PendingCall,
)
from tidegate.events import keys
from tidegate.events.approvals import COMMANDS_TAKEN, Approval, Kind
from tidegate.events.base import Reason
from tidegate.events.calls import Hold, Outcome, Verdict, Vote
from tidegate.events.requests import FinalStatus


def give_up(case: Case, status: FinalStatus, reason: Reason | None) -> AwaitingReview | Final:
    """End a request that cannot go on. If a write has run, it is half done: a person ends it."""
    if reason and case.writes_that_ran:
        return to_review(case, reason)
    return case.finish(status, reason)


def after_failure(
    case: Case, call: PendingCall, status: FinalStatus, reason: Reason | None
) -> AwaitingReview | Final:
    """A call outside a draft was denied, or failed. A reviewer's goes back to its review."""
    if case.request.review:
        return return_to_review(case, call)
    if call.stopping and case.writes_that_ran:
        return case.finish("cancelled", CANCELLED)
    return give_up(case, status, reason)


def to_review(case: Case, reason: Reason, draft: str | None = None) -> AwaitingReview | Final:
    if case.is_late:
        return case.finish("expired", DEADLINE_PASSED)
    if ran := case.writes_that_ran:
        message = f"{reason.message} Already done for this request: {', '.join(ran)}."
        reason = Reason(code=reason.code, message=message)
    case.request.proposals, case.request.review = [], None
    case.take_route("review", "rule", reason)
    return open_review(case, reason, draft)


def open_review(case: Case, reason: Reason, draft: str | None = None) -> AwaitingReview:
    approval = _new(case, "review", reason, None, expires_at=_review_ends(case), draft=draft)
    announce(case, approval)
    return AwaitingReview(approval=approval)


def return_to_review(case: Case, call: PendingCall) -> AwaitingReview | Final:
    """The review goes on under its id, and shows what came of the reviewer's call."""
    request, step = case.request, case.request.review
    assert step is not None
    if call.stopping:
        return case.finish("cancelled", CANCELLED)
    if case.is_late:
        return case.finish("expired", DEADLINE_PASSED)
    request.review, request.route = None, "review"
    approval = step.approval.model_copy(update={"expires_at": _review_ends(case)})
    if step.is_open:
        snapshots.show(case, approval)
    else:
        snapshots.begin(case, approval)
        announce(case, approval)
    return AwaitingReview(approval=approval)


def _review_ends(case: Case) -> datetime:
    return case.by_deadline(case.step.now + case.desk.timing.review_ttl)


def open_approval(
    case: Case, call: PendingCall, hold: Hold, verdict: Verdict, given: list[Vote]
) -> AwaitingApproval:
    """It is not published yet, since the votes `given` may be all that it needs."""
    tool = case.desk.tools.get(case.request.calls[-1].tool)
    message = " ".join(rule.message for rule in hold.rules)
    approval = _new(
        case,
        "tool_call",
        Reason(code="approval_required", message=message),
        call,
        approval_id=hold.approval_id,
        rules=hold.rules,
        facts=verdict.facts,
        totals=verdict.totals,
        amendable=tool.amendable if tool else {},
        expires_at=case.by_deadline(case.step.now + case.desk.timing.approval_ttl),
    )
    return AwaitingApproval(call=call, approval=with_votes(approval, given), votes=given)


def with_votes(approval: Approval, given: list[Vote]) -> Approval:
    """`roles` are those that serve every unmet rule or, if none does, those that serve any."""
    needed = [set(rule.roles) for rule in votes.unmet(approval.rules, given) or approval.rules]
    roles = set.intersection(*needed) or set.union(*needed)
    approved_by = [vote.approver.id for vote in given]
    return approval.model_copy(update={"roles": sorted(roles), "approved_by": approved_by})


def open_unknown(case: Case, call: PendingCall, outcome: Outcome) -> AwaitingResolution:
    message = "The call may or may not have taken effect. Check the target, then resolve it."
    approval = _new(
        case,
        "unknown_outcome",
        Reason(code="outcome_unknown", message=message),
        call,
        attempts=outcome.attempts,
        sent_at=outcome.sent_at,
        last_error=outcome.reason and outcome.reason.message,
    )
    announce(case, approval)
    return AwaitingResolution(call=call, approval=approval)


def announce(case: Case, approval: Approval) -> None:
    """Tell the people who can act, and the requester."""
    snapshots.show(case, approval)
    case.step.send("results", case.request.request_id, case.present(approval))


def _new(
    case: Case, kind: Kind, reason: Reason, pending: PendingCall | None, **fields: Any
) -> Approval:
    # A request waits on one snapshot at a time.
    snapshots.close_review(case)
    request = case.request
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
        opened_at=case.step.now,
        trace_id=keys.trace_id(request.trace),
        **fields,
    )
    snapshots.begin(case, approval)
    return approval
