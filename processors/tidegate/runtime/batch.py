"""The steps of one transaction, before any of it is sent.

Input is decoded, and output encoded, a run of records at a time. The processor's caches then hold
one piece of code for a while, which saves about a fifth of a stage's time.
"""

import time
from collections.abc import Callable
from datetime import datetime

from tidegate.core.stage import Received, Record, Stage, Step, Timer
from tidegate.events.base import Event
from tidegate.events.calls import Job
from tidegate.runtime.observer import Taken
from tidegate.runtime.records import Encoded, Records, Unreadable, to_dead_letter
from tidegate.runtime.tasks import HeldTask

MOST_INPUTS = 1000
MOST_TIMERS = 500
RUN = 64
_MOST_BYTES = 8 * 1024 * 1024
_MOST_RECORDS = 20_000


class Batch:
    """`records` is whole only after `encode_rest`."""

    def __init__(self, stage: Stage, records: Records, now: Callable[[], datetime]) -> None:
        self.began_at = now()
        self.tasks: set[HeldTask] = set()
        self.records: list[Encoded] = []
        self.jobs: list[tuple[int, Job]] = []
        self.steps: list[Taken] = []
        self.reports = 0
        self._stage = stage
        self._encode = records.encode
        self._encodes_at_once = records.needs_registry
        self._unencoded: list[Record] = []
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
        if self._encodes_at_once:
            # The registry may be down, and that must be known before the step changes any state.
            self._add_encoded(step.records)
        else:
            self._unencoded += step.records
        self._bytes += task.state.write(step.changes)
        if step.jobs:
            self.jobs += [(task.number, job) for job in step.jobs]
        self.tasks.add(task)
        if len(self._unencoded) >= RUN:
            self.encode_rest()

    def encode_rest(self) -> None:
        self._add_encoded(self._unencoded)
        self._unencoded.clear()

    def _add_encoded(self, records: list[Record]) -> None:
        encoded = list(map(self._encode, records))
        self.records += encoded
        self._bytes += sum([len(record.value or b"") for record in encoded])
