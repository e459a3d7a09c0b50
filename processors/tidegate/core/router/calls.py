"""Sending a request's calls to the gateway. A request has at most one call out at a time."""

from typing import Any

from tidegate.core.policy.record import audit_verdict
from tidegate.core.router.case import Case
from tidegate.core.router.state import Out
from tidegate.events import keys
from tidegate.events.base import Identity, Origin
from tidegate.events.calls import Consent, Outcome, ToolCall
from tidegate.events.requests import Call, Operation


def identify(case: Case, tool: str, arguments: dict[str, Any]) -> tuple[Call, int | None]:
    """A new call, and its step. Only a read has one, since only a read may be repeated."""
    request, declared = case.request, case.desk.tools.get(tool)
    who = request.requester
    step = len(request.calls) if declared and declared.read_only else None
    dedup_key = keys.dedup_key(who.tenant, who.id, request.request_id, tool, arguments, step)
    return Call(tool=tool, arguments=arguments, dedup_key=dedup_key), step


def earlier_run(case: Case, call: Call) -> int | None:
    """The index of an identical write that this request has made already."""
    made = enumerate(case.request.calls)
    return next((i for i, c in made if c.dedup_key == call.dedup_key and c.outcome), None)


def forbidden(
    case: Case, operation: Operation, origin: Origin, proposer: Identity | None = None
) -> Call | None:
    """Judge an operation as if its limits were untouched. A denial is audited and returned."""
    request = case.request
    facts = case.policy.facts(
        case.key,
        requester=request.requester,
        proposer=proposer,
        tool=operation.tool,
        arguments=operation.arguments,
        origin=origin,
    )
    judgement = case.policy.judge(facts, case.step.now)
    if judgement.ruling != "DENY":
        return None
    call, _ = identify(case, operation.tool, operation.arguments)
    audit_verdict(case.step, case.policy, request.request_id, call.dedup_key, facts, judgement)
    return call.model_copy(update={"verdict": "DENY", "reason": judgement.reason})


def origin_of(case: Case, operation: Operation, who: Identity, plain: Origin) -> Origin:
    forced = set(who.roles) & set(case.desk.policy.model_roles)
    return "model" if forced or operation.proposed_by == "model" else plain


def start(
    case: Case, call: Call, step: int | None, origin: Origin, proposer: Identity | None = None
) -> None:
    request = case.request
    key = case.policy.partition_key(call.tool, proposer or request.requester, call.arguments)
    request.calls.append(call)
    request.out = Out(origin=origin, proposer=proposer, step=step, partition_key=key)
    submit(case)


def submit(case: Case, consent: Consent | None = None) -> None:
    request = case.request
    call, out = request.calls[-1], request.out
    assert out is not None
    out.held, out.submission = False, case.next_serial()
    tool_call = ToolCall(
        request_id=request.request_id,
        requester=request.requester,
        proposer=out.proposer,
        tool=call.tool,
        arguments=call.arguments,
        dedup_key=call.dedup_key,
        step=out.step,
        partition_key=out.partition_key,
        submission=out.submission,
        deadline=request.deadline,
        origin=out.origin,
        consent=consent,
        trace=request.trace,
    )
    case.step.send("tool-calls", out.partition_key, tool_call)


def settle(case: Case, out: Out, outcome: Outcome) -> None:
    """Tell the gateway how the call ended.

    It is committed with the result, on the call's own partition. So a call that is made on seeing
    the result stands behind it, and finds a failed call's share of a limit given back.
    """
    case.step.send("tool-calls", out.partition_key, outcome.model_copy(update={"output": None}))


def note(case: Case, **news: Any) -> None:
    calls = case.request.calls
    calls[-1] = calls[-1].model_copy(update=news)
