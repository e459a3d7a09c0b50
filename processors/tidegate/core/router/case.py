"""An open request for the length of one step: its results, its timer and its one ending."""

from datetime import datetime
from typing import Any

from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.router.state import Open, Remembered
from tidegate.core.stage import Step
from tidegate.events import keys
from tidegate.events.audit import ResultEntry, RouteEntry
from tidegate.events.base import Reason, Route
from tidegate.events.requests import FinalStatus, Result, Status

DEADLINE_PASSED = Reason(code="deadline_passed", message="The request's deadline has passed.")
_CANCELLED = Reason(code="cancelled", message="The request was cancelled.")
_CANCELLED_LATE = Reason(
    code="cancelled_after_effect", message="The request was cancelled after a call took effect."
)

_WAITING: dict[str, Status] = {
    "tool_call": "pending_approval",
    "review": "pending_review",
    "unknown_outcome": "unknown",
}


def state_key(request_key: str) -> str:
    return f"request:{request_key}"


def publish(step: Step, result: Result, received_at: datetime) -> None:
    """Send a result that is the last word on one input, and audit it."""
    step.send("results", result.request_id, result)
    salt = keys.request_key(result.tenant, result.principal_id or "", result.request_id)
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
    def __init__(
        self,
        step: Step,
        desk: Desk,
        policy: Policy,
        key: str,
        remembered: Remembered,
        request: Open,
    ) -> None:
        self.step = step
        self.desk = desk
        self.policy = policy
        self.key = key
        self.remembered = remembered
        self.request = request
        step.trace = request.trace

    @classmethod
    def load(cls, step: Step, desk: Desk, policy: Policy, key: str) -> "Case | None":
        remembered = step.get(state_key(key), Remembered)
        if remembered is None or remembered.open is None:
            return None
        return cls(step, desk, policy, key, remembered, remembered.open)

    def save(self) -> None:
        self.step.put(state_key(self.key), self.remembered, self.due)

    @property
    def due(self) -> datetime | None:
        """When the router stops waiting. It never gives up on a call that another stage holds."""
        request = self.request
        if self.remembered.final:
            return self.remembered.final.at + self.desk.timing.dedup_window
        if request.asked:
            return request.asked.answer_by
        if request.wait and not request.deciding:
            return request.wait.expires_at
        return None

    @property
    def is_late(self) -> bool:
        return self.request.deadline is not None and self.step.now >= self.request.deadline

    def by_deadline(self, moment: datetime) -> datetime:
        return min(moment, self.request.deadline or moment)

    def next_serial(self) -> int:
        """A number that rises for this request, even if it is forgotten and then sent again."""
        self.request.serial = max(self.request.serial + 1, int(self.step.now.timestamp() * 1000))
        return self.request.serial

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

    def take_route(self, route: Route, by: str, reason: Reason | None, **facts: Any) -> None:
        request = self.request
        request.route = route
        entry = self.about | facts | {"route": route, "by": by, "code": reason and reason.code}
        entry["delegate"] = request.requester.delegate
        entry["text_digest"] = request.text and keys.text_digest(self.key, request.text)
        self.step.audit(RouteEntry(**entry))

    def present(self) -> Result:
        wait = self.request.wait
        if wait is None:
            return self._result("accepted", final=False)
        return self._result(
            _WAITING[wait.kind], final=False, reason=wait.reason, approval_id=wait.approval_id
        )

    def finish(
        self, status: FinalStatus, reason: Reason | None = None, reply: str | None = None
    ) -> None:
        assert self.remembered.final is None and self.request.wait is None
        result = self._result(status, final=True, reason=reason, reply=reply)
        self.remembered.open, self.remembered.final = None, result
        publish(self.step, result, self.request.received_at)

    def finish_cancelled(self) -> None:
        reads = {name for name, tool in self.desk.tools.items() if tool.read_only}
        wrote = any(c.outcome == "succeeded" and c.tool not in reads for c in self.request.calls)
        self.finish("cancelled", _CANCELLED_LATE if wrote else _CANCELLED)

    def _result(self, status: Status, **fields: Any) -> Result:
        request = self.request
        return Result(
            **self.about,
            **fields,
            status=status,
            route=request.route,
            calls=list(request.calls),
            usage=request.usage,
            metadata=request.metadata,
            trace_id=keys.trace_id(request.trace),
        )
