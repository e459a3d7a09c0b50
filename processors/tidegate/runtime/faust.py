"""Hosts one model worker on Faust, at least once. No other file imports Faust.

Each question is a task. It holds one of `in_flight` slots while the worker has it, and ends once
the broker has its answer.
A partition's committed offset is that of its oldest open task. Faust's own acks are off, because
it acks the records that it skips during a rebalance, and can then commit past a running task.
"""

import asyncio
import logging
import signal
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import faust
from faust.auth import OAuthCredentials, SASLCredentials, SSLCredentials
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message

from tidegate.errors import TidegateError
from tidegate.events import keys
from tidegate.events.codec import Codec, UnreadableError, decode_stage_event
from tidegate.events.models import Answer, Question
from tidegate.kafka.catalogue import Topics
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.connection import Connection
from tidegate.models import Worker
from tidegate.models.base import fault
from tidegate.runtime.pace import Convoy
from tidegate.settings import Settings

__all__ = ["host"]

log = logging.getLogger("tidegate.kafka")

_ANSWERS = "answers"
_COMMIT_SECONDS = 0.5
_BUFFERED_RECORDS = 2048
_LEAVE_SECONDS = 5.0

OnAnswer = Callable[[Question, Answer, float], None]


async def host(
    settings: Settings,
    worker: Worker[Any, Any],
    *,
    ready: Callable[[], None] = lambda: None,
    stop: asyncio.Event | None = None,
    on_answer: OnAnswer = lambda question, answer, seconds: None,
    on_beat: Callable[[int], None] = lambda in_flight: None,
) -> None:
    """Start the worker, answer its stage's questions until told to stop, drain, and close it.

    Without `stop`, SIGTERM and SIGINT stop it. `ready` is called once it has joined its group.
    `on_answer` follows each delivery, and `on_beat` each round of commits: twice a second, unless
    the event loop or a commit is stuck. A fault raises `TidegateError`, and the process should
    then end: what was not answered is read again.
    """
    async with AsyncExitStack() as stack:
        if stop is None:
            stop, loop = asyncio.Event(), asyncio.get_running_loop()
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stop.set)
                stack.callback(loop.remove_signal_handler, number)
        # Faust would wait in silence for a missing topic or a wrong password.
        await asyncio.to_thread(lambda: Cluster(settings, worker.stage).layout(worker.stage))
        await stack.enter_async_context(worker)
        await _Host(settings, worker, on_answer).run(stop, ready, on_beat)


@dataclass
class _Progress:
    """One partition, under one assignment."""

    open: dict[int, None] = field(default_factory=dict)
    """The offsets that have no answer yet, oldest first."""
    end: int = 0
    committed: int | None = None

    @property
    def position(self) -> int:
        return next(iter(self.open), self.end)


