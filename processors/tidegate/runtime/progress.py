"""Which of a partition's questions have their answers, in a form that a commit can hold.

Tenants take turns, so questions end far out of order. The committed offset has to stay at the
oldest open one. A note in the commit's metadata lists the answered spans after it, and the
partition's next owner skips those.
"""

import base64
import zlib
from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise
from typing import NamedTuple

# Kafka's default for `offset.metadata.max.bytes`.
NOTE_CHARACTERS = 4096
# Even with gaps of up to 10,000 offsets between them, this many take 3,500 characters.
MOST_SPANS = 500
_PREFIX = "answered:"


class Commit(NamedTuple):
    offset: int = -1
    note: str = ""


class Progress:
    """One partition, under one assignment. Records must be read in order."""

    def __init__(self, first: int, last: Commit) -> None:
        """`first` is the first offset that was read."""
        self._open: dict[int, int] = {}
        """By offset, where each open question's span starts. A span takes in the offsets that
        come before its record and hold no question: markers, and aborted records."""
        self._read_to = first
        # Ascending: the end of the answered span that has no start, then pairs of start and end.
        self._edges = [first]
        if last.offset <= first and (edges := _read_note(last.note))[:1] == [last.offset]:
            self._edges = edges
            self._mark(last.offset, first)

    def read(self, offset: int) -> bool:
        """Open the question at this offset. False if it is answered or open already."""
        if offset < self._read_to:
            return False
        start, self._read_to = self._read_to, offset + 1
        if bisect_right(self._edges, offset) % 2 == 0:
            self._mark(start, offset + 1)
            return False
        self._open[offset] = start
        return True

    def answered(self, offset: int) -> None:
        if (start := self._open.pop(offset, None)) is not None:
            self._mark(start, offset + 1)

    def commit(self) -> Commit:
        """The offset and its note. Spans that do not fit are left out, and so would be repeated."""
        edges = self._edges
        while len(note := _write_note(edges)) > NOTE_CHARACTERS:
            edges = edges[: len(edges) * 9 // 20 * 2 + 1]
        return Commit(edges[0], note)

    @property
    def is_scattered(self) -> bool:
        """Whether its answered spans are so many that any more might not fit in the note."""
        return len(self._edges) > 2 * MOST_SPANS

    def _mark(self, start: int, end: int) -> None:
        edges = self._edges
        low, high = bisect_left(edges, start), bisect_right(edges, end)
        # An odd index lies between two spans. At an even one, the new span joins its neighbour.
        edges[low:high] = [start] * (low % 2) + [end] * (high % 2)


def _write_note(edges: list[int]) -> str:
    if len(edges) == 1:
        return ""
    steps = " ".join(str(b - a) for a, b in pairwise([0, *edges]))
    return _PREFIX + base64.b64encode(zlib.compress(steps.encode())).decode()


def _read_note(note: str) -> list[int]:
    """Another tool may have committed for the group. Its note says that nothing is answered."""
    try:
        steps = zlib.decompress(base64.b64decode(note.removeprefix(_PREFIX))).split()
        return list(accumulate(map(int, steps)))
    except (ValueError, zlib.error):
        return []
