"""Keeps the board current. It joins no consumer group, and starts near the end of long topics."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from tidegate.client import AsyncFeed, Record
from tidegate.client.errors import BarredError
from tidegate.client.link import Link
from tidegate.console.board import Board
from tidegate.errors import TidegateError
from tidegate.events.admitted import AdmittedRequest
from tidegate.events.audit import ResultEntry
from tidegate.events.erasure import Erased
from tidegate.settings.console import ConsoleSettings

log = logging.getLogger("tidegate.console")

T = TypeVar("T")

_HISTORY = ("results", "audit")
# Only this topic has the text of a request that waited for nobody.
_MESSAGES = "admitted"
# A first guess at how many offsets of `audit` a request takes, transaction markers included.
_OFFSETS_A_REQUEST = 16
# A record bears its worker's time, and a request's arrival the broker's.
_CLOCK_SLACK = timedelta(minutes=1)
_CHECK_SECONDS = 5
_RETRY_SECONDS = 2
_RECORDS_A_TURN = 100


class Reader:
    def __init__(self, link: Link, board: Board, settings: ConsoleSettings) -> None:
        self._link = link
        self._board = board
        self._settings = settings
        self._stalled: set[str] = set()
        self._loaded: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def problem(self) -> str | None:
        """Why the board may be stale. It is for any viewer, so the details go to the log."""
        if any(task.done() for task in self._tasks):
            return "The console has stopped reading a topic, and must be restarted."
        if self._stalled:
            return "The console cannot read from Kafka. What you see may be out of date."
        return None

    @property
    def loading(self) -> bool:
        """Whether history is still being read, so that figures and timelines are incomplete."""
        return not self._loaded.issuperset((*_HISTORY, _MESSAGES))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On entry the inbox is complete. History goes on loading."""
        async with (
            AsyncFeed[Any](self._link, "approvals", from_start=True) as approvals,
            AsyncFeed[Any](self._link, "erasures", from_start=True) as erasures,
        ):
            await self._catch_up(erasures)
            await self._catch_up(approvals)
            # A missing topic, or a missing right to it, must stop the start and not only stall.
            for topic in _HISTORY:
                await self._link.partitions(topic)
            work = (
                self._persist("approvals", partial(self._follow, approvals)),
                self._persist("erasures", partial(self._follow, erasures)),
                self._read_history(),
                self._watch(approvals),
            )
            self._tasks = [asyncio.create_task(each) for each in work]
            try:
                yield
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _read_history(self) -> None:
        since = await self._persist("history", self._history_start)
        async with asyncio.TaskGroup() as group:
            for topic in _HISTORY:
                group.create_task(self._persist(topic, partial(self._read, topic, since)))
            group.create_task(self._read_messages(since))

    async def _read_messages(self, since: datetime) -> None:
        """An approver's rights on Kafka are enough for a console, and do not include this topic."""
        try:
            await self._persist(_MESSAGES, partial(self._read, _MESSAGES, since))
        except BarredError:
            log.warning(
                "This Kafka user may not read %s, so the console shows a request's message only "
                "if it waited for a person.",
                self._link.topics.name(_MESSAGES),
            )
            self._loaded.add(_MESSAGES)

    async def _history_start(self) -> datetime:
        """A time that has the latest `max_requests` after it, found by looking ever further back.

        No count of offsets will do: a steady trickle has far more transaction markers than a burst.
        """
        most, window_start = self._settings.max_requests, datetime.now(UTC) - self._settings.window
        offsets, read_before = _OFFSETS_A_REQUEST * most, -1
        while True:
            arrivals: list[datetime] = []
            read = 0
            async with AsyncFeed[Any](
                self._link, "audit", until_end=True, since=window_start, last=offsets
            ) as feed:
                while batch := await feed.catch_up():
                    read += len(batch)
                    arrivals += filter(None, map(_arrival, batch))
                    await asyncio.sleep(0)
            if len(arrivals) >= most:
                return max(window_start, sorted(arrivals)[-most] - _CLOCK_SLACK)
            if read <= read_before:
                return window_start
            offsets, read_before = offsets * 4, read

    async def _read(self, topic: str, since: datetime) -> None:
        async with AsyncFeed[Any](self._link, topic, from_start=True, since=since) as feed:
            await self._persist(topic, partial(self._catch_up, feed))
            self._loaded.add(topic)
            await self._persist(topic, partial(self._follow, feed))

    async def _catch_up(self, feed: AsyncFeed[Any]) -> None:
        while batch := await feed.catch_up():
            for record in batch:
                self._take(record)
            await asyncio.sleep(0)

    async def _follow(self, feed: AsyncFeed[Any]) -> None:
        while True:
            for _ in range(_RECORDS_A_TURN):
                self._take(await anext(feed))
            await asyncio.sleep(0)  # A backlog must not keep pages waiting.

    async def _persist(self, what: str, work: Callable[[], Awaitable[T]]) -> T:
        """Do the work, and try again for as long as Kafka is the trouble."""
        while True:
            try:
                return await work()
            except TidegateError as error:
                if what == _MESSAGES and isinstance(error, BarredError):
                    raise
                self._stall(what, error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._stalled.discard(what)
            except Exception as error:
                # To go on would show a wrong inbox as live. The message could quote a customer.
                log.error("Stopped reading %s: %s", what, type(error).__name__)
                raise

    async def _watch(self, feed: AsyncFeed[Any]) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            try:
                await feed.check()
                self._stalled.discard("broker")
            except TidegateError as error:
                self._stall("broker", error)

    def _stall(self, what: str, error: TidegateError) -> None:
        if what not in self._stalled:
            log.warning("%s", error)
        self._stalled.add(what)

    def _take(self, record: Record[Any]) -> None:
        board, problem = self._board, record.problem
        event: Any = record.event
        if problem is None:
            try:
                match record.topic:
                    case "approvals":
                        board.take_approval(event.approval_id if event else record.key or "", event)
                    case "erasures" if mark := Erased.of_key(record.key):
                        board.take_erasure(mark)
                    case "results":
                        board.take_result(event)
                    case "audit":
                        board.take_audit(event)
                    case "admitted" if isinstance(event, AdmittedRequest):
                        board.take_request(event)
            except ValidationError:
                problem = "This release does not know its kind of entry."
        if problem:
            place = f"{record.topic}/{record.partition}@{record.offset}"
            log.warning("Passed over %s: %s", place, problem)


def _arrival(record: Record[Any]) -> datetime | None:
    """When a request arrived, if this is the audit record of its end."""
    if record.event is None or '"kind":"result"' not in record.event.entry:
        return None
    try:
        entry = ResultEntry.model_validate_json(record.event.entry)
    except ValidationError:
        return None
    return entry.received_at if entry.final and entry.principal_id is not None else None
