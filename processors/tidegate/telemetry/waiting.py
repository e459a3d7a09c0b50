"""Gauges of what waits for a person, over this worker's tasks.

Each wait has a key in a task's state. These are read once, when the task is taken. Committed steps
then keep the copy true.
"""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, get_args

from tidegate.core.router.states import Waiting
from tidegate.core.stage import State
from tidegate.events.approvals import WaitKind
from tidegate.telemetry.instruments import Instruments, Key
from tidegate.telemetry.steps import Taken

WAITING = "waiting:"


class Scannable(State, Protocol):
    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]: ...


class _Wait(NamedTuple):
    kind: str
    since: float


def _read(value: bytes) -> _Wait:
    waiting = Waiting.model_validate_json(value)
    return _Wait(waiting.kind, waiting.opened_at.timestamp())


class WaitingGauges:
    def __init__(self, make: Instruments) -> None:
        # By identity, since a task that is restored again gets a new state.
        self._tasks: dict[State, dict[str, _Wait]] = {}
        make.gauge("tidegate.waiting", "{wait}", "What waits for a person.", self._counts, "kind")
        make.gauge("tidegate.waiting.oldest", "s", "The oldest wait's age.", self._ages, "kind")

    def hold(self, states: Sequence[Scannable]) -> None:
        known = self._tasks
        self._tasks = {
            state: known[state]
            if state in known
            else {key: _read(value) for key, value in state.scan(WAITING)}
            for state in states
        }

    def committed(self, steps: Sequence[Taken]) -> None:
        for _, step, _, _ in steps:
            if (waits := self._tasks.get(step.state)) is None:
                continue
            for key, change in step.changes.items():
                if not key.startswith(WAITING):
                    continue
                if change is None:
                    waits.pop(key, None)
                else:
                    waits[key] = _read(change.value)

    def _counts(self) -> dict[Key, float]:
        return {(kind,): len(times) for kind, times in self._opened().items()}

    def _ages(self) -> dict[Key, float]:
        now = time.time()
        opened = self._opened().items()
        return {(kind,): max(0.0, now - min(times, default=now)) for kind, times in opened}

    def _opened(self) -> dict[str, list[float]]:
        """A worker without tasks knows nothing, which is not the same as zero."""
        tasks = self._tasks
        opened: dict[str, list[float]] = {kind: [] for kind in get_args(WaitKind) if tasks}
        for waits in tasks.values():
            for wait in waits.copy().values():
                opened[wait.kind].append(wait.since)
        return opened
