"""What the gateway and the dispatcher say of the call that is out, and what follows from it."""

from tidegate.core.router import calls, questions, replies, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case
from tidegate.core.router.lookup import render_reply
from tidegate.core.router.state import Out
from tidegate.events import keys
from tidegate.events.base import Reason
from tidegate.events.calls import OUTPUT_DROPPED, Outcome, Verdict

_EXPIRED = ("deadline_passed", "approval_expired")
_FURTHER_RULE = Reason(
    code="further_approval", message="A further rule now holds the call, under a new approval."
)
_NO_REPLY = Reason(
    code="reply_failed", message="The tool's output does not fit the lookup's reply template."
)


def _out(case: Case, dedup_key: str) -> Out | None:
    request = case.request
    is_out = request.out and not request.out.held and request.calls[-1].dedup_key == dedup_key
    return request.out if is_out else None


def on_verdict(case: Case, verdict: Verdict) -> None:
    request = case.request
    out = _out(case, verdict.dedup_key)
    if out is None or out.submission != verdict.submission or request.calls[-1].verdict == "ALLOW":
        return
    if verdict.ruling == "ALLOW":
        _released(case)
        return

    calls.note(case, verdict=verdict.ruling, reason=verdict.reason)
    approve, request.deciding = request.deciding, None
    hold, wait = verdict.hold, request.wait
    expired = verdict.reason is not None and verdict.reason.code in _EXPIRED
    if hold and wait and hold.approval_id == wait.approval_id:
        replies.refuse(case, approve, verdict.reason)
        calls.note(case, reason=wait.reason)
    elif hold:
        waits.close(case, "approved", approve)
        replies.accept(case, approve, _FURTHER_RULE)
    else:
        waits.close(case, "expired" if expired else "cancelled")
        replies.refuse(case, approve, verdict.reason)

    if request.cancelling:
        waits.close(case, "cancelled", request.cancelling)
        replies.accept(case, request.cancelling)
        case.finish_cancelled()
    elif hold and verdict.reason:
        out.held = True
        if request.wait is None:
            waits.open_approval(case, hold, verdict.reason)
    elif expired:
        case.finish("expired", verdict.reason)
    elif request.route == "draft":
        _go_on_drafting(case)
    else:
        case.finish("denied", verdict.reason)


def _released(case: Case) -> None:
    """The gateway has allowed the call. Any outcome implies as much, whichever comes first."""
    request = case.request
    if request.calls[-1].verdict != "ALLOW":
        calls.note(case, verdict="ALLOW", reason=None)
        approve, request.deciding = request.deciding, None
        waits.close(case, "approved", approve)
        replies.accept(case, approve)


def on_outcome(case: Case, outcome: Outcome) -> None:
    request = case.request
    if (out := _out(case, outcome.dedup_key)) is None:
        return
    _released(case)
    code = outcome.reason and outcome.reason.code
    cancel, request.cancelling = request.cancelling, None
    if code == "cancelled":
        replies.accept(case, cancel)
    else:
        replies.refuse(case, cancel, replies.TOO_LATE)

    if outcome.status == "dispatched":
        return
    if outcome.status == "unknown":
        if request.wait is None:
            calls.note(case, outcome="unknown", reason=outcome.reason)
            waits.open_unknown(case, outcome)
        return

    resolve, request.deciding = request.deciding, None
    waits.close(case, "resolved", resolve if outcome.by_person else None, outcome.status)
    if outcome.by_person:
        replies.accept(case, resolve)
    else:
        replies.refuse(case, resolve, replies.ALREADY_DECIDED)
    _keep(case, outcome)
    calls.settle(case, out, outcome)

    if code == "cancelled":
        case.finish_cancelled()
    elif code == "deadline_passed":
        case.finish("expired", outcome.reason)
    elif request.route == "draft":
        _go_on_drafting(case)
    elif outcome.status == "failed":
        case.finish("failed", outcome.reason)
    elif out.origin == "lookup":
        _reply_to_lookup(case)
    else:
        case.finish("completed")


def _keep(case: Case, outcome: Outcome) -> None:
    size = keys.json_size(outcome.output)
    if outcome.output is not None and case.request.carried + size > questions.CARRIED_BYTES:
        calls.note(case, outcome=outcome.status, reason=OUTPUT_DROPPED)
    else:
        case.request.carried += size
        calls.note(case, outcome=outcome.status, output=outcome.output, reason=outcome.reason)


def _go_on_drafting(case: Case) -> None:
    case.request.out = None
    if case.request.stopping:
        case.finish_cancelled()
    elif case.is_late:
        case.finish("expired", DEADLINE_PASSED)
    else:
        questions.continue_draft(case)


def _reply_to_lookup(case: Case) -> None:
    call, lookup = case.request.calls[-1], case.desk.lookup
    reply = render_reply(lookup, call.arguments, call.output) if lookup else None
    if reply is None or keys.json_size(reply) > case.desk.limits.reply_bytes:
        case.finish("failed", _NO_REPLY)
    else:
        case.finish("completed", reply=reply)
