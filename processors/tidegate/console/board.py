"""What the console remembers of the topics. It does no I/O, and every part of it is bounded.

Nothing here knows who is looking: only `viewer.Viewer` hands any of it to a person.
"""

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

from tidegate.events import Approval, AuditRecord, CommandResult, Result, Usage
from tidegate.events.audit import (
    AnyEntry,
    ApprovalEntry,
    OutcomeEntry,
    ResultEntry,
    RouteEntry,
    VerdictEntry,
    read_entry,
)
from tidegate.events.base import Event
from tidegate.settings.console import ConsoleSettings

K = TypeVar("K")
V = TypeVar("V")

MOST_STEPS = 200
_MOST_DECIDED = 1_000
_MOST_ANSWERS = 10_000
_MOST_LEFT_OUT = 100_000
# Roughly what Python's objects add to a record's own bytes.
_OVERHEAD = 2_000
_ENTRY_OVERHEAD = 400
_WAITING = {
    "tool_call": "pending_approval",
    "review": "pending_review",
    "unknown_outcome": "unknown",
}
_REPEATS = ("duplicate", "conflict")


class RequestId(NamedTuple):
    tenant: str | None
    principal_id: str
    request_id: str


@dataclass(slots=True)
class Trail:
    """One request. `records` holds its audit entries as JSON, which is far smaller than parsed."""

    id: RequestId
    started_at: datetime
    records: dict[tuple[str, int, int], str] = field(default_factory=dict)
    cut_short: bool = False
    result: Result | None = None
    tools: frozenset[str] = frozenset()
    route: str | None = None
    ending: str | None = None
    ended_at: datetime | None = None
    usage: Usage | None = None
    wait: str | None = None
    denials: tuple[str, ...] = ()
    routed_at: datetime | None = None

    @property
    def status(self) -> str:
        return self.ending or self.wait or (self.result.status if self.result else "accepted")

    @property
    def is_known(self) -> bool:
        """A stray entry, such as a late duplicate's, says nothing of how the request stands."""
        return bool(self.routed_at or self.result or self.ending or self.wait)


class Shelf(Generic[K, V]):
    """A mapping that forgets its oldest tenth once it is past a count or a size.

    Age is the record's own time, because partitions are not read in step with each other.
    """

    def __init__(self, most: int, most_bytes: int = 0) -> None:
        self.items: dict[K, V] = {}
        self._labels: dict[K, tuple[datetime, int]] = {}
        self._bytes = 0
        self._most, self._most_bytes = most, most_bytes

    def has_room(self, size: int) -> bool:
        return self._bytes + size <= self._most_bytes

    def put(self, key: K, value: V, at: datetime, growth: int = 0) -> None:
        latest, size = self._labels.get(key, (at, 0))
        self.items[key], self._labels[key] = value, (max(at, latest), size + growth)
        self._bytes += growth
        if self._is_past(1):
            for oldest in sorted(self._labels, key=self._labels.__getitem__):
                self.drop(oldest)
                if not self._is_past(0.9):
                    break

    def _is_past(self, share: float) -> bool:
        too_many = len(self.items) > math.ceil(self._most * share)
        return too_many or self._bytes > self._most_bytes * share

    def drop(self, key: K) -> None:
        if key in self.items:
            del self.items[key]
            self._bytes -= self._labels.pop(key)[1]


def _size(event: Event | None) -> int:
    return 0 if event is None else len(event.model_dump_json()) + _OVERHEAD


