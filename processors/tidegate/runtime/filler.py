"""Filling a batch with what waits for a stage's tasks: reports, timers and input."""

import time
from collections import deque
from datetime import timedelta
from itertools import islice, takewhile

from confluent_kafka import KafkaError, KafkaException, Message

from tidegate.core.migration.gateway import ages_a_total
from tidegate.core.stage import Received, Timer
from tidegate.events.base import Event
from tidegate.runtime.batch import MOST_TIMERS, RUN, Batch
from tidegate.runtime.jobs import Jobs
from tidegate.runtime.records import Records, Unreadable, deleted_unread
from tidegate.runtime.set_back import is_ahead, set_back
from tidegate.runtime.tasks import HeldTask
from tidegate.runtime.worker import Worker

# How long input may keep reports and timers waiting.
_INPUT_SECONDS = 0.2
_INPUT_SECONDS_BESIDE_JOBS = 0.03


class Filler:
    def __init__(
        self, batch: Batch, worker: Worker, tasks: dict[int, HeldTask], jobs: Jobs
    ) -> None:
        self._batch = batch
        self._worker = worker
        self._tasks = tasks
        self._jobs = jobs

    @property
    def has_stale_totals(self) -> bool:
        """The gateway's real-time timers take old calls off its totals, so none may be overdue."""
        overdue = (task.state.has_overdue_real_time for task in self._tasks.values())
        return self._worker.stage == "gateway" and any(overdue)

    def adopt(self, task: HeldTask, clock_tolerance: timedelta) -> None:
        """The first steps of a task that this worker has just taken."""
        batch = self._batch
        if is_ahead(task, batch.began_at, clock_tolerance):
            batch.add(task, set_back(task, batch.began_at))
        if self._worker.stage == "gateway":
            task.state.mark_real_time(batch.began_at, ages_a_total)
        while task.lost:
            lost = task.lost[0]
            # The position passes the gap in the transaction that reports it, so it is told once.
            batch.take(task, deleted_unread(lost, task.number, batch.began_at))
            task.positions[lost.topic] = task.lost.pop(0).first
        batch.take(task, None)

    def take_reports(self) -> None:
        for number, report in self._jobs.collect(self._tasks):
            if self._batch.is_full:
                return
            self._batch.take(self._tasks[number], report)
            self._batch.reports += 1

    def take_timers(self) -> None:
        batch, tasks = self._batch, self._tasks.values()
        share = max(1, MOST_TIMERS // max(1, len(tasks)))
        self._worker.watermarks.advance(tasks)
        for task in tasks:
            for key in task.state.due(task.tick(batch.began_at), task.watermark, share):
                # A key that this batch has changed may have another timer by now.
                if not (batch.is_full or task.state.is_written(key)):
                    batch.take(task, Timer(key))

    def take_input(self, unread: deque[Message], records: Records) -> None:
        batch = self._batch
        beside_jobs = self._jobs.running or batch.jobs
        until = time.monotonic() + (_INPUT_SECONDS_BESIDE_JOBS if beside_jobs else _INPUT_SECONDS)
        order = self._worker.commands_first
        order = order if order and not order.is_current else None
        while unread and not batch.is_full and time.monotonic() < until:
            if error := unread[0].error():
                self._take_notice(unread.popleft(), error)
                continue
            run = takewhile(lambda message: not message.error(), islice(unread, RUN))
            for message, topic, event in [self._read(message, records) for message in run]:
                if batch.is_full or (order and topic == "requests" and order.holds(message)):
                    return
                task, offset = self._tasks[message.partition() or 0], message.offset() or 0
                try:
                    batch.take(task, event)
                except Exception as fault:
                    fault.add_note(f"At offset {offset} of partition {task.number} of {topic}.")
                    raise
                task.positions[topic] = offset + 1
                unread.popleft()

    def _read(
        self, message: Message, records: Records
    ) -> tuple[Message, str, Event | Received | Unreadable]:
        topic = self._worker.topics.bare(message.topic() or "")
        return message, topic, records.read(topic, message)

    def _take_notice(self, message: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            topic = self._worker.topics.bare(message.topic() or "")
            task, end = self._tasks[message.partition() or 0], message.offset() or 0
            if end != task.positions[topic]:
                task.positions[topic], task.moved = end, True
            if topic == "commands":
                # A user's producer can leave a transaction open there for a quarter of an hour.
                task.urgent_end = 0
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            # Taking the tasks again compares each position with its topic, and says what was lost.
            raise KafkaException(error)
        else:
            self._worker.membership.note(error)
