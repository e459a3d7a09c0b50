"""A bounded mapping, for each thing that the console remembers."""

import math
from datetime import datetime
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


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