class Board:
    """Half of the memory is for what waits, and the rest for history."""

    def __init__(self, settings: ConsoleSettings) -> None:
        memory = settings.max_megabytes * 2**20
        self.window = settings.window
        self.pending: Shelf[str, Approval] = Shelf(memory, memory // 2)
        self.decided: Shelf[str, Approval] = Shelf(_MOST_DECIDED, memory // 8)
        self.trails: Shelf[RequestId, Trail] = Shelf(settings.max_requests, memory * 3 // 8)
        self.answers: Shelf[str, CommandResult] = Shelf(_MOST_ANSWERS)
        # The tenants of the pending items that found no room, so that their people can be told.
        self.left_out: Shelf[str, str | None] = Shelf(_MOST_LEFT_OUT)

    def take_approval(self, approval_id: str, approval: Approval | None) -> None:
        """None is a tombstone: the router has forgotten the approval, and so must we."""
        for shelf in (self.pending, self.decided, self.left_out):
            shelf.drop(approval_id)
        if approval is None:
            return
        size, at = _size(approval), approval.decided_at or approval.opened_at
        if approval.state != "pending":
            self.decided.put(approval_id, approval, at, size)
        elif self.pending.has_room(size):
            self.pending.put(approval_id, approval, at, size)
        else:
            self.left_out.put(approval_id, approval.tenant, at)

    def take_answer(self, answer: CommandResult) -> None:
        self.answers.put(answer.command_id, answer, answer.at)

    def take_result(self, result: Result) -> None:
        if result.principal_id is None or result.status in _REPEATS:
            return
        trail = self._trail(
            RequestId(result.tenant, result.principal_id, result.request_id), result.at
        )
        growth = _size(result) - _size(trail.result)
        trail.result = result
        trail.tools |= {call.tool for call in result.calls}
        trail.route = trail.route or result.route
        if result.final:
            trail.ending, trail.ended_at, trail.usage = result.status, result.at, result.usage
        self.trails.put(trail.id, trail, result.at, growth)

    def take_audit(self, record: AuditRecord) -> None:
        entry = read_entry(record)
        if (owner := self._owner(entry)) is None:
            return
        trail = self._trail(owner, entry.at)
        link = (record.stage, record.task, record.sequence)
        if link in trail.records:
            return
        _note(trail, entry)
        if len(trail.records) < MOST_STEPS:
            trail.records[link] = record.entry
            self.trails.put(trail.id, trail, entry.at, len(record.entry) + _ENTRY_OVERHEAD)
        else:
            trail.cut_short = True

    def _owner(self, entry: AnyEntry) -> RequestId | None:
        if entry.principal_id is not None and entry.request_id is not None:
            return RequestId(entry.tenant, entry.principal_id, entry.request_id)
        if not isinstance(entry, OutcomeEntry):
            return None
        # A success after a reported failure names only its call. It is rare enough to search for.
        quoted = f'"dedup_key":"{entry.dedup_key}"'
        for trail in self.trails.items.values():
            if any(quoted in text for text in trail.records.values()):
                return trail.id
        return None

    def _trail(self, key: RequestId, at: datetime) -> Trail:
        trail = self.trails.items.get(key) or Trail(key, at)
        trail.started_at = min(trail.started_at, at)
        return trail


def _note(trail: Trail, entry: AnyEntry) -> None:
    """Entries of different stages, and results, arrive in any order."""
    tool = entry.facts.tool if isinstance(entry, VerdictEntry) else getattr(entry, "tool", None)
    if tool:
        trail.tools |= {tool}
    match entry:
        case RouteEntry() if trail.routed_at is None:
            # The first route is the one that the desk chose. A reviewer may choose another.
            trail.route, trail.routed_at = entry.route, entry.at
        case VerdictEntry(ruling="DENY"):
            rule = entry.rules[0] if entry.code == "forbidden" and entry.rules else entry.code
            trail.denials = (*trail.denials, rule or "denied")[:MOST_STEPS]
        case ApprovalEntry():
            # No result says that a wait has ended until the request has.
            waits = entry.state == "pending"
            trail.wait = _WAITING[entry.approval_kind] if waits else "accepted"
        case ResultEntry(final=True):
            trail.ending, trail.ended_at = entry.status, entry.at
            trail.usage = trail.usage or entry.usage
            trail.route = trail.route or entry.route
            trail.started_at = min(trail.started_at, entry.received_at)
