"""Whether a model stage's consumer has stopped fetching, while its loop still turns."""

from collections.abc import Mapping
from typing import NamedTuple

from tidegate.runtime.backlog import Partition


class Reach(NamedTuple):
    """The next offset that the consumer will hand over, and the end of what is committed."""

    position: int
    end: int


class FetchWatch:
    """It judges by the consumer's position, and not by the group's lag.

    Lag also counts aborted records, and so can stay above zero for a worker that has read all.
    """

    def __init__(self) -> None:
        self.has_stopped = False
        self._last: Mapping[Partition, Reach] = {}

    def look(self, reaches: Mapping[Partition, Reach], *, is_busy: bool) -> None:
        """A worker with questions in its backlog may be holding its consumer back on purpose."""
        self.has_stopped = not is_busy and any(
            at in reaches and reaches[at].position == last.position < last.end
            for at, last in self._last.items()
        )
        self._last = reaches
