"""A random share of automatic routes, which a person sees after the request has been answered.

Reviews show only what the model doubted. This sample is unbiased, so it measures how often an
automatic route is wrong. A spot check lives beside its request, and never changes its result.

    `review` with the route that was taken      resolved: the route was right
    `review` with the other, or `reject`        rejected: the route was wrong
    nobody decides in time                      expired
    its requester is erased                     cancelled
"""

from tidegate.core.router import replies, snapshots
from tidegate.core.router.case import Case, Requests
from tidegate.core.router.states import AuthenticatedCommand, Final, RequestRecord, SpotCheck
from tidegate.events import keys
from tidegate.events.approvals import SPOT_CHECK, Approval, ApprovalState
from tidegate.events.base import Reason

_REASON = Reason(
    code=SPOT_CHECK, message="This was answered automatically. Was that the right way to handle it?"
)
_WRONG_COMMAND = Reason(
    code="wrong_command",
    message="The request has been answered. A spot check takes review with a route, or reject.",
)


def is_drawn(case: Case) -> bool:
    """By hash, so that a step which is run again draws the same. No sender chooses the time."""
    share = case.desk.routing.spot_check
    if not share:
        return False
    digest = keys.digest(SPOT_CHECK, case.key, case.request.received_at.isoformat())
    return int(digest[:8], 16) < share * 16**8


def begin(case: Case, final: Final) -> None:
    """Show a drawn request to a person, now that it has ended."""
    request, now, timing = case.request, case.step.now, case.desk.timing
    if request.spot_check is None or final.result.status != "completed" or case.past.erased:
        return
    approval = Approval(
        approval_id=keys.approval_id(case.key, SPOT_CHECK, case.next_serial()),
        kind="review",
        state="pending",
        request_id=request.request_id,
        principal_id=request.requester.id,
        tenant=request.requester.tenant,
        reason=_REASON,
        roles=case.policy.roles_that_may("review", "review", None),
        decision=request.spot_check,
        draft=final.result.reply,
        opened_at=now,
        # It must end well before its request is forgotten.
        expires_at=now + min(timing.review_ttl, timing.dedup_window / 2),
        trace_id=keys.trace_id(request.trace),
    )
    snapshots.begin(case, approval)
    snapshots.show(case, approval)
    check = SpotCheck(approval=approval, request=request)
    case.step.put(f"{SPOT_CHECK}:{case.key}", check, approval.expires_at)


def pending(requests: Requests, key: str, record: RequestRecord) -> tuple[Case, Approval] | None:
    check = requests.step.get(f"{SPOT_CHECK}:{key}", SpotCheck)
    if check is None:
        return None
    return Case(requests, key, check.request, record.past), check.approval


def decide(
    case: Case, approval: Approval, record: RequestRecord, sent: AuthenticatedCommand
) -> None:
    command = sent.command
    own = sent.sender.is_same_person(case.request.requester)
    if approval.expires_at and sent.at >= approval.expires_at:
        replies.refuse(case, sent, replies.EXPIRED)
    elif command.type not in ("review", "reject") or command.reply or command.operation:
        replies.refuse(case, sent, _WRONG_COMMAND)
    elif not case.policy.may(sent.sender, command.type, kind="review", tool=None, own=own):
        replies.refuse(case, sent, replies.NOT_PERMITTED)
    else:
        was_right = command.route == approval.decision
        _close(case, approval, record, "resolved" if was_right else "rejected", sent)
        replies.accept(case, sent)


def expire(requests: Requests, key: str) -> None:
    if (record := requests.load(key)) and (found := pending(requests, key, record)):
        _close(*found, record, "expired", None)


def cancel(requests: Requests, key: str, record: RequestRecord, by: AuthenticatedCommand) -> None:
    if found := pending(requests, key, record):
        _close(*found, record, "cancelled", by)


def _close(
    case: Case,
    approval: Approval,
    record: RequestRecord,
    state: ApprovalState,
    by: AuthenticatedCommand | None,
) -> None:
    snapshots.close(case, approval, state, by, approval.decision)
    case.step.delete(f"{SPOT_CHECK}:{case.key}")
    case.save(record.state)
