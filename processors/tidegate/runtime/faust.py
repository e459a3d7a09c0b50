"""Hosts one model worker on Faust, at least once. No other file imports Faust.

It commits for itself (see `progress`). Faust's own acks are off, because it acks the records that
it skips during a rebalance, and can then commit past a running task.
"""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import faust
from aiokafka import OffsetAndMetadata, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError
from faust.auth import OAuthCredentials, SASLCredentials, SSLCredentials
from faust.transport.drivers import aiokafka as driver

from tidegate.errors import TidegateError
from tidegate.events import keys
from tidegate.events.codec import Codec
from tidegate.events.models import Answer
from tidegate.kafka.catalogue import Topics
from tidegate.kafka.cluster import TIMEOUT_SECONDS, Cluster
from tidegate.kafka.connection import Connection
from tidegate.models import Worker
from tidegate.models.base import fault
from tidegate.runtime.answering import Answering, OnAnswer
from tidegate.runtime.backlog import Partition, Place, Record
from tidegate.runtime.clock import Clock, UntrustedClockError
from tidegate.runtime.fetching import FetchWatch, Reach
from tidegate.runtime.observer import Phase
from tidegate.runtime.progress import Commit
from tidegate.settings import Settings

__all__ = ["host"]

_ANSWERS = "answers"
_COMMIT_SECONDS = 0.5
_BUFFERED_RECORDS = 2048
_LEAVE_SECONDS = 5.0
_LOOK_SECONDS = 5.0
# How long the rounds of commits may stall before the group gives the partitions to another worker.
_STALL_SECONDS = 300.0

T = TypeVar("T")
OnBeat = Callable[[int, int, int], None]
"""Takes the questions begun, those that wait in the backlog, and the calls ended so far."""


async def host(
    settings: Settings,
    worker: Worker[Any, Any],
    *,
    ready: Callable[[], None] = lambda: None,
    stop: asyncio.Event | None = None,
    on_answer: OnAnswer = lambda question, answer, seconds: None,
    on_beat: OnBeat = lambda in_flight, queued, calls_ended: None,
    on_phase: Callable[[Phase], None] = lambda phase: None,
) -> None:
    """Start the worker, answer its stage's questions until told to stop, drain, and close it.

    Without `stop`, SIGTERM and SIGINT stop it. `ready` is called once it has joined its group.
    `on_answer` follows each delivery, and `on_beat` each round of commits: twice a second, unless
    the event loop, a commit or the consumer is stuck. A fault raises `TidegateError`, and the
    process should then end: what was not answered is read again. While its clock disagrees with
    the broker's, it stays out of its group.
    """
    async with AsyncExitStack() as stack:
        if stop is None:
            stop, loop = asyncio.Event(), asyncio.get_running_loop()
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stop.set)
                stack.callback(loop.remove_signal_handler, number)
        # Faust would wait in silence for a missing topic or a wrong password.
        cluster = await asyncio.to_thread(Cluster, settings, worker.stage)
        await asyncio.to_thread(cluster.layout, worker.stage)
        await stack.enter_async_context(worker)
        clock = Clock(cluster, settings.kafka.clock_tolerance)
        stack.push_async_callback(asyncio.to_thread, clock.close)
        ready_once = cache(ready)

        def joined() -> None:
            on_phase("running")
            ready_once()

        while await _wait_for_clock(clock, stop, on_phase):
            member = _Host(settings, worker, clock, on_answer)
            await member.run(stop, joined, on_beat)
            if not member.clock_failed.is_set():
                return


async def _wait_for_clock(
    clock: Clock, stop: asyncio.Event, on_phase: Callable[[Phase], None]
) -> bool:
    """False if it is told to stop first."""
    while not stop.is_set():
        try:
            clock.now()
        except UntrustedClockError as error:
            if error.is_wrong:
                on_phase("wrong_clock")
            await asyncio.sleep(0.1)
        else:
            return True
    return False


