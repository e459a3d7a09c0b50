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
from tidegate.core.stage import UnavailableError
from tidegate.errors import TidegateError
from tidegate.events.base import Event
from tidegate.events.codec import EVENT_HEADER, UnreadableError, decode_stage_event

E = TypeVar("E", bound=Event)

_BATCH = 500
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
        self._behind: dict[Any, int] = {}
        self._positions: dict[Any, int] = {}
        self._moved_at = 0.0
        self._blocked = False
        self._ready: deque[Record[E]] = deque()

    async def __aenter__(self) -> Self:
        partitions = await self._link.partitions(self._topic.name)
        if self._key is not None:
            partitions = [DefaultPartitioner()(self._key, partitions, partitions)]
        consumer = self._consumer = self._link.consumer()
        try:
            async with self._link.doing(f"read {self._topic.full_name}"):
                await consumer.start()
                ends = await self._ends(partitions)
                starts = await self._starts(ends) if self._from_start else ends
                consumer.assign(partitions)
                for partition in partitions:
                    consumer.seek(partition, starts[partition])
        except BaseException:
            await self.__aexit__()
            raise
        self._behind = {part: end for part, end in ends.items() if starts[part] < end}
        return self

    async def __aexit__(self, *_: object) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            # aiokafka lets out the cancellation of a task of its own that had not yet begun.
            await asyncio.gather(consumer.stop(), return_exceptions=True)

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
            await consumer.end_offsets(list(consumer.assignment()))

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
        consumer = self._opened()
        doing = f"read {self._topic.full_name}"
        # A transaction's marker moves the position and wakes nobody, so the end needs polling.
        async with self._link.doing(doing, None):
            batches = await self._poll(consumer)
            positions = {part: await consumer.position(part) for part in self._behind}
        wanted = [
            message
            for part, messages in batches.items()
            for message in messages
            if self._key in (None, message.key)
            and self._wanted(message.key)
            and not (self._until_end and message.offset >= self._behind.get(part, 0))
        ]
        if self._link.codec_blocks and wanted:
            try:
                self._ready += await asyncio.to_thread(list, map(self._record, wanted))
            except UnavailableError:
                # What a registry's outage left undecoded must be fetched again.
                for part, messages in batches.items():
                    if messages:
                        consumer.seek(part, messages[0].offset)
                raise
        else:
            self._ready += map(self._record, wanted)
        self._behind = {part: end for part, end in self._behind.items() if positions[part] < end}
        if positions != self._positions or not self._behind:
            self._positions, self._moved_at = positions, time.monotonic()
        elif time.monotonic() - self._moved_at > _STALL_SECONDS:
            raise BrokerError(
                f"Could not {doing} to its end: Kafka stopped answering, or a transaction there "
                f"has been open for over {_STALL_SECONDS} s."
            )

    async def _poll(self, consumer: Any) -> Any:
        if not self._blocked:
            try:
                return await consumer.getmany(
                    timeout_ms=20 if self._behind else 1000, max_records=_BATCH
                )
            except UnicodeDecodeError:
                # aiokafka has dropped the records that came with it, so to go on would hide them.
                self._blocked = True
        raise TidegateError(
            f"A record on {self._topic.full_name} has a header whose name is not UTF-8, and this "
            "client cannot read past it. Follow the topic from now; `tidegate dead-letters list "
            "--code invalid_header` shows such requests and commands."
        )

    def _record(self, message: Any) -> Record[E]:
        headers = {
            name: value
            for name, value in message.headers
            if value is not None and name.lower() != "authorization"
        }
        event: Event | None = None
        problem = None
        try:
            if message.value is None and self._topic.compact:
                pass
            elif self._kind:
                event = self._link.codec.decode(self._kind, message.value, headers)
            elif EVENT_HEADER in headers or not self._topic.compact:
                event = decode_stage_event(message.value, headers)
            else:
                problem = f"The record is a stage's own state, of {len(message.value):,} bytes."
        except UnreadableError as error:
            problem = str(error)
        return Record(
            topic=self._topic.name,
            partition=message.partition,
            offset=message.offset,
            at=_EPOCH + timedelta(milliseconds=min(max(message.timestamp, 0), _LATEST_MS)),
            key=None if message.key is None else message.key.decode(errors="backslashreplace"),
            headers=headers,
            event=cast("E | None", event),
            problem=problem,
        )
