"""A task's requests, and one open request, for the length of one step."""

from datetime import datetime
from typing import Any, NamedTuple

from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.router import snapshots
from tidegate.core.router.states import (
    ERASURE,
    Erasure,
    Final,
    OpenRequest,
    OpenState,
    Past,
    RequestRecord,
    RequestState,
    SpotCheck,
)
from tidegate.core.stage import Step
from tidegate.events import keys
from tidegate.events.approvals import SPOT_CHECK, Approval
from tidegate.events.audit import ResultEntry, RouteEntry
from tidegate.events.base import Reason, Route
from tidegate.events.erasure import erased_result, without_content
from tidegate.events.requests import Call, FinalStatus, Result, Status

DEADLINE_PASSED = Reason(code="deadline_passed", message="The request's deadline has passed.")
CANCELLED = Reason(code="cancelled", message="The request was cancelled.")

_WAITING: dict[str, Status] = {
    "tool_call": "pending_approval",
    "review": "pending_review",
    "unknown_outcome": "unknown",
}


class Requests(NamedTuple):
    step: Step
    desk: Desk
    policy: Policy

    def load(self, key: str) -> RequestRecord | None:
        return self.step.get(f"request:{key}", RequestRecord)

    def save(self, key: str, record: RequestRecord) -> None:
        self.step.put(f"request:{key}", record, self.due(record.state))

    def due(self, state: RequestState) -> datetime | None:
        if isinstance(state, Final):
            return state.result.at + self.desk.timing.dedup_window
        return state.due

    def forget(self, key: str, record: RequestRecord) -> None:
        self.step.delete(f"request:{key}")
        if check := self.step.get(f"{SPOT_CHECK}:{key}", SpotCheck):
            self.step.delete(f"{SPOT_CHECK}:{key}")
            self.step.delete(f"waiting:{check.approval.approval_id}")
        self._remove_snapshots(record)

    def save_erased(self, key: str, record: RequestRecord) -> None:
        assert isinstance(record.state, Final)
        self.save(
            key,
            RequestRecord(state=Final(result=erased_result(record.state.result)), past=record.past),
        )
        self._remove_snapshots(record)

    def erasure(self, key: str) -> Erasure | None:
        """The erasure that is under way for the requester of this request, if any."""
        return self.step.get(ERASURE + keys.router_key(key), Erasure)

    def wake_erasure(self, key: str) -> None:
        if (erasure := self.erasure(key)) and erasure.phase == "settling":
            self.step.put(ERASURE + keys.router_key(key), erasure, self.step.now, real_time=True)

    def _remove_snapshots(self, record: RequestRecord) -> None:
        # A closed snapshot holds the customer's text, so it goes when its request does.
        for approval_id in record.past.approvals:
            self.step.send("approvals", approval_id, None)


def publish(step: Step, result: Result, received_at: datetime) -> None:
    """Send a result that is the last word on one input, and audit it."""
    step.send("results", result.request_id, result)
    salt = result.salt or keys.request_key(
        result.tenant, result.principal_id or "", result.request_id
    )
    step.audit(
        ResultEntry(
            at=step.now,
            tenant=result.tenant,
            principal_id=result.principal_id,
            request_id=result.request_id,
            status=result.status,
            final=result.final,
            route=result.route,
            code=result.reason and result.reason.code,
            reply_digest=result.reply and keys.text_digest(salt, result.reply),
            usage=result.usage,
            received_at=received_at,
            trace_id=result.trace_id,
        )
    )


