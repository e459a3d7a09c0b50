"""The authority stages in memory, on a clock that moves only when told to.

Records cross it as bytes, as they cross Kafka. It calls no model and no tool: whoever drives it
takes `questions` and `jobs`, and hands back answers and reports.

It follows the workers' topology, partitioner and rule for timers. Like a worker, it takes reports
first, then the timers that may fire, and then input.
"""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from tidegate.core.desk import Desk
from tidegate.core.dispatcher import Dispatcher
from tidegate.core.gateway import Gateway
from tidegate.core.intake import Intake
from tidegate.core.policy import Policy
from tidegate.core.router import Router
from tidegate.core.stage import Change, Received, Record, Stage, Step, Task, Timer
from tidegate.core.timers import UPSTREAM, may_fire
from tidegate.core.topology import URGENT_INPUT, partition_of, topology
from tidegate.errors import InputError
from tidegate.events import keys
from tidegate.events.base import Event
from tidegate.events.calls import Job, Report
from tidegate.events.codec import EVENT_HEADER, Codec, decode_stage_event
from tidegate.events.models import Answer, Question
from tidegate.events.requests import Source

_STAGES = (Intake.name, Router.name, Gateway.name, Dispatcher.name)


class MemoryState:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.values: dict[str, Change] = {}

    def get(self, key: str) -> bytes | None:
        change = self.values.get(key)
        return change.value if change else None

    def keys(self, prefix: str, after: str, most: int) -> list[str]:
        return heapq.nsmallest(most, (k for k in self.values if k.startswith(prefix) and k > after))


class Message(NamedTuple):
    """An event on its way to a task. Only one that crosses Kafka has a `topic` and an `at`.

    `at` is when it was appended. What an `UPSTREAM` stage passes on keeps its cause's time.
    """

    stage: str
    task: int
    event: Event | Received | Timer
    topic: str | None = None
    at: datetime | None = None


