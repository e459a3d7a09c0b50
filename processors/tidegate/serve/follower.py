"""Keeps the index current, and wakes whoever waits. It joins no consumer group.

`results` is read twice over: from now on, and its backlog beside that. So a server answers for
new requests at once, however long the topic is.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from tidegate.client import AsyncFeed, Record
from tidegate.client.link import Link
from tidegate.errors import TidegateError
from tidegate.events import Approval, CommandResult, Result
from tidegate.events.admitted import AdmittedRequest
from tidegate.events.erasure import Erased
from tidegate.serve.index import Index, owner

log = logging.getLogger("tidegate.serve")

_CHECK_SECONDS = 5
_RETRY_SECONDS = 2
_RECORDS_A_TURN = 100
# How far back a new process reads the topics of which only the recent part matters.
_RECENT = timedelta(days=1)
_RECENT_OFFSETS = {"command-results": 20_000, "admitted": 100_000}


class Follower:
    """Of `results`, only the keys that start with `prefix` are read."""

    def __init__(
        self, link: Link, index: Index, topics: Collection[str], prefix: bytes = b""
    ) -> None:
        self.loaded = asyncio.Event()
        self._link = link
        self._index = index
        self._topics = topics
        self._prefix = prefix
        self._listeners: dict[Hashable, list[Callable[[Any], None]]] = {}
        self._stalled: set[str] = set()
        self._failed = False

    @property
    def problem(self) -> str | None:
        """Why the index may be stale. It is for any caller, so the details go to the log."""
        if self._failed:
            return "The server has stopped reading a topic, and must be restarted."
        return "The server cannot read from Kafka." if self._stalled else None

    @contextmanager
    def listening(self, topic: str, key: Hashable, hear: Callable[[Any], None]) -> Iterator[None]:
        """`key` is a request's or a command's id, the `owner` of results, or a tenant."""
        listeners = self._listeners.setdefault((topic, key), [])
        listeners.append(hear)
        try:
            yield
        finally:
            listeners.remove(hear)
            if not listeners:
                del self._listeners[topic, key]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On entry the approvals are complete, and no new record can be missed."""
        async with AsyncExitStack() as stack:
            topics = [*self._topics, *["erasures"] * ("results" in self._topics)]
            feeds = {name: await stack.enter_async_context(self._feed(name)) for name in topics}
            for name in {"approvals", "command-results", "erasures"} & feeds.keys():
                await self._catch_up(feeds[name])
            jobs = {name: partial(self._follow, feed) for name, feed in feeds.items()}
            jobs["broker"] = partial(self._tend, next(iter(feeds.values())))
            if "results" in feeds:
                jobs["backlog"] = partial(self._load)
            else:
                self.loaded.set()
            tasks = [asyncio.create_task(self._persist(*job)) for job in jobs.items()]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def _feed(self, topic: str, *, backlog: bool = False) -> AsyncFeed[Any]:
        if last := _RECENT_OFFSETS.get(topic):
            since = datetime.now(UTC) - _RECENT
            return AsyncFeed(self._link, topic, from_start=True, since=since, last=last)
        if topic in ("approvals", "erasures"):
            return AsyncFeed(self._link, topic, from_start=True)
        return AsyncFeed(self._link, topic, until_end=backlog, wanted=self._is_wanted)

    def _is_wanted(self, key: bytes | None) -> bool:
        return (key or b"").startswith(self._prefix)

    async def _persist(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await job()
            except TidegateError as error:
                if name not in self._stalled:
                    log.warning("%s", error)
                self._stalled.add(name)
                await asyncio.sleep(_RETRY_SECONDS)
                if name != "broker":  # A quiet topic gives no sign that it has recovered.
                    self._stalled.discard(name)
            except Exception as error:
                # To go on would give stale answers as current. The message could quote a customer.
                log.error("Stopped reading %s: %s", name, type(error).__name__)
                self._failed = True
                raise

    async def _follow(self, feed: AsyncFeed[Any]) -> None:
        while True:
            for _ in range(_RECORDS_A_TURN):
                self._take(await anext(feed), live=True)
            await asyncio.sleep(0)  # A backlog must not keep callers waiting.

    async def _load(self) -> None:
        async with self._feed("results", backlog=True) as feed:
            await self._catch_up(feed)
        self.loaded.set()

    async def _catch_up(self, feed: AsyncFeed[Any]) -> None:
        while batch := await feed.catch_up():
            for count, record in enumerate(batch):
                self._take(record, live=False)
                if count % _RECORDS_A_TURN == 0:
                    await asyncio.sleep(0)

    async def _tend(self, feed: AsyncFeed[Any]) -> None:
        """A feed that has lost Kafka only falls silent, so ask. Also trim the index."""
        retention = self._link.topics["results"].retention
        assert retention is not None
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await feed.check()
            self._stalled.discard("broker")
            while self._index.forget(datetime.now(UTC) - retention):  # noqa: ASYNC110
                await asyncio.sleep(0)

    def _take(self, record: Record[Any], *, live: bool) -> None:
        if record.problem:
            where = f"{record.topic}/{record.partition}@{record.offset}"
            log.warning("Passed over %s: %s", where, record.problem)
            return
        match event := record.event:
            case Result():
                self._index.take_result(record, live=live)
                if live:
                    self._wake("results", event.request_id, event)
                    self._wake("results", owner(event.tenant, event.principal_id), event)
            case CommandResult():
                self._index.take_answer(event)
                self._wake("command-results", event.command_id, event)
            case AdmittedRequest() if event.requester:
                self._index.take_receipt(
                    event.requester, event.envelope.request_id, event.source.at
                )
            case Approval():
                self._index.take_approval(record)
                self._wake("approvals", event.tenant, event)
            case None if record.topic == "approvals":
                self._index.take_approval(record)
            case None if mark := Erased.of_key(record.key):
                self._index.take_erasure(mark)

    def _wake(self, topic: str, key: Hashable, event: object) -> None:
        for hear in self._listeners.get((topic, key), ()):
            hear(event)
