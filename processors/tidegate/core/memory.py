"""The authority stages in memory, on a clock that moves only when told to.

Records cross it as bytes, as they cross Kafka. It calls no model and no tool: whoever drives it
takes `questions` and `jobs`, and hands back answers and reports.
"""

import heapq
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from tidegate.core.desk import Desk
from tidegate.core.dispatcher import Dispatcher
from tidegate.core.gateway import Gateway
from tidegate.core.intake import Intake
from tidegate.core.policy import Policy
from tidegate.core.router import Router
from tidegate.core.stage import Change, Received, Record, Stage, Step, Task, Timer
from tidegate.events import keys
from tidegate.events.base import Event
from tidegate.events.calls import Job, Report
from tidegate.events.codec import EVENT_HEADER, Codec, decode_stage_event
from tidegate.events.models import Answer, Question
from tidegate.events.requests import Source

_READERS = {
    "admitted": "router",
    "answers": "router",
    "verdicts": "router",
    "outcomes": "router",
    "tool-calls": "gateway",
    "outbox": "dispatcher",
    "controls": "dispatcher",
}


class MemoryState:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.values: dict[str, Change] = {}

    def get(self, key: str) -> bytes | None:
        change = self.values.get(key)
        return change.value if change else None


class Message(NamedTuple):
    """An event on its way to a task."""

    stage: str
    task: int
    event: Event | Received | Timer


class Driver:
    """`records` holds all that was written to each topic; `pending`, what no stage has read."""

    def __init__(
        self, desk: Desk, policy: Policy, *, partitions: int = 2, now: datetime | None = None
    ) -> None:
        self.now = now or datetime.now(UTC)
        self.records: dict[str, list[Record]] = defaultdict(list)
        self.pending: deque[Message] = deque()
        self.questions: deque[Question] = deque()
        self.jobs: deque[Job] = deque()
        self.states: dict[tuple[str, int], MemoryState] = {}
        self._partitions = partitions
        self._codec = Codec()
        self._offsets: dict[str, int] = defaultdict(int)
        self._timers: list[tuple[datetime, str, int, str]] = []
        self._job_tasks: dict[str, int] = {}
        self._stages: dict[str, Stage] = {}
        self.deploy(desk, policy)

    def deploy(self, desk: Desk, policy: Policy) -> None:
        """Replace every stage, keeping the state."""
        intake = Intake(desk, self._codec)
        self.install(intake, Router(desk, policy), Gateway(desk, policy), Dispatcher(desk))

    def install(self, *stages: Stage) -> None:
        for stage in stages:
            for number in range(self._partitions):
                empty = MemoryState(Task(stage.name, number, self._partitions))
                state = self.states.setdefault((stage.name, number), empty)
                self._commit(state, stage.adopt(state, self.now))
            self._stages[stage.name] = stage

    def publish(
        self, topic: str, value: bytes | None, headers: Mapping[str, bytes | None] | None = None
    ) -> Message:
        """Append a user's record to `requests` or `commands`."""
        source = Source(topic=topic, partition=0, offset=self._offsets[topic], at=self.now)
        self._offsets[topic] += 1
        message = Message("intake", 0, Received(source, None, value, headers or {}))
        self.pending.append(message)
        return message

    def answer(self, answer: Answer) -> None:
        self._write(Record("answers", keys.router_key(answer.request_key), answer, {}, None))

    def report(self, report: Report) -> None:
        self.pending.append(Message("dispatcher", self._job_tasks[report.dedup_key], report))

    def deliver(self, message: Message) -> Step:
        state = self.states[message.stage, message.task]
        step = self._stages[message.stage].step(state, message.event, self.now)
        self._commit(state, step)
        return step

    def run(self) -> None:
        """Deliver until no record is pending and no timer is due."""
        while self.fire_timer() or self.pending:
            if self.pending:
                self.deliver(self.pending.popleft())

    @property
    def next_timer(self) -> datetime | None:
        while self._timers:
            due, stage, task, key = self._timers[0]
            change = self.states[stage, task].values.get(key)
            if change and change.due == due:
                return due
            heapq.heappop(self._timers)
        return None

    def fire_timer(self) -> bool:
        """Fire the earliest timer, if it is due."""
        if (due := self.next_timer) is None or due > self.now:
            return False
        _, stage, task, key = heapq.heappop(self._timers)
        step = self.deliver(Message(stage, task, Timer(key)))
        assert key in step.changes, f"the {stage} left the timer of {key} in place"
        return True

    def advance(self, until: datetime) -> None:
        """Move the clock on, firing each timer at its own time."""
        self.run()
        while (due := self.next_timer) is not None and due <= until:
            self.now = max(self.now, due)
            self.run()
        self.now = max(self.now, until)

    def events(self, topic: str) -> Iterable[Event]:
        return (record.event for record in self.records[topic] if record.event is not None)

    def _commit(self, state: MemoryState, step: Step) -> None:
        stage, number, _ = state.task
        for key, change in step.changes.items():
            if change is None:
                state.values.pop(key, None)
                continue
            state.values[key] = change
            if change.due is not None:
                heapq.heappush(self._timers, (change.due, stage, number, key))
        for record in step.records:
            self._write(record)
        for job in step.jobs:
            self._job_tasks[job.effect.dedup_key] = number
            self.jobs.append(job)

    def _write(self, record: Record) -> None:
        event, partition = record.event, record.partition
        if event is not None:
            value, headers = self._codec.encode(event, record.topic)
            if EVENT_HEADER in headers:
                event = decode_stage_event(value, headers)
            else:
                event = self._codec.decode(type(event), value)
        if partition is None:
            partition = zlib.crc32(record.key.encode()) % self._partitions
        self.records[record.topic].append(record._replace(event=event, partition=partition))
        if isinstance(event, Question):
            self.questions.append(event)
        elif event is not None and record.topic in _READERS:
            self.pending.append(Message(_READERS[record.topic], partition, event))