class _Host:
    def __init__(self, settings: Settings, worker: Worker[Any, Any], on_answer: OnAnswer) -> None:
        topics = Topics(settings)
        self._worker = worker
        self._on_answer = on_answer
        self._answers = topics.name(_ANSWERS)
        self._codec = Codec()
        self._drain_seconds = settings.kafka.drain_timeout.total_seconds()
        in_flight = getattr(settings, worker.stage).in_flight
        self._slots, self._deliveries = asyncio.Semaphore(in_flight), asyncio.Semaphore(in_flight)
        self._convoy = Convoy()
        self._tasks: dict[tuple[TP, int], asyncio.Task[None]] = {}
        self._progress: dict[TP, _Progress] = {}
        self._draining = False
        self._fault: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._app = _app(settings, worker.stage)
        inputs = map(topics.name, topics.inputs(worker.stage))
        topic = self._app.topic(*inputs, acks=False, allow_empty=True)
        self._app.agent(topic, name=worker.stage, concurrency=1)(self._agent)
        self._app.on_partitions_revoked.connect(self._revoked, weak=False)

    async def run(
        self, stop: asyncio.Event, ready: Callable[[], None], on_beat: Callable[[int], None]
    ) -> None:
        watched: list[asyncio.Future[Any]] = [
            serving := asyncio.create_task(self._serve(ready, on_beat)),
            asyncio.create_task(self._app.wait_for_stopped()),
            asyncio.create_task(stop.wait()),
            self._fault,
        ]
        try:
            await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)
            self._draining = True
            if self._tasks and not self._error(serving):
                await asyncio.wait(self._tasks.values(), timeout=self._drain_seconds)
            error = self._error(serving)
        finally:
            await self._leave([*watched, *self._tasks.values()])
        if error:
            raise TidegateError(
                f"The {self._worker.stage} stage stopped on {fault(error)}. "
                "Start it again: the questions that it had not answered are still on their topic."
            )

    def _error(self, serving: asyncio.Task[None]) -> BaseException | None:
        if self._fault.done():
            return self._fault.result()
        return self._app.crash_reason or (serving.exception() if serving.done() else None)

    async def _serve(self, ready: Callable[[], None], on_beat: Callable[[int], None]) -> None:
        await self._app.start()
        if not self._app.should_stop:
            ready()
        while not self._app.should_stop:
            await self._commit()
            on_beat(len(self._tasks))
            await asyncio.sleep(_COMMIT_SECONDS)

    async def _leave(self, tasks: list[asyncio.Future[Any]]) -> None:
        self._draining = True
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_LEAVE_SECONDS)
        # With the broker away, either would wait for its return.
        for step in (self._commit, self._app.stop):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await step()

    async def _agent(self, stream: Any) -> None:
        events: AsyncIterator[Any] = stream.noack().events()
        async for event in events:
            assignment = self._progress
            await self._slots.acquire()
            if self._draining or assignment is not self._progress:
                self._slots.release()  # Whoever gets the partition next reads it again.
            else:
                self._begin(event.message)

    def _begin(self, message: Message) -> None:
        tp, offset = place = message.tp, message.offset
        progress = self._progress.setdefault(tp, _Progress())
        progress.open[offset], progress.end = None, offset + 1
        if place in self._tasks:
            # Read again after a rebalance. The first call is still running, and is paid for.
            self._slots.release()
        else:
            self._tasks[place] = asyncio.create_task(self._handle(message))

    async def _handle(self, message: Message) -> None:
        slot = ExitStack()
        slot.callback(self._slots.release)
        try:
            if question := self._read(message):
                await self._answer(question, slot)
            if progress := self._progress.get(message.tp):
                progress.open.pop(message.offset, None)
        except Exception as error:
            # The offset stays open, so nothing after it is ever committed.
            if not self._fault.done():
                self._fault.set_result(error)
        finally:
            del self._tasks[message.tp, message.offset]
            slot.close()

    def _read(self, message: Message) -> Question | None:
        try:
            event = decode_stage_event(message.value, dict(message.headers or ()))
        except UnreadableError as error:
            problem = error.code
        else:
            if isinstance(event, Question) and isinstance(event, self._worker.question_type):
                return event
            problem = "wrong_event"
        place = (message.topic, message.partition, message.offset)
        log.error("Skipped the record at %s[%d]@%d, which cannot be read: %s.", *place, problem)
        return None

    async def _answer(self, question: Question, slot: ExitStack) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        answer = await self._worker.answer(question)
        value, headers = self._codec.encode(answer, _ANSWERS)
        key = keys.router_key(answer.request_key).encode()
        async with self._deliveries:
            slot.close()
            if len(self._tasks) > 1:
                left = question.answer_by.timestamp() - time.time()
                await self._convoy.join(took=loop.time() - began, left=left)
            await self._app.producer.send_and_wait(self._answers, key, value, None, None, headers)
        self._on_answer(question, answer, loop.time() - began)

    async def _commit(self) -> None:
        progress = self._progress
        moved = {tp: at.position for tp, at in progress.items() if at.position != at.committed}
        if moved and await self._app.consumer.commit_offsets(moved):
            for tp, offset in moved.items():
                progress[tp].committed = offset

    async def _revoked(self, *_: Any, **__: Any) -> None:
        """Running tasks carry on, so that a slow one holds up no rebalance."""
        await self._commit()
        self._progress = {}


class _Consumer(driver.Consumer):
    async def commit_offsets(self, offsets: Mapping[TP, int]) -> bool:
        owned = {tp: offset for tp, offset in offsets.items() if tp in self.assignment()}
        return bool(owned) and await self._commit(owned)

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
    timer = getattr(settings.timing, f"{stage}_timeout").total_seconds()
    app: Any = _App(
        Topics(settings).group(stage),
        broker=[f"kafka://{each.strip()}" for each in connection.bootstrap_servers.split(",")],
        broker_client_id=connection.client_id,
        broker_credentials=_credentials(connection),
        broker_session_timeout=session,
        broker_heartbeat_interval=session / 10,
        broker_request_timeout=max(90, session),
        # Fetching goes on during calls, and pauses only while every slot and the buffer are full.
        # That ends within the questions' timer, since an expired one takes no time.
        broker_max_poll_interval=min(2 * timer + session, 2_000_000),
        broker_max_poll_records=_BUFFERED_RECORDS // 4,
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