class Case:
    """An open request, with all that a handler needs to move it on."""

    def __init__(self, requests: Requests, key: str, request: OpenRequest, past: Past) -> None:
        self.requests = requests
        self.step, self.desk, self.policy = requests
        self.key = key
        self.request = request
        self.past = past
        self.step.trace = request.trace

    @classmethod
    def open(
        cls, requests: Requests, key: str, record: RequestRecord
    ) -> "tuple[Case, OpenState] | None":
        if isinstance(record.state, Final) or record.request is None:
            return None
        return cls(requests, key, record.request, record.past), record.state

    def save(self, state: RequestState) -> None:
        request = None if isinstance(state, Final) else self.request
        record = RequestRecord(state=state, request=request, past=self.past)
        if self.past.erased and request is None:
            self.requests.save_erased(self.key, record)
        else:
            self.requests.save(self.key, record)

    @property
    def salt(self) -> str:
        return self.request.salt or self.key

    @property
    def is_late(self) -> bool:
        return self.is_past_deadline(self.step.now)

    def is_past_deadline(self, moment: datetime) -> bool:
        return self.request.deadline is not None and moment >= self.request.deadline

    def by_deadline(self, moment: datetime) -> datetime:
        return min(moment, self.request.deadline or moment)

    def next_serial(self) -> int:
        """A number that rises for this request, even if it is forgotten and then sent again."""
        self.request.serial = max(self.request.serial + 1, int(self.step.now.timestamp() * 1000))
        return self.request.serial

    @property
    def writes_that_ran(self) -> list[str]:
        ran = (call.tool for call in self.request.calls if call.outcome == "succeeded")
        return [name for name in dict.fromkeys(ran) if self.is_write(name)]

    def is_write(self, tool: str) -> bool:
        """A tool that the desk lacks may have been one, so it counts."""
        return not (tool in self.desk.tools and self.desk.tools[tool].read_only)

    @property
    def about(self) -> dict[str, Any]:
        """The fields that every audit entry of this request has."""
        who = self.request.requester
        return {
            "at": self.step.now,
            "tenant": who.tenant,
            "principal_id": who.id,
            "request_id": self.request.request_id,
        }

    def take_route(self, route: Route, by: str, reason: Reason | None, **details: Any) -> None:
        request = self.request
        request.route = route
        entry = self.about | details | {"route": route, "by": by, "code": reason and reason.code}
        entry["delegate"] = request.requester.delegate
        entry["text_digest"] = request.text and keys.text_digest(self.salt, request.text)
        self.step.audit(RouteEntry(**entry))

    def present(self, approval: Approval | None) -> Result:
        """The result so far, of a request that waits on this snapshot or on no person."""
        if approval is None:
            return self._result("accepted", final=False)
        status, reason = _WAITING[approval.kind], approval.reason
        if approval.kind == "tool_call" and approval.proposer_id:
            # The rules that hold a reviewer's call tell of its arguments and its facts.
            reason = Reason(code=reason.code, message="A step by staff waits for approval.")
        return self._result(status, final=False, reason=reason, approval_id=approval.approval_id)

    def finish(
        self, status: FinalStatus, reason: Reason | None = None, reply: str | None = None
    ) -> Final:
        """The only way to end a request.

        Every status but `completed` invites the caller to try again under a new id, which would
        repeat a write that ran. Such a request is `completed`, and its reason says what stopped it.
        A cancel keeps its status: whoever sent it wants nothing more.
        """
        snapshots.close_review(self, status if status in ("cancelled", "expired") else "resolved")
        if status != "completed" and (ran := self.writes_that_ran):
            cause = f" {reason.message}" if reason else ""
            message = f"{', '.join(ran)} took effect, and the rest was not done.{cause}"
            reason = Reason(code=f"{status}_after_effect", message=message)
            status = "cancelled" if status == "cancelled" else "completed"
        result = self._result(status, final=True, reason=reason, reply=reply)
        if self.past.erased:
            # A caller who still waits knows the result by its metadata.
            result = erased_result(result).model_copy(update={"metadata": result.metadata})
        publish(self.step, result, self.request.received_at)
        return Final(result=result)

    def _calls_for_requester(self) -> list[Call]:
        """A reviewer's calls are staff's business. Of a write, only the fact of it is told."""
        staff = self.request.staff_calls
        return [
            without_content(call) if index in staff else call
            for index, call in enumerate(self.request.calls)
            if index not in staff or (call.outcome and self.is_write(call.tool))
        ]

    def _result(self, status: Status, **fields: Any) -> Result:
        request = self.request
        return Result(
            **self.about,
            **fields,
            status=status,
            route=request.route,
            calls=self._calls_for_requester(),
            usage=request.usage,
            metadata=request.metadata,
            trace_id=keys.trace_id(request.trace),
            salt=request.salt,
        )
