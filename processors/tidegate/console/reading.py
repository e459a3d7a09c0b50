"""Keeps the board current. It joins no consumer group, and starts near the end of long topics."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from tidegate.client import AsyncFeed, Record
from tidegate.client.link import Link
from tidegate.console.board import Board
from tidegate.errors import TidegateError
from tidegate.settings.console import ConsoleSettings

log = logging.getLogger("tidegate.console")

# How many offsets are read back at start-up for each request that the board can hold.
_OFFSETS_A_REQUEST = {"results": 2, "audit": 8}
_CHECK_SECONDS = 5
_RETRY_SECONDS = 2
_RECORDS_A_TURN = 100


class Reader:
    def __init__(self, link: Link, board: Board, settings: ConsoleSettings) -> None:
        self._link = link
        self._board = board
        self._settings = settings
        self._stalled: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def problem(self) -> str | None:
        """Why the board may be stale. It is for any viewer, so the details go to the log."""
        if any(task.done() for task in self._tasks):
            return "The console has stopped reading a topic, and must be restarted."
        if self._stalled:
            return "The console cannot read from Kafka. What you see may be out of date."
        return None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On entry the inbox is complete. History goes on loading."""
        async with AsyncExitStack() as stack:
            feeds = {}
            for topic in ("approvals", "command-results", "results", "audit"):
                feeds[topic] = await stack.enter_async_context(self._feed(topic))
            while batch := await feeds["approvals"].catch_up():
                for record in batch:
                    self._take(record)
            work = [self._follow(topic, feed) for topic, feed in feeds.items()]
            self._tasks = [asyncio.create_task(w) for w in (*work, self._watch(feeds["approvals"]))]
            try:
                yield
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)

    def _feed(self, topic: str) -> AsyncFeed[Any]:
        if each := _OFFSETS_A_REQUEST.get(topic):
            since = datetime.now(UTC) - self._settings.window
            last = each * self._settings.max_requests
            return AsyncFeed(self._link, topic, from_start=True, since=since, last=last)
        return AsyncFeed(self._link, topic, from_start=topic == "approvals")

    async def _follow(self, topic: str, feed: AsyncFeed[Any]) -> None:
        while True:
            try:
                for _ in range(_RECORDS_A_TURN):
                    self._take(await anext(feed))
                    self._stalled.discard(topic)
                await asyncio.sleep(0)  # A backlog must not keep pages waiting.
            except TidegateError as error:
                self._stall(topic, error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._stalled.discard(topic)
            except Exception as error:
                # To go on would show a wrong inbox as live. The message could quote a customer.
                log.error("Stopped reading %s: %s", topic, type(error).__name__)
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
                    case "command-results":
                        board.take_answer(event)
                    case "results":
                        board.take_result(event)
                    case "audit":
                        board.take_audit(event)
            except ValidationError:
                problem = "This release does not know its kind of entry."
        if problem:
            place = f"{record.topic}/{record.partition}@{record.offset}"
            log.warning("Passed over %s: %s", place, problem)
