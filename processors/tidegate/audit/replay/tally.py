"""The differences that a replay finds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from tidegate.events.audit import Entry
from tidegate.events.base import Event

UNKNOWN = {
    "reviewer": "what a reviewer would have decided; the request's recorded calls are left out",
    "draft": "what the chat model would have written or proposed; one chat call is counted",
    "lookup": "the lookup's verdict, since its arguments were never recorded",
    "approver": "whether a person would have approved; the call is taken to end as it really did",
    "outcome": "how a call that never ran would have ended; it is taken to succeed",
    "next_turn": "how the chat model would have gone on; its recorded turns are kept",
    "facts": "the verdict, which needs a fact, an argument or an attribute that was never recorded",
    "totals": "a new or changed limit's whole total, since earlier calls are not in these records",
}


class Change(Event):
    """One route or verdict. `now` is null where it cannot be known; `unknown` says what and why."""

    what: Literal["route", "verdict", "release"]
    at: datetime
    tenant: str | None
    principal_id: str | None
    request_id: str | None
    tool: str | None = None
    was: str
    now: str | None
    code: str | None = None
    rules: list[str] = []
    totals: dict[str, int] = {}
    unknown: list[str] = []


@dataclass(slots=True)
class Tally:
    """`before` and `after` count approvals, reviews, chat_calls and denials."""

    since: datetime | None
    on_change: Callable[[Change], None]
    replayed: Counter[str] = field(default_factory=Counter)
    before: Counter[str] = field(default_factory=Counter)
    after: Counter[str] = field(default_factory=Counter)
    changes: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)

    def covers(self, entry: Entry) -> bool:
        return self.since is None or entry.at >= self.since

    def note(self, entry: Entry, **fields: Any) -> None:
        change = Change(**{name: getattr(entry, name) for name in Entry.model_fields}, **fields)
        if change.now:
            self.changes[f"{change.what} {change.was} -> {change.now}"] += 1
        self.unknown.update(change.unknown)
        self.on_change(change)
