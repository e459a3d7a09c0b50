"""A model stage's lag, asked of the broker, since Faust's consumer does not keep it."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Protocol

Offsets = dict[tuple[str, int], int]

# Short, so that a broker that is away does not hold up the other metrics.
_SECONDS = 3


class Cluster(Protocol):
    topics: Any

    def committed(
        self, stage: str, partitions: Iterable[tuple[str, int]], seconds: float
    ) -> Offsets: ...

    def describe(self, names: Iterable[str]) -> dict[str, Any]: ...

    def offsets(self, partitions: Iterable[tuple[str, int]], *, end: bool) -> Offsets: ...


def group_lag(connect: Callable[[], Cluster], stage: str) -> Callable[[], Offsets]:
    """A reader of every partition's lag, whoever holds it. It connects when first called."""
    connected = cache(connect)

    def read() -> Offsets:
        cluster = connected()
        topics = cluster.topics
        inputs = cluster.describe(topics.inputs(stage))
        places = [(name, each.id) for name, topic in inputs.items() for each in topic.partitions]
        committed = cluster.committed(stage, places, _SECONDS)
        first, ends = cluster.offsets(places, end=False), cluster.offsets(places, end=True)
        # The last offset is the marker of the router's transaction, which nobody reads.
        return {at: max(0, ends[at] - 1 - max(first[at], committed.get(at, 0))) for at in places}

    return read
