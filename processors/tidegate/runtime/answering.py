"""A model stage's questions, from being read to being answered. It holds no Kafka client.

Questions wait in a backlog, where tenants take turns. Only as many begin as the worker has capacity
for. Each is then a task, which ends once the broker has its answer.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from tidegate._support.slots import Ticket
from tidegate.events.codec import UnreadableError, decode_stage_event
from tidegate.events.models import Answer, Question
from tidegate.models.base import Clock, Worker, owner_of
from tidegate.runtime.backlog import Backlog, Partition, Place, Record
from tidegate.runtime.pace import AnswerBatcher
from tidegate.runtime.progress import Commit, Progress

log = logging.getLogger("tidegate.kafka")

OnAnswer = Callable[[Question, Answer, float], None]


class _Running(NamedTuple):
    task: asyncio.Task[None]
    ticket: Ticket


class Answering:
    """`now` gives None while the clock cannot be trusted, and no question begins meanwhile."""

    def __init__(
        self,
        worker: Worker[Any, Any],
        *,
        now: Callable[[], datetime | None],
        last_commit: Callable[[Partition], Awaitable[Commit]],
        deliver: Callable[[Answer], Awaitable[None]],
        on_answer: OnAnswer,
    ) -> None:
        self.fault: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.backlog = Backlog()
        self._worker = worker
        self._now = now
        self._last_commit = last_commit
        self._deliver = deliver
        self._on_answer = on_answer
        self._progress: dict[Partition, Progress] = {}
        self._running: dict[Place, _Running] = {}
        self._working = 0
        # With the broker away, work stops once this many answers wait for it.
        self._deliveries = asyncio.Semaphore(2 * worker.capacity)
        # A batch leaves before it could fill that room, so waiting never idles the model.
        self._batcher = AnswerBatcher(worker.capacity)
        self._room = asyncio.Event()
        self._stopped = False

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        return [each.task for each in self._running.values()]

    async def take(self, record: Record) -> None:
        """Take a partition's next record. It waits while the backlog is full."""
        assignment, place = self._progress, record.place
        while self.backlog.is_full:
            self._room.clear()
            await self._room.wait()
        if place.partition not in assignment:
            committed = await self._last_commit(place.partition)
            assignment[place.partition] = Progress(place.offset, committed)
        if assignment is not self._progress or self.fault.done():
            return  # Whoever gets the partition next reads it again.
        if not assignment[place.partition].read(place.offset) or place in self._running:
            return  # It has its answer, or a call from before the rebalance is still getting one.
        if question := self._read(record):
            self.backlog.add(record, owner_of(question))
            self.begin_next()
        else:
            self._answered(place)

    def begin_next(self) -> None:
        while self.backlog and self._working < self._worker.capacity and not self._stopped:
            if (now := self._now()) is None:
                return
            record = self.backlog.pop()
            self._room.set()
            question = self._read(record)
            assert question is not None
            ticket = Ticket(owner_of(question))
            self._working += 1
            task = asyncio.create_task(self._handle(record.place, question, ticket, _from(now)))
            self._running[record.place] = _Running(task, ticket)

    def commits(self) -> dict[Partition, Commit]:
        return {partition: each.commit() for partition, each in self._progress.items()}

    async def revoke(self) -> dict[Partition, Commit]:
        """Give up every partition, and return their last commits. Calls in flight carry on."""
        commits = self.commits()
        self.backlog, self._progress = Backlog(), {}
        self._room.set()
        await self._drop_queueing()
        return commits

    async def stop(self) -> None:
        """Begin no more. Calls in flight carry on."""
        self._stopped = True
        await self._drop_queueing()

    def fail(self, error: Exception) -> None:
        self._stopped = True
        if not self.fault.done():
            self.fault.set_result(error)

    async def _drop_queueing(self) -> None:
        """A question that waits for its model is left to whoever reads it next."""
        tasks = [each.task for each in self._running.values() if each.ticket.is_queueing]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _handle(self, place: Place, question: Question, ticket: Ticket, clock: Clock) -> None:
        working = ExitStack()
        working.callback(self._make_room)
        try:
            began = clock()
            answer = await self._worker.answer(question, ticket, clock)
            async with self._deliveries:
                working.close()
                if len(self._running) > 1:
                    left = question.answer_by.timestamp() - clock().timestamp()
                    # Behind a backlog, time spent on small transactions delays every question.
                    took = math.inf if self.backlog else (clock() - began).total_seconds()
                    await self._batcher.join(took=took, left=left)
                await self._deliver(answer)
            self._answered(place)
            self._on_answer(question, answer, (clock() - began).total_seconds())
        except Exception as error:
            # Its offset stays open, so the next worker reads it again.
            self.fail(error)
        finally:
            del self._running[place]
            working.close()

    def _make_room(self) -> None:
        self._working -= 1
        self.begin_next()

    def _answered(self, place: Place) -> None:
        if progress := self._progress.get(place.partition):
            progress.answered(place.offset)
            if progress.is_scattered:
                self.backlog.oldest_first.add(place.partition)
            else:
                self.backlog.oldest_first.discard(place.partition)

    def _read(self, record: Record) -> Question | None:
        try:
            event = decode_stage_event(record.value, record.headers)
        except UnreadableError as error:
            problem = error.code
        else:
            if isinstance(event, Question) and isinstance(event, self._worker.question_type):
                return event
            problem = "wrong_event"
        where = (*record.place.partition, record.place.offset)
        log.error("Skipped the record at %s[%d]@%d, which cannot be read: %s.", *where, problem)
        return None


def _from(start: datetime) -> Clock:
    """A clock that goes on from a trusted time, whatever happens to the wall clock."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    return lambda: start + timedelta(seconds=loop.time() - began)
