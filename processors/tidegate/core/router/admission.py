"""A request's arrival: dedup, then rules. Rules use facts that code has, and never read prose."""

from datetime import timedelta

from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.router import calls, questions
from tidegate.core.router.case import DEADLINE_PASSED, Case, publish, state_key
from tidegate.core.router.commands import cancel_key
from tidegate.core.router.state import Open, Remembered
from tidegate.core.stage import Step
from tidegate.events import keys
from tidegate.events.admitted import AdmittedRequest
from tidegate.events.base import Identity, Reason
from tidegate.events.requests import Result, Source

_BLANK = Reason(code="empty_request", message="The request has neither text nor an operation.")
_DUPLICATE = Reason(code="duplicate", message="This request is known already. Nothing ran again.")
_CONFLICT = Reason(code="conflict", message="This request id is in use for other content.")


def is_replayed(step: Step, source: Source) -> bool:
    """Whether intake has sent this record before, however long ago. It marks a new one.

    A re-created topic reuses offsets, but at later times.
    """
    key = f"mark:{source.topic}:{source.partition}"
    appended = round(source.at.timestamp() * 1000)
    offset, latest = map(int, (step.read(key) or b"-1 0").split())
    if source.offset <= offset and appended <= latest:
        return True
    step.write(key, b"%d %d" % (source.offset, max(appended, latest)))
    return False


def admit(step: Step, desk: Desk, policy: Policy, admitted: AdmittedRequest) -> None:
    envelope, who = admitted.envelope, admitted.requester
    if who is None:
        # It leaves no state, so it cannot take the id of someone's real request.
        _answer(step, admitted, status="refused", route="refuse", reason=admitted.refusal)
        return
    key = keys.request_key(who.tenant, who.id, envelope.request_id)
    if known := step.get(state_key(key), Remembered):
        if known.content_hash != admitted.content_hash:
            _answer(step, admitted, status="conflict", reason=_CONFLICT)
            return
        original = (
            Case(step, desk, policy, key, known, known.open).present() if known.open else None
        )
        step.trace = admitted.trace
        original = original or known.final
        _answer(step, admitted, status="duplicate", reason=_DUPLICATE, original=original)
        return
    request = Open(
        request_id=envelope.request_id,
        requester=who,
        text=envelope.text,
        history=envelope.history,
        metadata=envelope.metadata,
        deadline=envelope.deadline,
        received_at=admitted.source.at,
        trace=admitted.trace,
    )
    remembered = Remembered(content_hash=admitted.content_hash, open=request)
    case = Case(step, desk, policy, key, remembered, request)
    _begin(case, admitted, who)
    case.save()


def _answer(step: Step, admitted: AdmittedRequest, **fields: object) -> None:
    who = admitted.requester
    about = {
        "request_id": admitted.envelope.request_id,
        "principal_id": who and who.id,
        "tenant": who and who.tenant,
        "final": who is None,
        "metadata": admitted.envelope.metadata,
        "trace_id": keys.trace_id(admitted.trace),
        "at": step.now,
    }
    publish(step, Result.model_validate(about | fields), admitted.source.at)


def _begin(case: Case, admitted: AdmittedRequest, who: Identity) -> None:
    step, operation = case.step, admitted.envelope.operation
    if step.read(cancel_key(case.key)):
        step.delete(cancel_key(case.key))
        case.finish_cancelled()
        return
    refusal = _over_rate(case, admitted.source) or admitted.refusal or _by_rule(case, admitted)
    if operation and not refusal:
        origin = calls.origin_of(case, operation, who, "client")
        denied = calls.forbidden(case, operation, origin)
        if denied is None:
            case.take_route("operation", "rule", None, source=admitted.source)
            calls.start(case, *calls.identify(case, operation.tool, operation.arguments), origin)
            return
        case.request.calls.append(denied)
        refusal = denied.reason
    if refusal:
        case.take_route("refuse", "rule", refusal, source=admitted.source)
        case.finish("refused", refusal)
    else:
        questions.ask_route(case)


def _by_rule(case: Case, admitted: AdmittedRequest) -> Reason | None:
    envelope = admitted.envelope
    if envelope.operation is None and not (envelope.text or "").strip():
        return _BLANK
    return DEADLINE_PASSED if case.is_late else None


def _over_rate(case: Case, source: Source) -> Reason | None:
    """Count by the minute of arrival at the broker, so that working off a backlog is no burst."""
    step, limit = case.step, case.desk.limits.requests_per_minute
    key = f"rate:{keys.router_key(case.key)}:{int(source.at.timestamp() // 60)}"
    count = int(step.read(key) or 0)
    if count >= limit:
        message = f"The principal has sent {limit} requests this minute. Retry under a new id."
        return Reason(code="rate_limited", message=message)
    # A due time that holds for the whole minute spares the runtime a new timer for each request.
    due = step.now.replace(second=0, microsecond=0) + timedelta(minutes=3)
    step.write(key, b"%d" % (count + 1), due)
    return None
