"""The erasure of one principal's requests.

There may be very many, so it walks them a page at a time, and a timer begins each next step:

    checking    Nothing changes. An unknown outcome refuses the command.
    ending      Each request is marked. `machine.py` says how an open one ends.
    settling    It waits at each request whose call is in flight, until that one has ended.

A marked request loses its content when it is saved as final, whenever that is. Its key, status and
content hash stay for the dedup window, so a repeat runs nothing.
"""

from tidegate.core.router import machine, replies, spot_checks, sweeping
from tidegate.core.router.case import Case, Requests
from tidegate.core.router.states import (
    ERASURE,
    AuthenticatedCommand,
    Erasure,
    Final,
    RequestRecord,
)
from tidegate.events import keys
from tidegate.events.base import Reason
from tidegate.events.erasure import Erased

# One step must fit one transaction, and must not keep the task's other work waiting.
_REQUESTS_PER_STEP = 200
_RECORDS_PER_STEP = 500
_BYTES_READ_PER_STEP = 4 * 2**20


def begin(requests: Requests, sent: AuthenticatedCommand) -> None:
    step, sender, whose = requests.step, sent.sender, sent.command.requester_id or ""
    key = ERASURE + keys.requester_key(sender.tenant, whose)
    if not requests.policy.may(sender, "erase", own=whose == sender.id):
        _answer(requests, sent, replies.NOT_PERMITTED)
    elif (running := step.get(key, Erasure)) is None:
        # This timer waits for the watermark, so the walk meets every request that was sent before
        # the command, though intake takes commands first.
        step.put(key, Erasure(sent=sent), sent.at)
    elif not sent.repeats(running.sent):
        _answer(requests, sent, replies.IN_PROGRESS)


def go_on(requests: Requests, requester: str) -> None:
    step, key = requests.step, ERASURE + requester
    erasure = step.get(key, Erasure)
    assert erasure is not None
    page = step.state.keys(f"request:{requester}", erasure.after, _REQUESTS_PER_STEP)
    read = 0
    for stored in page:
        if read >= _BYTES_READ_PER_STEP or len(step.records) >= _RECORDS_PER_STEP:
            break
        read += len(step.read(stored) or b"")
        if not _visit(requests, erasure, stored.removeprefix("request:")):
            return
        erasure.after = stored
    step.trace = None
    if not page and erasure.phase != "checking":
        # Readers hear of it before any wait for a call, and again for what ended meanwhile.
        step.send("erasures", Erased(requester, step.now).key, None)
        sweeping.begin(step)
    if not page and erasure.phase == "settling":
        step.delete(key)
        _answer(requests, erasure.sent, _summary(erasure), accepted=True)
        return
    if not page:
        erasure.phase, erasure.after = "ending" if erasure.phase == "checking" else "settling", ""
    step.put(key, erasure, step.now, real_time=True)


def _visit(requests: Requests, erasure: Erasure, key: str) -> bool:
    """False if the walk stops at this request, to wait for it or for good."""
    step, sent, record = requests.step, erasure.sent, requests.load(key)
    if record is None or record.requester != (sent.sender.tenant, sent.command.requester_id):
        return True
    if erasure.phase == "ending":
        erasure.erased += not record.past.erased
        _mark(requests, key, record, sent)
        return True
    if (opened := Case.open(requests, key, record)) is None:
        return True
    case, state = opened
    if not machine.accepts(state, "erase"):
        step.delete(ERASURE + keys.router_key(key))
        _answer(requests, sent, _unknown(erasure, case.request.request_id))
        return False
    if erasure.phase == "settling":
        # No timer: `machine.fire` sets one when the request moves.
        step.put(ERASURE + keys.router_key(key), erasure)
    return erasure.phase == "checking"


def _mark(requests: Requests, key: str, record: RequestRecord, sent: AuthenticatedCommand) -> None:
    if isinstance(record.state, Final) and record.past.erased:
        return
    record.past.erased = True
    if opened := Case.open(requests, key, record):
        case, state = opened
        case.save(state)
        # An outcome may have become unknown since the check. Nothing is to follow that call.
        machine.fire(case, state, "erase" if machine.accepts(state, "erase") else "cancel", sent)
    else:
        spot_checks.cancel(requests, key, record, sent)
        requests.save_erased(key, record)


def _unknown(erasure: Erasure, request_id: str) -> Reason:
    todo = f"The request {request_id} has a call whose outcome is unknown. Resolve it, then erase"
    if erasure.phase == "checking":
        return Reason(code="outcome_unknown", message=f"{todo}. Nothing was erased.")
    message = f"{todo} again. The requests that have ended are erased."
    return Reason(code="erased_in_part", message=message)


def _summary(erasure: Erasure) -> Reason:
    if not erasure.erased:
        message = "The router holds no content for this principal in your tenant."
        return Reason(code="nothing_held", message=message)
    count = f"{erasure.erased:,} request{'s' * (erasure.erased != 1)}"
    return Reason(code="erased", message=f"The content of {count} is erased.")


def _answer(
    requests: Requests, sent: AuthenticatedCommand, reason: Reason, *, accepted: bool = False
) -> None:
    command, sender = sent.command, sent.sender
    about = {"at": requests.step.now, "tenant": sender.tenant, "principal_id": command.requester_id}
    replies.answer(requests, sent, accepted=accepted, reason=reason, about=about)
