"""Sending a request's calls to the gateway. A request has at most one call out at a time."""

from typing import Any

from tidegate.core.policy.record import audit_verdict
from tidegate.core.router.case import Case
from tidegate.core.router.states import Approving, AtGateway, Continuation, PendingCall
from tidegate.events import keys
from tidegate.events.base import Identity, Origin
from tidegate.events.calls import Consent, Outcome, ToolCall, Withdrawal
from tidegate.events.requests import Call, Operation


def identify(case: Case, tool: str, arguments: dict[str, Any]) -> Call:
    """The request's next call, under its dedup key."""
    request, who = case.request, case.request.requester
    number = _read_number(case, tool)
    dedup_key = keys.dedup_key(who.tenant, who.id, request.request_id, tool, arguments, number)
    return Call(tool=tool, arguments=arguments, dedup_key=dedup_key)


def _read_number(case: Case, tool: str) -> int | None:
    declared = case.desk.tools.get(tool)
    return len(case.request.calls) if declared and declared.read_only else None


def earlier_run(case: Case, call: Call) -> int | None:
    """The index of an identical write that this request has made already."""
    made = enumerate(case.request.calls)
    return next((i for i, c in made if c.dedup_key == call.dedup_key and c.outcome), None)


def forbidden(
    case: Case, call: Call, origin: Origin, proposer: Identity | None = None
) -> Call | None:
    """Judge a call as if its limits were untouched. A denial is audited and returned."""
    request = case.request
    facts = case.policy.facts(
        case.key,
        requester=request.requester,
        proposer=proposer,
        tool=call.tool,
        arguments=call.arguments,
        origin=origin,
    )
    judgement = case.policy.judge(facts, case.step.now)
    if judgement.ruling != "DENY":
        return None
    audit_verdict(case.step, case.policy, request.request_id, call.dedup_key, facts, judgement)
    return call.model_copy(update={"verdict": "DENY", "reason": judgement.reason})


def origin_of(case: Case, operation: Operation, who: Identity, plain: Origin) -> Origin:
    forced = set(who.roles) & set(case.desk.policy.model_roles)
    return "model" if forced or operation.proposed_by == "model" else plain


def start(
    case: Case, call: Call, origin: Origin, *, then: Continuation, proposer: Identity | None = None
) -> AtGateway:
    request = case.request
    key = case.policy.partition_key(call.tool, proposer or request.requester, call.arguments)
    number = _read_number(case, call.tool)
    request.calls.append(call)
    pending = PendingCall(
        origin=origin, proposer=proposer, read_number=number, partition_key=key, then=then
    )
    return submit(case, pending)


def start_lookup(case: Case, arguments: dict[str, Any]) -> AtGateway:
    assert case.desk.lookup is not None
    call = identify(case, case.desk.lookup.tool, arguments)
    return start(case, call, "lookup", then="render_lookup")


def submit(case: Case, pending: PendingCall, approving: Approving | None = None) -> AtGateway:
    request, call = case.request, case.request.calls[-1]
    pending.submission = case.next_serial()
    tool_call = ToolCall(
        request_id=request.request_id,
        requester=request.requester,
        proposer=pending.proposer,
        tool=call.tool,
        arguments=call.arguments,
        dedup_key=call.dedup_key,
        step=pending.read_number,
        partition_key=pending.partition_key,
        submission=pending.submission,
        deadline=request.deadline,
        origin=pending.origin,
        consent=approving and _consent(approving),
        trace=request.trace,
    )
    case.step.send("tool-calls", pending.partition_key, tool_call)
    return AtGateway(call=pending, approving=approving)


def _consent(approving: Approving) -> Consent:
    return Consent(
        approval_id=approving.approval.approval_id,
        approver=approving.command.sender,
        given_at=approving.command.at,
        expires_at=approving.approval.expires_at,
    )


def withdraw(case: Case, pending: PendingCall) -> None:
    """Let the gateway forget its hold. It keeps one until then, however long an outage lasts."""
    dedup_key = case.request.calls[-1].dedup_key
    withdrawal = Withdrawal(dedup_key=dedup_key, submission=pending.submission)
    case.step.send("tool-calls", pending.partition_key, withdrawal)


def settle(case: Case, pending: PendingCall, outcome: Outcome) -> None:
    """Tell the gateway how the call ended.

    It is committed with the result, on the call's own partition. So a call that is made on seeing
    the result stands behind it, and finds a failed call's share of a limit given back.
    """
    case.step.send("tool-calls", pending.partition_key, outcome.model_copy(update={"output": None}))


def is_pending(case: Case, dedup_key: str) -> bool:
    return case.request.calls[-1].dedup_key == dedup_key


def note(case: Case, **news: Any) -> None:
    calls = case.request.calls
    calls[-1] = calls[-1].model_copy(update=news)
