"""What the console remembers of the topics. It does no I/O, and every part of it is bounded.

Nothing here knows who is looking: only `viewer.Viewer` hands any of it to a person.
"""

from datetime import datetime
from typing import NamedTuple

from tidegate.console import search
from tidegate.console.shelf import Shelf
from tidegate.console.trail import MOST_STEPS, Details, Message, RequestId, Trail, is_spot_check
from tidegate.events import Approval, AuditRecord, Result, keys
from tidegate.events.admitted import AdmittedRequest
from tidegate.events.audit import AnyEntry, CommandEntry, OutcomeEntry, read_entry
from tidegate.events.base import Event
from tidegate.events.erasure import Erased, erased_result
from tidegate.settings.console import ConsoleSettings

_MOST_LEFT_OUT = 100_000
_MOST_OPEN = 200_000
# Roughly what Python's objects add to a record's own bytes.
_OVERHEAD = 2_000
_ENTRY_OVERHEAD = 400
_REPEATS = ("duplicate", "conflict")


class Item(NamedTuple):
    """An approval, and the words by which a search finds it."""

    approval: Approval
    words: str


def _size(event: Event | None) -> int:
    return 0 if event is None else len(event.model_dump_json()) + _OVERHEAD


class Board:
    """Half of the memory is for what waits, and the rest for history."""

    def __init__(self, settings: ConsoleSettings) -> None:
        memory = settings.max_megabytes * 2**20
        self.window, self.max_requests = settings.window, settings.max_requests
        self.pending: Shelf[str, Item] = Shelf(memory, memory // 2)
        self.decided: Shelf[str, Item] = Shelf(settings.max_requests, memory // 8)
        # The tenants of the pending items that found no room, so that their people can be told.
        self.left_out: Shelf[str, str | None] = Shelf(_MOST_LEFT_OUT)
        self.open: Shelf[RequestId, Trail] = Shelf(_MOST_OPEN)
        # It holds more than is shown, so that what is shown never depends on when it last forgot.
        self.ended: Shelf[RequestId, Trail] = Shelf(settings.max_requests * 3 // 2 + 1)
        self.details: Shelf[RequestId, Details] = Shelf(memory, memory * 3 // 8)
        # Each tool's latest pause or resume.
        self.switches: dict[str, CommandEntry] = {}
        # Each requester's latest erasure. To forget one would bring their results back.
        self._erasures: dict[str, Erased] = {}

    def item(self, approval_id: str) -> Item | None:
        return self.pending.items.get(approval_id) or self.decided.items.get(approval_id)

    def trail(self, key: RequestId) -> Trail | None:
        return self.open.items.get(key) or self.ended.items.get(key)

    def erasure(self, key: RequestId) -> Erased | None:
        if not self._erasures:
            return None
        return self._erasures.get(keys.requester_key(key.tenant, key.principal_id))

    def is_erased(self, key: RequestId, at: datetime) -> bool:
        mark = self.erasure(key)
        return mark is not None and at <= mark.at

    def latest_ended(self, since: datetime) -> list[Trail]:
        """The last `max_requests` to arrive, of the requests that have ended since then."""
        ended = [t for t in self.ended.items.values() if t.ended_at and t.ended_at >= since]
        ended.sort(key=lambda trail: (trail.started_at, trail.id[1:]), reverse=True)
        return ended[: self.max_requests]

    def take_approval(self, approval_id: str, approval: Approval | None) -> None:
        """None is a tombstone: the router has forgotten the approval, and so must we."""
        forgotten = self.pending.items.get(approval_id)
        for shelf in (self.pending, self.decided, self.left_out):
            shelf.drop(approval_id)
        if approval is None:
            if forgotten:
                # Compaction has removed the snapshot that closed it.
                self._note_approval(forgotten.approval.model_copy(update={"state": "expired"}))
            return
        item = Item(approval, search.of_approval(approval))
        size, at = _size(approval) + len(item.words), approval.decided_at or approval.opened_at
        if approval.state != "pending":
            self.decided.put(approval_id, item, at, size)
        elif self.pending.has_room(size):
            self.pending.put(approval_id, item, at, size)
        else:
            self.left_out.put(approval_id, approval.tenant, at)
        self._note_approval(approval)

    def take_erasure(self, mark: Erased) -> None:
        self._erasures[mark.requester] = max(mark, self._erasures.get(mark.requester, mark))
        held = [details.result for details in self.details.items.values() if details.result]
        for result in filter(mark.covers, held):
            self.take_result(result)
        for key, details in self.details.items.items():
            if details.message and self.is_erased(key, details.message.at):
                details.message = None

    def take_request(self, admitted: AdmittedRequest) -> None:
        """Keep the text of the first record under an id. A later one is a repeat or a conflict."""
        who, text, at = admitted.requester, admitted.envelope.text, admitted.source.at
        if who is None or not text:
            return
        key = RequestId(who.tenant, who.id, admitted.envelope.request_id)
        details = self.details.items.get(key) or Details()
        if details.message is None and not self.is_erased(key, at):
            details.message = Message(text, at, search.fold(text))
            self.details.put(key, details, at, 2 * len(text.encode()) + _ENTRY_OVERHEAD)

    def _note_approval(self, approval: Approval) -> None:
        if is_spot_check(approval):
            return
        key = RequestId(approval.tenant, approval.principal_id, approval.request_id)
        trail = self._trail(key, approval.opened_at)
        trail.note_approval(approval)
        self._file(trail)

    def take_result(self, result: Result) -> None:
        if result.principal_id is None or result.status in _REPEATS:
            return
        key = RequestId(result.tenant, result.principal_id, result.request_id)
        if (mark := self.erasure(key)) and mark.covers(result):
            result = erased_result(result)
        trail, details = self._trail(key, result.at), self.details.items.get(key) or Details()
        trail.note_result(result)
        self._file(trail)
        before = _size(details.result) + len(details.words)
        details.result, details.words = result, search.of_result(result)
        self.details.put(key, details, result.at, _size(result) + len(details.words) - before)

    def take_audit(self, record: AuditRecord) -> None:
        entry = read_entry(record)
        if isinstance(entry, CommandEntry) and entry.type in ("pause", "resume"):
            self._note_switch(entry)
        if (key := self._owner(entry)) is None:
            return
        trail, details = self._trail(key, entry.at), self.details.items.get(key) or Details()
        link = (record.stage, record.task, record.sequence)
        if link in details.records:
            return
        trail.note_entry(entry)
        self._file(trail)
        if len(details.records) < MOST_STEPS:
            details.records[link] = record.entry
            self.details.put(key, details, entry.at, len(record.entry) + _ENTRY_OVERHEAD)
        else:
            details.cut_short = True

    def _note_switch(self, entry: CommandEntry) -> None:
        if entry.accepted and entry.tool and self.switches.get(entry.tool, entry).at <= entry.at:
            self.switches[entry.tool] = entry

    def _owner(self, entry: AnyEntry) -> RequestId | None:
        if entry.principal_id is not None and entry.request_id is not None:
            return RequestId(entry.tenant, entry.principal_id, entry.request_id)
        if not isinstance(entry, OutcomeEntry):
            return None
        # A success after a reported failure names only its call. It is rare enough to search for.
        quoted = f'"dedup_key":"{entry.dedup_key}"'
        for key, details in self.details.items.items():
            if any(quoted in text for text in details.records.values()):
                return key
        return None

    def _trail(self, key: RequestId, at: datetime) -> Trail:
        trail = self.trail(key) or Trail(key, at)
        trail.started_at = min(trail.started_at, at)
        return trail

    def _file(self, trail: Trail) -> None:
        """An open request is kept apart, where no number of later ones can push it out."""
        into, out_of = (self.open, self.ended) if trail.is_open else (self.ended, self.open)
        out_of.drop(trail.id)
        into.drop(trail.id)
        into.put(trail.id, trail, trail.started_at)
