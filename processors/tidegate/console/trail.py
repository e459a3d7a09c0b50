"""One request, pieced together from records that arrive in any order."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tidegate.events import Approval, Result, Usage
from tidegate.events.audit import AnyEntry, ApprovalEntry, ResultEntry, RouteEntry, VerdictEntry

MOST_STEPS = 200
SPOT_CHECK = "spot_check"
_WAITING = {
    "tool_call": "pending_approval",
    "review": "pending_review",
    "unknown_outcome": "unknown",
}


class RequestId(NamedTuple):
    tenant: str | None
    principal_id: str
    request_id: str


class Message(NamedTuple):
    """A request's text, when it arrived, and the words by which a search finds it."""

    text: str
    at: datetime
    words: str


@dataclass(slots=True)
class Details:
    """The bulky part of a request. `records` are audit entries as JSON, far smaller than parsed."""

    records: dict[tuple[str, int, int], str] = field(default_factory=dict)
    cut_short: bool = False
    result: Result | None = None
    words: str = ""
    message: Message | None = None


@dataclass(slots=True)
class Trail:
    """What lists and figures need. It is small, so no figure depends on how much memory is left."""

    id: RequestId
    started_at: datetime
    tools: frozenset[str] = frozenset()
    route: str | None = None
    routed_at: datetime | None = None
    wait: str | None = None
    ending: str | None = None
    ended_at: datetime | None = None
    usage: Usage | None = None
    rules: frozenset[str] = frozenset()
    denials: tuple[str, ...] = ()
    observed: frozenset[tuple[str, str]] = frozenset()
    approval_ids: tuple[str, ...] = ()
    waits_on: str | None = None

    @property
    def status(self) -> str:
        return self.ending or self.wait or "accepted"

    @property
    def is_known(self) -> bool:
        """A stray entry, such as a late duplicate's, says nothing of how the request stands."""
        return bool(self.routed_at or self.ending or self.waits_on)

    @property
    def is_open(self) -> bool:
        return self.is_known and self.ending is None

    def note_approval(self, approval: Approval) -> None:
        if approval.approval_id not in self.approval_ids:
            self.approval_ids = (*self.approval_ids, approval.approval_id)[-MOST_STEPS:]
        if approval.tool:
            self.tools |= {approval.tool}
        if approval.state == "pending":
            self.waits_on, self.wait = approval.approval_id, _WAITING[approval.kind]
        elif self.waits_on in (None, approval.approval_id):
            # No result says that a wait has ended until the request has.
            self.waits_on, self.wait = None, "accepted"

    def note_result(self, result: Result) -> None:
        self.tools |= {call.tool for call in result.calls}
        self.route = self.route or result.route
        if result.final:
            self.ending, self.ended_at = result.status, result.at
            self.usage = result.usage

    def note_entry(self, entry: AnyEntry) -> None:
        match entry:
            case RouteEntry() if self.routed_at is None:
                # The first route is the one that the desk chose. A reviewer may choose another.
                self.route, self.routed_at = entry.route, entry.at
            case VerdictEntry() if not is_read_for_facts(entry):
                self._note_verdict(entry)
            case ApprovalEntry() if entry.code != SPOT_CHECK:
                self.wait = self.wait or "accepted"
            case ResultEntry(final=True):
                self.ending, self.ended_at = entry.status, entry.at
                self.usage = self.usage or entry.usage
                self.route = self.route or entry.route
                self.started_at = min(self.started_at, entry.received_at)

    def _note_verdict(self, entry: VerdictEntry) -> None:
        self.tools |= {entry.facts.tool}
        self.rules |= set(entry.rules)
        if entry.ruling == "DENY":
            rule = entry.rules[0] if entry.code == "forbidden" and entry.rules else entry.code
            self.denials = (*self.denials, rule or "denied")[:MOST_STEPS]
        else:
            # A held call is judged again at each approval, and is still one call.
            self.observed |= {(rule, entry.dedup_key) for rule in entry.observed or ()}


def is_read_for_facts(entry: VerdictEntry) -> bool:
    return entry.facts.read_for is not None


def is_spot_check(item: Approval) -> bool:
    """It asks whether a finished request took the right route, and nobody waits for it."""
    return item.reason.code == SPOT_CHECK
