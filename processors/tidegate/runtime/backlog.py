"""The questions that a model stage has read and not begun, and which of them goes next."""

from collections import OrderedDict, defaultdict
from typing import NamedTuple

from tidegate._support.turns import FairQueue, Owner

Partition = tuple[str, int]
"""A topic, and a number."""

MOST_QUESTIONS = 100_000
MOST_BYTES = 128 * 2**20


class Place(NamedTuple):
    partition: Partition
    offset: int


class Record(NamedTuple):
    """A question as Kafka holds it, which takes far less memory than a decoded one."""

    place: Place
    value: bytes
    headers: dict[str, bytes]


class Backlog:
    def __init__(self) -> None:
        self.oldest_first: set[Partition] = set()
        """Partitions whose commit can list no more answered spans. Their turns go to their
        oldest questions, which closes the gaps between the spans."""
        self._turns: FairQueue[Place] = FairQueue()
        self._records: dict[Partition, OrderedDict[Place, Record]] = defaultdict(OrderedDict)
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._turns)

    @property
    def is_full(self) -> bool:
        return len(self) >= MOST_QUESTIONS or self._bytes >= MOST_BYTES

    def add(self, record: Record, owner: Owner) -> None:
        self._turns.add(record.place, owner)
        self._records[record.place.partition][record.place] = record
        self._bytes += len(record.value)

    def pop(self) -> Record:
        place = self._turns.next_in_turn()
        records = self._records[place.partition]
        if place.partition in self.oldest_first:
            place = next(iter(records))
        self._turns.discard(place)
        record = records.pop(place)
        self._bytes -= len(record.value)
        return record
