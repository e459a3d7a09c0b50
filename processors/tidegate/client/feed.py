"""Reading a topic: committed records only, with no consumer group, so no worker is disturbed."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Self, TypeVar, cast

from aiokafka.partitioner import DefaultPartitioner

from tidegate.client.errors import BrokerError
from tidegate.client.link import Link
from tidegate.errors import TidegateError
from tidegate.events.base import Event
from tidegate.events.codec import EVENT_HEADER, UnreadableError, decode_stage_event
from tidegate.kafka.reader import read_headers

E = TypeVar("E", bound=Event)

_STALL_SECONDS = 60
_CHECK_SECONDS = 5
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_MS = 253_402_300_799_000


@dataclass(frozen=True)
class Record(Generic[E]):
    """`event` is None for a tombstone, and for an unreadable record, which has a `problem`.

    `topic` has no prefix, and `headers` never holds `authorization`.
    """

    topic: str
    partition: int
    offset: int
    at: datetime
    key: str | None
    headers: dict[str, bytes]
    event: E | None
    problem: str | None = None


class AsyncFeed(Generic[E]):
    """A topic's records, in order within each partition. "Now" is when `async with` enters."""

    def __init__(
        self,
        link: Link,
        topic: str,
        *,
        from_start: bool = False,
        until_end: bool = False,
        since: datetime | None = None,
        last: int | None = None,
        key: str | None = None,
        wanted: Callable[[bytes], bool] = lambda key: True,
    ) -> None:
        """`since` and `last` move the start up: to a time, and to that many offsets in all."""
        self._link = link
        self._since = since
        self._last = last
        self._topic = link.topics[topic]
        self._kind = self._topic.event_type
        self._from_start = from_start or until_end
        self._until_end = until_end
        self._key = None if key is None else key.encode()
        self._wanted = wanted
        self._consumer: Any = None
        self._partitions: list[Any] = []
        self._behind: dict[int, int] = {}
        self._moved_at: float | None = None
        self._ready: deque[Record[E]] = deque()

    async def __aenter__(self) -> Self:
        partitions = await self._link.partitions(self._topic.name)
        if self._key is not None:
            partitions = [DefaultPartitioner()(self._key, partitions, partitions)]
        self._partitions = partitions
        self._fetcher = self._link.fetcher(self._topic.name)
        consumer = self._consumer = self._link.consumer()
        try:
            async with self._link.doing(f"read {self._topic.full_name}"):
                await consumer.start()
                ends = await self._ends(partitions)
                starts = await self._starts(ends) if self._from_start else ends
                await self._fetcher.open({part.partition: at for part, at in starts.items()})
        except BaseException:
            await self.__aexit__()
            raise
        self._behind = {part.partition: end for part, end in ends.items() if starts[part] < end}
        return self

    async def __aexit__(self, *_: object) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            # aiokafka lets out the cancellation of a task of its own that had not yet begun.
            await asyncio.gather(consumer.stop(), self._fetcher.close(), return_exceptions=True)

    async def _ends(self, partitions: list[Any]) -> dict[Any, int]:
        if not self._from_start:
            return dict(await self._consumer.end_offsets(partitions))
        # The committed end stops at any open transaction, and would hide what committed after it.
        probe = self._link.consumer("read_uncommitted")
        try:
            await probe.start()
            return dict(await probe.end_offsets(partitions))
        finally:
            await asyncio.gather(probe.stop(), return_exceptions=True)

    async def _starts(self, ends: dict[Any, int]) -> dict[Any, int]:
        starts = dict(await self._consumer.beginning_offsets(list(ends)))
        held = [partition for partition, end in ends.items() if starts[partition] < end]
        if held and self._since is not None:
            moment = max(int(self._since.timestamp() * 1000), 0)
            # Asked first, so that nothing committed between the two questions is passed over.
            committed = await self._consumer.end_offsets(held)
            found = await self._consumer.offsets_for_times(dict.fromkeys(held, moment))
            starts |= {p: found[p].offset if found[p] else committed[p] for p in held}
        if self._last is not None:
            starts |= {p: max(starts[p], ends[p] - self._last // len(held)) for p in held}
        return starts

    async def check(self) -> None:
        """Raise `BrokerError` unless Kafka answers. A feed that has lost it only falls silent."""
        consumer = self._opened()
        async with self._link.doing(f"read {self._topic.full_name}", _CHECK_SECONDS):
            await consumer.end_offsets(self._partitions)

    def _opened(self) -> Any:
        if self._consumer is None:
            raise TidegateError("The feed is not open. Read it inside its `with` block.")
        return self._consumer

    @property
    def caught_up(self) -> bool:
        """Whether all that the topic held on entry has been handed out."""
        return self._consumer is not None and not self._behind and not self._ready

    async def catch_up(self) -> "list[Record[E]]":
        """The next batch of what the topic held on entry. It is empty once there is no more."""
        while self._behind and not self._ready:
            await self._fetch()
        batch = list(self._ready)
        self._ready.clear()
        return batch

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Record[E]:
        while not self._ready:
            if self._until_end and self.caught_up:
                raise StopAsyncIteration
            await self._fetch()
        return self._ready.popleft()

    async def _fetch(self) -> None:
        self._opened()
        doing = f"read {self._topic.full_name}"
        async with self._link.doing(doing, None):
            messages, positions = await self._fetcher.peek()
        wanted = [message for message in messages if self._is_wanted(message)]
        if self._link.codec_blocks and wanted:
            self._ready += await asyncio.to_thread(list, map(self._record, wanted))
        else:
            self._ready += map(self._record, wanted)
        self._fetcher.advance()
        moved = self._behind.keys() & positions.keys()
        self._behind = {n: end for n, end in self._behind.items() if positions.get(n, 0) < end}
        if moved or self._moved_at is None or not self._behind:
            self._moved_at = time.monotonic()
        elif time.monotonic() - self._moved_at > _STALL_SECONDS:
            raise BrokerError(
                f"Could not {doing} to its end: Kafka stopped answering, or a transaction there "
                f"has been open for over {_STALL_SECONDS} s."
            )

    def _is_wanted(self, message: Any) -> bool:
        if self._until_end and message.offset() >= self._behind.get(message.partition(), 0):
            return False
        return self._key in (None, message.key()) and self._wanted(message.key())

    def _record(self, message: Any) -> Record[E]:
        key, value, (_, milliseconds) = message.key(), message.value(), message.timestamp()
        headers: dict[str, bytes] = {}
        event: Event | None = None
        problem = None
        try:
            headers = {
                name: content
                for name, content in read_headers(message).items()
                if content is not None and name.lower() != "authorization"
            }
            if value is None and (self._topic.compact or self._topic.name == "erasures"):
                pass
            elif self._kind:
                event = self._link.codec.decode(self._kind, value, headers)
            elif EVENT_HEADER in headers or not self._topic.compact:
                event = decode_stage_event(value, headers)
            else:
                problem = f"The record is a stage's own state, of {len(value):,} bytes."
        except UnreadableError as error:
            problem = str(error)
        return Record(
            topic=self._topic.name,
            partition=message.partition(),
            offset=message.offset(),
            at=_EPOCH + timedelta(milliseconds=min(max(milliseconds, 0), _LATEST_MS)),
            key=None if key is None else key.decode(errors="backslashreplace"),
            headers=headers,
            event=cast("E | None", event),
            problem=problem,
        )
