"""Where effects wait in one task. Tools share nothing.

Each place in a queue is a key of its own, so that a step's cost does not grow with the queue.
"""

from abc import abstractmethod
from datetime import datetime
from typing import NamedTuple

import orjson

from tidegate.core.dispatcher.delivery import EffectRecord, record_key
from tidegate.core.stage import State, Step, Stored
from tidegate.events import keys
from tidegate.events.calls import Effect

PLACES = "queue:"
LANES = "lane:"
RETRY_QUEUES = "retries:"


class Place(NamedTuple):
    """`since` is when the gateway released the effect. A place of format 1 does not say."""

    dedup_key: str
    since: datetime | None

    @classmethod
    def read(cls, value: bytes) -> "Place":
        dedup_key, _, since = value.decode().partition(" ")
        return cls(dedup_key, datetime.fromisoformat(since) if since else None)

    def released_at(self, state: State) -> datetime:
        if self.since:
            return self.since
        # Every format keeps the effect in the same place.
        record = orjson.loads(state.get(record_key(self.dedup_key)) or b"")
        return Effect.model_validate(record["delivery"]["effect"]).at


def tool_of(key: str) -> str:
    """The tool that a queue's key, or a place's, belongs to."""
    return key.split(":")[1]


class _Queue(Stored):
    """It runs from `head` to before `tail`, with gaps where an effect left early.

    An effect keeps its place until it leaves, even once the head has passed it.
    """

    waiting: int = 0
    head: int = 0
    tail: int = 0
    # When its real-time timer is due.
    due: datetime | None = None

    @abstractmethod
    def _place_key(self, position: int) -> str: ...

    def join(self, step: Step, effect: Effect) -> int:
        position = self.tail
        place = f"{effect.dedup_key} {effect.at.isoformat()}"
        step.write(self._place_key(position), place.encode())
        self.tail += 1
        self.waiting += 1
        return position

    def leave(self, step: Step, position: int) -> None:
        step.delete(self._place_key(position))
        self.waiting -= 1
        if not self.waiting:
            self.head = self.tail

    def next(self, step: Step) -> EffectRecord | None:
        """Move the head on by one. None is a gap."""
        value = step.read(self._place_key(self.head))
        self.head += 1
        return step.get(record_key(Place.read(value).dedup_key), EffectRecord) if value else None


class Lane(_Queue):
    """A tool's effects that wait for their turn, the count of those that run, and its pause."""

    tool: str
    paused: bool = False
    running: int = 0
    # How many of the tool's effects are in a `RetryQueue`.
    retrying: int = 0
    # While it is set, nothing starts: the task has yet to read all that came before this time.
    catch_up_to: datetime | None = None

    def _place_key(self, position: int) -> str:
        return f"{PLACES}{self.tool}:{position}"


class RetryQueue(_Queue):
    """Writes that their target does not take. They try it in turn, one for each backoff.

    Each tenant has its own, since a tenant can have its own host or its own rate limit.
    """

    key: str
    # Tries since a write last got through.
    failures: int = 0
    # Whether a write has joined since then. If not, a new write's success says nothing of these.
    has_newcomers: bool = False

    @staticmethod
    def key_for(effect: Effect) -> str:
        return f"{RETRY_QUEUES}{effect.tool}:{keys.digest('tenant', effect.tenant)[:32]}"

    def _place_key(self, position: int) -> str:
        return f"{PLACES}{self.key.removeprefix(RETRY_QUEUES)}:{position}"
