"""Gauges of the calls that wait to be sent to a tool, over this worker's tasks.

A million can wait, so nothing is kept for each. A queue's places are numbered, and each block of
neighbouring places has one tally. A step marks the blocks that it changed, and the next sample
counts those again.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import orjson

from tidegate.core.dispatcher.delivery import record_key
from tidegate.core.dispatcher.queues import LANES, PLACES, Place, tool_of
from tidegate.core.stage import State
from tidegate.telemetry.instruments import Instruments, Key
from tidegate.telemetry.labels import Labels
from tidegate.telemetry.steps import Taken
from tidegate.telemetry.waiting import Scannable

_BLOCK_SIZE = 128


class _Block(NamedTuple):
    queue: str
    number: int

    @classmethod
    def of(cls, key: str) -> "_Block":
        queue, _, position = key.rpartition(":")
        return cls(queue, int(position) // _BLOCK_SIZE)

    def places(self, state: State) -> Iterator[tuple[str, bytes]]:
        for position in range(self.number * _BLOCK_SIZE, (self.number + 1) * _BLOCK_SIZE):
            if value := state.get(key := f"{self.queue}:{position}"):
                yield key, value


class _Tally(NamedTuple):
    calls: int
    oldest: float

    def plus(self, other: "_Tally | None") -> "_Tally":
        return _Tally(self.calls + other.calls, min(self.oldest, other.oldest)) if other else self


class _TaskQueues:
    def __init__(self, state: Scannable) -> None:
        self._state = state
        self.changed: set[_Block] = set()
        self.tallies: dict[_Block, _Tally] = {}
        self._count(state.scan(PLACES))

    def recount(self) -> None:
        while self.changed:
            block = self.changed.pop()
            self.tallies.pop(block, None)
            self._count(block.places(self._state))

    def _count(self, places: Iterable[tuple[str, bytes]]) -> None:
        has_retries: dict[str, bool] = {}
        for key, value in places:
            block, place, tool = _Block.of(key), Place.read(value), tool_of(key)
            if tool not in has_retries:
                has_retries[tool] = bool(self._stored(LANES + tool).get("retrying"))
            # A write keeps its place in a retry queue while it waits in the lane, and counts once.
            if has_retries[tool] and block.queue == PLACES + tool and self._is_retry(place):
                continue
            one = _Tally(1, place.released_at(self._state).timestamp())
            self.tallies[block] = one.plus(self.tallies.get(block))

    def _is_retry(self, place: Place) -> bool:
        delivery = self._stored(record_key(place.dedup_key))["delivery"]
        return delivery.get("retry_position") is not None

    def _stored(self, key: str) -> dict[str, dict[str, object]]:
        stored: dict[str, dict[str, object]] = orjson.loads(self._state.get(key) or b"{}")
        return stored


class QueuedGauges:
    def __init__(self, make: Instruments, labels: Labels) -> None:
        self._labels = labels
        # By identity, since a task that is restored again gets a new state.
        self._tasks: dict[State, _TaskQueues] = {}
        # Replaced whole at each sample, because the SDK reads it on a thread of its own.
        self._by_tool: dict[str, _Tally | None] = {}
        make.gauge("tidegate.tool.waiting", "{call}", "Calls yet to be sent.", self._counts, "tool")
        make.gauge("tidegate.tool.waiting.oldest", "s", "The oldest one's age.", self._ages, "tool")

    def hold(self, states: Sequence[Scannable]) -> None:
        self._tasks = {state: self._tasks.get(state) or _TaskQueues(state) for state in states}
        # A worker without tasks knows nothing, which is not the same as zero.
        by_tool: dict[str, _Tally | None] = dict.fromkeys(self._labels.tools if states else ())
        for queues in self._tasks.values():
            queues.recount()
            for block, tally in queues.tallies.items():
                tool = self._labels.tool(tool_of(block.queue))
                by_tool[tool] = tally.plus(by_tool.get(tool))
        self._by_tool = by_tool

    def committed(self, steps: Sequence[Taken]) -> None:
        for _, step, _, _ in steps:
            if queues := self._tasks.get(step.state):
                queues.changed.update(_Block.of(k) for k in step.changes if k.startswith(PLACES))

    def _counts(self) -> dict[Key, float]:
        return {(tool,): tally.calls if tally else 0 for tool, tally in self._by_tool.items()}

    def _ages(self) -> dict[Key, float]:
        now, tallies = time.time(), self._by_tool.items()
        return {(tool,): max(0.0, now - tally.oldest) if tally else 0.0 for tool, tally in tallies}