class _Host:
    """One stay in the group."""

    def __init__(
        self, settings: Settings, worker: Worker[Any, Any], clock: Clock, on_answer: OnAnswer
    ) -> None:
        topics = Topics(settings)
        self.clock_failed = asyncio.Event()
        self._clock = clock
        self._worker = worker
        self._answers = topics.name(_ANSWERS)
        self._codec = Codec()
        self._drain_seconds = settings.kafka.drain_timeout.total_seconds()
        self._answering = Answering(
            worker,
            now=self._now,
            last_commit=lambda partition: self._app.consumer.last_commit(partition),
            deliver=self._deliver,
            on_answer=on_answer,
        )
        self._committed: dict[Partition, Commit] = {}
        self._fetching = FetchWatch()
        self._app = _app(settings, worker.stage)
        inputs = map(topics.name, topics.inputs(worker.stage))
        topic = self._app.topic(*inputs, acks=False, allow_empty=True)
        self._app.agent(topic, name=worker.stage, concurrency=1)(self._agent)
        self._app.on_partitions_revoked.connect(self._revoked, weak=False)

    async def run(self, stop: asyncio.Event, ready: Callable[[], None], on_beat: OnBeat) -> None:
        watched: list[asyncio.Future[Any]] = [
            serving := asyncio.create_task(self._serve(ready, on_beat)),
            asyncio.create_task(self._app.wait_for_stopped()),
            asyncio.create_task(self._watch_fetching()),
            asyncio.create_task(stop.wait()),
            asyncio.create_task(self.clock_failed.wait()),
            self._answering.fault,
        ]
        try:
            await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)
            await self._answering.stop()
            if self._answering.tasks and not self._error(serving):
                await asyncio.wait(self._answering.tasks, timeout=self._drain_seconds)
            error = self._error(serving)
        finally:
            await self._leave(watched)
        if error:
            raise TidegateError(
                f"The {self._worker.stage} stage stopped on {fault(error)}. "
                "Start it again: the questions that it had not answered are still on their topic."
            )

    def _now(self) -> datetime | None:
        try:
            return self._clock.now()
        except Exception as error:
            # Any other error is raised again, with its own message, once the group is left.
            if not isinstance(error, UntrustedClockError) or error.is_wrong:
                self.clock_failed.set()
            return None

    def _error(self, serving: asyncio.Task[None]) -> BaseException | None:
        if self._answering.fault.done():
            return self._answering.fault.result()
        return self._app.crash_reason or (serving.exception() if serving.done() else None)

    async def _serve(self, ready: Callable[[], None], on_beat: OnBeat) -> None:
        await self._app.start()
        if not self._app.should_stop:
            ready()
        answering = self._answering
        while not self._app.should_stop:
            if self._now():
                answering.begin_next()
            await self._commit(answering.commits())
            await self._app.consumer.stay_in_group()
            if not self._fetching.has_stopped:
                on_beat(len(answering.tasks), len(answering.backlog), self._worker.calls_ended)
            await asyncio.sleep(_COMMIT_SECONDS)

    async def _watch_fetching(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            reaches: dict[Partition, Reach] = {}
            # It cannot tell while it starts, in a rebalance, or with the broker away. A restart
            # would mend none of those.
            with suppress(Exception):
                reaches = await self._app.consumer.reaches()
            self._fetching.look(reaches, is_busy=bool(self._answering.backlog))

    async def _leave(self, watched: list[asyncio.Future[Any]]) -> None:
        await self._answering.stop()
        tasks = [*watched, *self._answering.tasks]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_LEAVE_SECONDS)
        # With the broker away, either would wait for its return.
        for step in (lambda: self._commit(self._answering.commits()), self._app.stop):
            with suppress(TimeoutError, KafkaError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await step()

    async def _agent(self, stream: Any) -> None:
        events: AsyncIterator[Any] = stream.noack().events()
        try:
            async for event in events:
                message = event.message
                place = Place((message.topic, message.partition), message.offset)
                record = Record(place, message.value or b"", dict(message.headers or ()))
                await self._answering.take(record)
        except Exception as error:
            # Faust would start the agent again after this record, and the question would be lost.
            self._answering.fail(error)

    async def _deliver(self, answer: Answer) -> None:
        value, headers = self._codec.encode(answer, _ANSWERS)
        key = keys.router_key(answer.request_key).encode()
        await self._app.producer.send_and_wait(self._answers, key, value, None, None, headers)

    async def _commit(self, commits: Mapping[Partition, Commit]) -> None:
        committed = self._committed
        moved = {at: commit for at, commit in commits.items() if commit != committed.get(at)}
        if moved and await self._app.consumer.commit_offsets(moved):
            committed.update(moved)

    async def _revoked(self, *_: Any, **__: Any) -> None:
        await self._commit(await self._answering.revoke())
        self._committed = {}


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        """Faust reads committed records only with its own transactions on, and has no setting."""
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer


class _Consumer(driver.Consumer):
    """What Faust does not offer is asked of aiokafka's consumer, on the thread that it runs in."""

    def _new_consumer_thread(self) -> Any:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def _in_thread(self, action: Callable[[Any], Awaitable[T]]) -> T:
        thread: Any = self._thread
        result: T = await thread.call_thread(action, thread._ensure_consumer())
        return result

    async def commit_offsets(self, offsets: Mapping[Partition, Commit]) -> bool:
        async def commit(consumer: Any) -> bool:
            try:
                await consumer.commit(
                    {TopicPartition(*at): OffsetAndMetadata(*to) for at, to in offsets.items()}
                )
            except (CommitFailedError, IllegalStateError):  # The group has moved on.
                return False
            return True

        return await self._in_thread(commit)

    async def last_commit(self, partition: Partition) -> Commit:
        async def fetch(consumer: Any) -> Commit:
            asked = TopicPartition(*partition)
            found = (await consumer._coordinator.fetch_committed_offsets([asked])).get(asked)
            return Commit(found.offset, found.metadata or "") if found else Commit()

        return await self._in_thread(fetch)

    async def reaches(self) -> dict[Partition, Reach]:
        async def ask(consumer: Any) -> dict[Partition, Reach]:
            ends = await consumer.end_offsets(list(consumer.assignment()))
            return {at: Reach(await consumer.position(at), end) for at, end in ends.items()}

        # Not through Faust's queue of calls, where commits could come to wait behind this one.
        thread: Any = self._thread
        asked = asyncio.run_coroutine_threadsafe(ask(thread._ensure_consumer()), thread.thread_loop)
        return await asyncio.wait_for(asyncio.wrap_future(asked), TIMEOUT_SECONDS)

    async def stay_in_group(self) -> None:
        """aiokafka leaves the group if nothing is fetched, which a full backlog can long delay."""

        async def touch(consumer: Any) -> None:
            with consumer._subscription.fetch_context():
                pass

        await self._in_thread(touch)

    async def perform_seek(self) -> None:
        """Faust drops what it fetches during a rebalance, then rewinds only to offsets above 0."""
        await super().perform_seek()
        if unread := [tp for tp in self.assignment() if not self._read_offset.get(tp)]:
            for tp, offset in (await self.earliest_offsets(*unread)).items():
                await self.seek(tp, offset)

    async def verify_all_partitions_active(self) -> None:
        """Faust's watchdog takes a long draft for a stuck stream."""


class _App(faust.App):
    async def on_first_start(self) -> None:
        """There are no tables, so it needs no folders."""


def _app(settings: Settings, stage: str) -> Any:
    connection = Connection(settings, stage)
    session = settings.kafka.session_timeout.total_seconds()
    app: Any = _App(
        Topics(settings).group(stage),
        broker=[f"kafka://{each.strip()}" for each in connection.bootstrap_servers.split(",")],
        broker_client_id=connection.client_id,
        broker_credentials=_credentials(connection),
        broker_session_timeout=session,
        broker_heartbeat_interval=session / 10,
        broker_request_timeout=max(90, session),
        broker_max_poll_interval=_STALL_SECONDS + session,
        broker_max_poll_records=_BUFFERED_RECORDS // 4,
        producer_compression_type=settings.kafka.compression,
        stream_buffer_maxsize=_BUFFERED_RECORDS,
        stream_wait_empty=False,
        stream_recovery_delay=0,
        consumer_auto_offset_reset="earliest",
        key_serializer="raw",
        value_serializer="raw",
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        loop=asyncio.get_running_loop(),
    )
    app.transport.Consumer = _Consumer
    return app


def _credentials(connection: Connection) -> Any:
    sasl, context = connection.sasl, connection.ssl_context
    if sasl is None:
        return SSLCredentials(context) if context else None
    if sasl.mechanism == "OAUTHBEARER":
        return OAuthCredentials(oauth_cb=connection.token_provider(), ssl_context=context)
    return SASLCredentials(
        username=sasl.username,
        password=connection.password,
        ssl_context=context,
        mechanism=sasl.mechanism,
    )
