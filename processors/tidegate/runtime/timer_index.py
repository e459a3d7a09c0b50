"""One task's timers of one kind, in the order of their due times."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from rocksdict import ReadOptions

from tidegate.core.timers import may_fire
from tidegate.runtime.changelog import FORMAT, NO_DUE, REAL_TIME_FORMAT, TIMER, stamp, time_of

# By a value's format byte: how the index entry of its timer starts, after the task's number.
INDEXES = {FORMAT: b"t", REAL_TIME_FORMAT: b"r"}
# Deleted timers linger as tombstones, and a seek walks over each. So a search looks only this far
# ahead, and the next starts where it ended.
_LOOKAHEAD = timedelta(seconds=5)
_NEVER = b"\xff" * 8


class TimerIndex:
    """No timer is due before the stamp `next_due`. `is_held`: that one waits for the watermark.

    `is_cut_short`: the last search stopped at its limit. An entry counts only while the key's
    value has the same timer.
    """

    def __init__(self, db: Any, task_prefix: bytes, format_byte: bytes) -> None:
        self.next_due = _NEVER if db is None else NO_DUE
        self.is_held = self.is_cut_short = False
        self._db = db
        self._format = format_byte
        self._entries = task_prefix + INDEXES[format_byte]
        self._values = task_prefix + b"v"

    def entry(self, due: bytes, key: bytes) -> bytes:
        return self._entries + due + key

    def due(self, now: datetime, watermark: datetime, limit: int) -> dict[bytes, bytes]:
        """The keys whose timers may fire, oldest first, with their values."""
        present, real_time = stamp(now), self._format == REAL_TIME_FORMAT

        def fires(due: bytes) -> bool:
            return may_fire(time_of(due), real_time=real_time, now=now, watermark=watermark)

        self.is_cut_short = False
        if present < self.next_due or (self.is_held and not fires(self.next_due)):
            return {}
        found: dict[bytes, bytes] = {}
        resume_at = horizon = stamp(now + _LOOKAHEAD)
        self.is_held = False
        for seen, (due, key) in enumerate(self._from(self.next_due, horizon)):
            if due > present or len(found) == limit or seen == 20 * limit:
                resume_at, self.is_cut_short = min(resume_at, due), due <= present
                break
            if (value := self._value(due, key)) is None:
                self._db.delete(self.entry(due, key))
                continue
            resume_at = min(resume_at, due)
            if not fires(due):
                self.is_held = not found
                break
            found[key] = value
        self.next_due = resume_at
        return found

    def after(self, moment: datetime) -> Iterator[tuple[bytes, bytes]]:
        """Each key whose timer is due after `moment`, with its value."""
        return self._live(stamp(moment), _NEVER)

    def before(self, moment: datetime) -> Iterator[tuple[bytes, bytes]]:
        return self._live(NO_DUE, stamp(moment))

    def _live(self, first: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        for due, key in self._from(first, end):
            if (value := self._value(due, key)) is not None:
                yield key, value

    def _value(self, due: bytes, key: bytes) -> bytes | None:
        value: bytes | None = self._db.get(self._values + key)
        return value if value and value[TIMER] == self._format + due else None

    def _from(self, first: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        at = len(self._entries)
        for entry, _ in between(self._db, self._entries + first, self._entries + end):
            yield entry[at : at + 8], entry[at + 8 :]


def between(db: Any, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
    if db is not None:
        bounds = ReadOptions()
        bounds.set_iterate_upper_bound(end)
        cursor = db.iter(bounds)
        cursor.seek(start)
        while cursor.valid():
            yield cursor.key(), cursor.value()
            cursor.next()
        # A cursor that meets a damaged block just ends, as if there were no more keys.
        cursor.status()
