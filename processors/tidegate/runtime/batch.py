"""The steps of one transaction, before any of it is sent."""

import time
from collections.abc import Callable
from datetime import datetime

from tidegate.core.stage import Received, Record, Stage, Step, Timer
from tidegate.events.base import Event
from tidegate.events.calls import Job
from tidegate.runtime.observer import Taken
from tidegate.runtime.records import Encoded, Unreadable, to_dead_letter
from tidegate.runtime.tasks import HeldTask

MOST_INPUTS = 1000
MOST_TIMERS = 500
_MOST_BYTES = 8 * 1024 * 1024
_MOST_RECORDS = 20_000


class Batch:
    def __init__(
        self, stage: Stage, encode: Callable[[Record], Encoded], now: Callable[[], datetime]
    ) -> None:
        self.began_at = now()
        self.tasks: set[HeldTask] = set()
        self.records: list[Encoded] = []
        self.jobs: list[tuple[int, Job]] = []
        self.steps: list[Taken] = []
        self.reports = 0
        self._stage = stage
        self._encode = encode
        self._now = now
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes >= _MOST_BYTES or len(self.records) >= _MOST_RECORDS

    def take(self, task: HeldTask, event: Event | Received | Timer | Unreadable | None) -> None:
        """Add one step, or with no event the task's `adopt`. If this raises, nothing is added."""
        started, now = time.time_ns(), task.tick(self._now())
        if event is None:
            step = self._stage.adopt(task.state, now)
        elif isinstance(event, Unreadable):
            step, event = to_dead_letter(Step(task.state, now), event), event.received
        else:
            step = self._stage.step(task.state, event, now)
        if type(event) is Timer and event.key not in step.changes:
            raise RuntimeError(f"The {self._stage.name} left a timer as it was.")
        self.add(task, step)
        self.steps.append(Taken(event, step, started, time.time_ns()))

    def add(self, task: HeldTask, step: Step) -> None:
        records = [self._encode(record) for record in step.records]
        self.records += records
        self._bytes += task.state.write(step.changes) + sum(len(r.value or b"") for r in records)
        if step.jobs:
            self.jobs += [(task.number, job) for job in step.jobs]
        self.tasks.add(task)
