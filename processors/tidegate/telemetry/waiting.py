"""Gauges of what waits, over this worker's tasks: for a person, or to be sent to a tool.

Each wait has a key in a task's state. These are read once, when the task is taken. Committed steps
then keep the copy true.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, Protocol, get_args

from tidegate.core.dispatcher.queues import PLACES, Place, tool_of
from tidegate.core.router.states import Waiting
from tidegate.core.stage import State
from tidegate.events.approvals import Kind
from tidegate.telemetry.instruments import Instruments, Key
from tidegate.telemetry.labels import Labels
from tidegate.telemetry.steps import Taken


class Scannable(State, Protocol):
    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]: ...


class _Wait(NamedTuple):
    """Keys with the same `subject` are one wait."""

    label: str
    subject: str
    since: float


class WaitingGauges:
    """`read` makes a wait of each key that starts with `prefix`. `labels` always have a series."""

    def __init__(
        self, prefix: str, read: Callable[[State, str, bytes], _Wait], labels: Collection[str]
    ) -> None:
        self._prefix = prefix
        self._read = read
        self._labels = labels
        # By identity, since a task that is restored again gets a new state.
        self._tasks: dict[State, dict[str, _Wait]] = {}

    def hold(self, states: Sequence[Scannable]) -> None:
        known = self._tasks
        self._tasks = {
            state: known[state]
            if state in known
            else {key: self._read(state, key, value) for key, value in state.scan(self._prefix)}
            for state in states
        }

    def committed(self, steps: Sequence[Taken]) -> None:
        for _, step, _, _ in steps:
            if (waits := self._tasks.get(step.state)) is None:
                continue
            for key, change in step.changes.items():
                if not key.startswith(self._prefix):
                    continue
                if change is None:
                    waits.pop(key, None)
                else:
                    waits[key] = self._read(step.state, key, change.value)

    def counts(self) -> dict[Key, float]:
        return {(label,): len(times) for label, times in self._opened().items()}

    def ages(self) -> dict[Key, float]:
        now = time.time()
        opened = self._opened().items()
        return {(label,): max(0.0, now - min(times, default=now)) for label, times in opened}

    def _opened(self) -> dict[str, list[float]]:
        """A worker without tasks knows nothing, which is not the same as zero."""
        tasks = self._tasks
        opened: dict[str, list[float]] = {label: [] for label in self._labels if tasks}
        for waits in tasks.values():
            for wait in set(waits.copy().values()):
                opened.setdefault(wait.label, []).append(wait.since)
        return opened


def for_people(make: Instruments) -> WaitingGauges:
    def read(_: State, key: str, value: bytes) -> _Wait:
        waiting = Waiting.model_validate_json(value)
        return _Wait(waiting.kind, key, waiting.opened_at.timestamp())

    waits = WaitingGauges("waiting:", read, get_args(Kind))
    make.gauge("tidegate.waiting", "{wait}", "What waits for a person.", waits.counts, "kind")
    make.gauge("tidegate.waiting.oldest", "s", "The oldest wait's age.", waits.ages, "kind")
    return waits


def for_targets(make: Instruments, labels: Labels) -> WaitingGauges:
    def read(state: State, key: str, value: bytes) -> _Wait:
        place = Place.read(value)
        since = place.released_at(state).timestamp()
        return _Wait(labels.tool(tool_of(key)), place.dedup_key, since)

    waits = WaitingGauges(PLACES, read, labels.tools)
    make.gauge("tidegate.tool.waiting", "{call}", "Calls yet to be sent.", waits.counts, "tool")
    make.gauge("tidegate.tool.waiting.oldest", "s", "The oldest one's age.", waits.ages, "tool")
    return waits
