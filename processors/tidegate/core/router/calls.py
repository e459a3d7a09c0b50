"""A request's calls. It has one pending at a time, besides the reads for that call's facts."""

from typing import Any

from tidegate.core.policy.record import audit_verdict
from tidegate.core.router import reading, submitting
from tidegate.core.router.case import Case
from tidegate.core.router.lookup import Ready
from tidegate.core.router.states import AtGateway, Continuation, PendingCall, ReadingFacts
from tidegate.events import keys, salts
from tidegate.events.base import Identity, Origin, Reason
from tidegate.events.calls import Outcome, Withdrawal
from tidegate.events.requests import Call, Operation

# With the limits on envelopes, replies and output, these keep a request's records under 1 MB.
PROPOSED_BYTES = 262_144
_MOST_CALLS = 160
FULL = Reason(code="too_many_calls", message="This request can hold no further call.")


def identify(case: Case, tool: str, arguments: dict[str, Any]) -> Call:
    """The request's next call, under its dedup key."""
    request, who = case.request, case.request.requester
    number, arguments = _read_number(case, tool), case.policy.without_stray_nulls(tool, arguments)
    dedup_key = keys.dedup_key(who.tenant, who.id, request.request_id, tool, arguments, number)
    return Call(tool=tool, arguments=arguments, dedup_key=dedup_key)


def _read_number(case: Case, tool: str) -> int | None:
    return None if case.is_write(tool) else len(case.request.calls)


def earlier_run(case: Case, call: Call) -> int | None:
    """The index of an identical write that this request has made already."""
    made = enumerate(case.request.calls)
    return next((i for i, c in made if c.dedup_key == call.dedup_key and c.outcome), None)


def forbidden(
    case: Case, call: Call, origin: Origin, proposer: Identity | None = None
) -> Call | None:
    """Judge a call before any read, as if its limits were untouched. A denial is audited."""
    if (denial := submitting.sure_denial(case, call, origin, proposer)) is None:
        return None
    judged, judgement = denial
    request_id, key = case.request.request_id, salts.audit_key_in(case.request.salt, call.dedup_key)
    audit_verdict(case.step, case.policy, request_id, key, judged, judgement)
    return call.model_copy(update={"verdict": "DENY", "reason": judgement.reason})


def origin_of(case: Case, operation: Operation, who: Identity, plain: Origin) -> Origin:
    forced = set(who.roles) & set(case.desk.policy.model_roles)
    return "model" if forced or operation.proposed_by == "model" else plain


def start(
    case: Case,
    call: Call,
    origin: Origin,
    *,
    then: Continuation,
    proposer: Identity | None = None,
    vetted: bool = False,
) -> ReadingFacts | AtGateway:
    """`vetted`: `forbidden` has just passed the call, so it need not be judged again here."""
    pending = add(case, call, origin, then=then, proposer=proposer)
    return reading.to_gateway(case, pending, vetted=vetted)


def add(
    case: Case, call: Call, origin: Origin, *, then: Continuation, proposer: Identity | None
) -> PendingCall:
    request = case.request
    key = case.policy.partition_key(call.tool, proposer or request.requester, call.arguments)
    number = _read_number(case, call.tool)
    if proposer:
        request.staff_calls.append(len(request.calls))
    request.calls.append(call)
    return PendingCall(
        origin=origin, proposer=proposer, read_number=number, partition_key=key, then=then
    )


def start_lookup(case: Case, lookup: Ready) -> ReadingFacts | AtGateway:
    call = identify(case, lookup.tool, lookup.arguments)
    return start(case, call, "lookup", then="render_lookup")


def withdraw(case: Case, pending: PendingCall, dedup_key: str | None = None) -> None:
    """Let the gateway forget its hold. It keeps one until then, however long an outage lasts."""
    dedup_key = dedup_key or case.request.calls[-1].dedup_key
    withdrawal = Withdrawal(dedup_key=dedup_key, submission=pending.submission)
    case.step.send("tool-calls", pending.partition_key, withdrawal)


def settle(case: Case, pending: PendingCall, outcome: Outcome) -> None:
    """Tell the gateway how the call ended.

    It is committed with the result, on the call's own partition. So a call that is made on seeing
    the result stands behind it, and finds a failed call's share of a limit given back.
    """
    case.step.send("tool-calls", pending.partition_key, outcome.for_keeping())


def is_pending(case: Case, dedup_key: str) -> bool:
    return case.request.calls[-1].dedup_key == dedup_key


def note(case: Case, **news: Any) -> None:
    calls = case.request.calls
    calls[-1] = calls[-1].model_copy(update=news)


def no_room_for(case: Case, call: Call) -> Reason | None:
    """Why a person's call cannot be added to the request, if so."""
    if earlier_run(case, call) is not None:
        return Reason(code="already_ran", message="This request has made that very call already.")
    return FULL if is_full(case) or case.request.carried + _size(call) > PROPOSED_BYTES else None


def is_full(case: Case) -> bool:
    return len(case.request.calls) >= _MOST_CALLS


def count_bytes(case: Case, call: Call) -> None:
    case.request.carried += _size(call)


def _size(call: Call) -> int:
    return keys.json_size([call.arguments, call.amended_from])
