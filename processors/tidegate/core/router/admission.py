"""A request's arrival: dedup, then rules. Rules use facts that code has, and never read prose."""

from datetime import timedelta

from tidegate.core.router import calls, questions, waits
from tidegate.core.router.case import CANCELLED, DEADLINE_PASSED, Case, Requests, publish
from tidegate.core.router.commands import cancel_key
from tidegate.core.router.states import (
    AtGateway,
    AwaitingModel,
    AwaitingReview,
    Final,
    KeptCancel,
    OpenRequest,
    Past,
    ReadingFacts,
    RequestRecord,
    shown_approval,
)
from tidegate.core.stage import Step
from tidegate.events import keys
from tidegate.events.admitted import AdmittedRequest
from tidegate.events.base import Reason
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


def admit(requests: Requests, admitted: AdmittedRequest) -> None:
    envelope, who = admitted.envelope, admitted.requester
    if who is None:
        # It leaves no state, so it cannot take the id of someone's real request.
        _answer(requests.step, admitted, status="refused", route="refuse", reason=admitted.refusal)
        return
    key = keys.request_key(who.tenant, who.id, envelope.request_id)
    if known := requests.load(key):
        forgotten_at = requests.due(known.state) if isinstance(known.state, Final) else None
        if forgotten_at is None or admitted.source.at < forgotten_at:
            _answer_repeat(requests, key, known, admitted)
            return
        # It came after the dedup window, and only an outage has kept the timer from firing.
        requests.forget(key, known)
    request = OpenRequest(
        request_id=envelope.request_id,
        requester=who,
        text=envelope.text,
        history=envelope.history,
        metadata=envelope.metadata,
        deadline=envelope.deadline,
        received_at=admitted.source.at,
        trace=admitted.trace,
        salt=admitted.salt,
    )
    case = Case(requests, key, request, Past(content_hash=admitted.content_hash))
    case.save(begin(case, admitted))


def _answer_repeat(
    requests: Requests, key: str, known: RequestRecord, admitted: AdmittedRequest
) -> None:
    step = requests.step
    if known.past.content_hash != admitted.content_hash:
        _answer(step, admitted, status="conflict", reason=_CONFLICT)
        return
    if opened := Case.open(requests, key, known):
        original = opened[0].present(shown_approval(known.state))
    else:
        assert isinstance(known.state, Final)
        original = known.state.result
    step.trace = admitted.trace
    _answer(step, admitted, status="duplicate", reason=_DUPLICATE, original=original)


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


def begin(
    case: Case, admitted: AdmittedRequest
) -> AwaitingModel | AwaitingReview | ReadingFacts | AtGateway | Final:
    """A new request's first state."""
    # The walk of an erasure may have passed this request's key already.
    erasure = case.requests.erasure(case.key)
    case.past.erased = erasure is not None and erasure.phase != "checking"
    if _takes_kept_cancel(case, admitted.source) or case.past.erased:
        return case.finish("cancelled", CANCELLED)
    operation = admitted.envelope.operation
    refusal = _over_rate(case, admitted.source) or admitted.refusal or _by_rule(case, admitted)
    if operation and not refusal:
        origin = calls.origin_of(case, operation, case.request.requester, "client")
        call = calls.identify(case, operation.tool, operation.arguments)
        if (denied := calls.forbidden(case, call, origin)) is None:
            case.take_route("operation", "rule", None, source=admitted.source)
            return calls.start(case, call, origin, then="finish", vetted=True)
        case.request.calls.append(denied)
        refusal = denied.reason
    if refusal:
        case.take_route("refuse", "rule", refusal, source=admitted.source)
        return case.finish("refused", refusal)
    if not case.desk.has_models:
        case.take_route("review", "rule", questions.NO_MODELS, source=admitted.source)
        return waits.open_review(case, questions.NO_MODELS)
    return questions.ask_route(case)


def _takes_kept_cancel(case: Case, source: Source) -> bool:
    kept = case.step.get(cancel_key(case.key), KeptCancel)
    if kept is None or (kept.until is not None and source.at >= kept.until):
        return False
    case.step.delete(cancel_key(case.key))
    return True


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