class _SetTimer(NamedTuple):
    due: datetime
    stage: str
    task: int
    key: str
    real_time: bool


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
        self.stopped: set[str] = set()
        self._partitions = partitions
        self._codec = Codec()
        self._salts = itertools.count()
        self._offsets: dict[str, int] = defaultdict(int)
        self._timers: list[_SetTimer] = []
        self._job_tasks: dict[str, int] = {}
        self._stages: dict[str, Stage] = {}
        self.deploy(desk, policy)

    def deploy(self, desk: Desk, policy: Policy) -> None:
        """Replace every stage, keeping the state."""
        # Nothing here outlives the process, so salts need not be secret, and a run can be repeated.
        intake = Intake(desk, self._codec, new_salt=lambda: f"{next(self._salts):032x}")
        self.install(intake, Router(desk, policy), Gateway(desk, policy), Dispatcher(desk))

    def install(self, *stages: Stage) -> None:
        for stage in stages:
            for number in range(self._partitions):
                empty = MemoryState(Task(stage.name, number, self._partitions))
                state = self.states.setdefault((stage.name, number), empty)
                self._commit(state, stage.adopt(state, self.now))
            self._stages[stage.name] = stage

    def stop(self, *stages: str) -> None:
        """Their input queues and their timers wait, while the clock and the other stages go on."""
        self.stopped |= _known(stages)

    def start(self, *stages: str) -> None:
        """As a worker does, each first reads the urgent input that came meanwhile."""
        starting = _known(stages) & self.stopped
        self.stopped -= starting
        urgent = {(stage, topic) for stage, topic in URGENT_INPUT.items() if stage in starting}
        while self._take(lambda each: (each.stage, each.topic) in urgent):
            pass

    def publish(
        self, topic: str, value: bytes | None, headers: Mapping[str, bytes | None] | None = None
    ) -> Message:
        """Append a user's record to `requests` or `commands`."""
        source = Source(topic=topic, partition=0, offset=self._offsets[topic], at=self.now)
        self._offsets[topic] += 1
        (reader,) = _readers(topic)
        message = Message(reader, 0, Received(source, None, value, headers or {}), topic, self.now)
        self.pending.append(message)
        return message

    def answer(self, answer: Answer) -> None:
        key = keys.router_key(answer.request_key)
        self._write(Record("answers", key, answer, {}, None))

    def report(self, report: Report) -> None:
        self.pending.append(Message("dispatcher", self._job_tasks[report.dedup_key], report))

    def deliver(self, message: Message) -> Step:
        state = self.states[message.stage, message.task]
        step = self._stages[message.stage].step(state, message.event, self.now)
        self._commit(state, step, message)
        return step

    def run(self) -> None:
        """Work until the running stages have nothing to read and no timer that may fire."""
        while self.turn():
            pass

    def turn(self) -> bool:
        """Take one report, or else fire one timer, or else read one record, if there is any."""
        return (
            self._take(lambda each: isinstance(each.event, Report))
            or self.fire_timer()
            or self._take(lambda _: True)
        )

    def watermark(self, stage: str, task: int) -> datetime:
        """The task has read all that reached Kafka for it before this time."""
        upstream = UPSTREAM.get(stage, ())
        unread = (
            each.at
            for each in self.pending
            if each.at and ((each.stage, each.task) == (stage, task) or each.stage in upstream)
        )
        return min(unread, default=self.now)

    @property
    def next_timer(self) -> datetime | None:
        """When the next timer is due. One that is overdue and held back does not count."""
        timer = self._upcoming()
        return timer.due if timer else None

    def fire_timer(self) -> bool:
        """Fire the earliest timer that may fire, if there is one."""
        timer = self._upcoming()
        if timer is None or not self._may_fire(timer):
            return False
        step = self.deliver(Message(timer.stage, timer.task, Timer(timer.key)))
        assert timer.key in step.changes, f"the {timer.stage} left {timer.key}'s timer in place"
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

    def _take(self, wanted: Callable[[Message], bool]) -> bool:
        for place, message in enumerate(self.pending):
            if message.stage not in self.stopped and wanted(message):
                del self.pending[place]
                self.deliver(message)
                return True
        return False

    def _may_fire(self, timer: _SetTimer) -> bool:
        return timer.stage not in self.stopped and may_fire(
            timer.due,
            real_time=timer.real_time,
            now=self.now,
            watermark=self.watermark(timer.stage, timer.task),
        )

    def _upcoming(self) -> _SetTimer | None:
        """The earliest timer that may fire or lies ahead. Those since replaced are dropped."""
        held_back, found = set(), None
        while self._timers and found is None:
            timer = self._timers[0]
            change = self.states[timer.stage, timer.task].values.get(timer.key)
            if not change or (change.due, change.real_time) != (timer.due, timer.real_time):
                heapq.heappop(self._timers)
            elif timer.due > self.now or self._may_fire(timer):
                found = timer
            else:
                held_back.add(heapq.heappop(self._timers))
        for timer in held_back:
            heapq.heappush(self._timers, timer)
        return found

    def _commit(self, state: MemoryState, step: Step, cause: Message | None = None) -> None:
        stage, number, _ = state.task
        for key, change in step.changes.items():
            if change is None:
                state.values.pop(key, None)
                continue
            state.values[key] = change
            if change.due is not None:
                timer = _SetTimer(change.due, stage, number, key, change.real_time)
                heapq.heappush(self._timers, timer)
        for record in step.records:
            self._write(record, cause)
        for job in step.jobs:
            self._job_tasks[job.effect.dedup_key] = number
            self.jobs.append(job)

    def _write(self, record: Record, cause: Message | None = None) -> None:
        event, partition = record.event, record.partition
        if event is not None:
            value, headers = self._codec.encode(event, record.topic)
            if EVENT_HEADER in headers:
                event = decode_stage_event(value, headers)
            else:
                event = self._codec.decode(type(event), value, headers)
        if partition is None:
            partition = partition_of(record.key.encode(), self._partitions)
        self.records[record.topic].append(record._replace(event=event, partition=partition))
        if isinstance(event, Question):
            self.questions.append(event)
        elif event is not None:
            for reader in _readers(record.topic):
                passed_on = cause and cause.stage in UPSTREAM.get(reader, ()) and cause.at
                at = passed_on or self.now
                self.pending.append(Message(reader, partition, event, record.topic, at))


def _readers(topic: str) -> list[str]:
    if topic == "policies":  # Workers look it up. It is no stage's input.
        return []
    return [reader for reader in topology().readers(topic) if reader in _STAGES]


def _known(stages: Iterable[str]) -> set[str]:
    if unknown := set(stages) - set(_STAGES):
        raise InputError(f"There is no stage {min(unknown)!r} in memory: {', '.join(_STAGES)}.")
    return set(stages)
