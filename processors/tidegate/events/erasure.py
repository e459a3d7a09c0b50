"""What is left of an erased request, and how a reader of the topics learns of an erasure."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

from tidegate.events import keys
from tidegate.events.approvals import Approval
from tidegate.events.base import Reason
from tidegate.events.requests import Call, Result

_MARK = re.compile(r"erased-([0-9a-f]{16})-([0-9]{1,17})")
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_NO_MESSAGE = "The content of this request was erased."


class Erased(NamedTuple):
    """The results that one requester had until `at` are erased. `requester` is a digest.

    It travels as the key of an empty record on `erasures`, which every reader of results may read.
    """

    requester: str
    at: datetime

    @property
    def key(self) -> str:
        return f"erased-{self.requester}-{(self.at - _EPOCH) // _TICK}"

    @classmethod
    def of_key(cls, key: str | None) -> Self | None:
        match = _MARK.fullmatch(key or "")
        return cls(match[1], _EPOCH + int(match[2]) * _TICK) if match else None

    def covers(self, result: Result) -> bool:
        whose = keys.requester_key(result.tenant, result.principal_id or "")
        return whose == self.requester and result.at <= self.at


def without_content(call: Call) -> Call:
    hidden: dict[str, Any] = {"arguments": {}, "output": None, "reason": None, "amended_from": None}
    return call.model_copy(update=hidden)


def erased_result(result: Result) -> Result:
    """Its status, codes, tools and outcomes stay, so it still says which writes ran."""
    return result.model_copy(
        update={
            "reply": None,
            "reason": result.reason and _code_only(result.reason),
            "calls": [without_content(call) for call in result.calls],
            "metadata": {},
            "salt": None,
            "original": result.original and erased_result(result.original),
        }
    )


def erased_approval(approval: Approval) -> Approval:
    """It names what stays, so that a field which is added later is erased unless someone says."""
    kept = {"approval_id", "kind", "state", "request_id", "principal_id", "tenant", "trace_id"}
    kept |= {"tool", "dedup_key", "origin", "proposer_id", "rules", "roles", "approved_by"}
    kept |= {"opened_at", "expires_at", "decided_at", "decided_by", "decided_via", "decision"}
    fields = {name: getattr(approval, name) for name in kept}
    return Approval(**fields, reason=_code_only(approval.reason))


def _code_only(reason: Reason) -> Reason:
    """A message can quote a target, and the target a customer."""
    return Reason(code=reason.code, message=_NO_MESSAGE)
