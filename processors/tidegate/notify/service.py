"""The notifier as a process. All that it remembers is in Kafka, as keys of the `notices` topic.

One notifier sends at a time: the member of their group that holds the one partition of `layout`.
The others stand by. A mark is written after its notice went, so a crash can repeat a notice and
cannot lose one.
"""

import logging
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing
from datetime import UTC, datetime
from threading import Event
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, Producer

from tidegate.core.stage import UnavailableError
from tidegate.errors import InputError
from tidegate.events.approvals import Approval
from tidegate.events.codec import UnreadableError
from tidegate.kafka.catalogue import LAYOUT, milliseconds
from tidegate.kafka.cluster import DENIED, TIMEOUT_SECONDS, Cluster
from tidegate.kafka.reader import read_headers, read_to_end
from tidegate.kafka.registry import build_codec
from tidegate.notify.notifier import Notifier
from tidegate.notify.sending import open_service
from tidegate.runtime.supervisor import on_stop_signals
from tidegate.settings import Settings
from tidegate.settings.notify import NOTIFY
from tidegate.telemetry.monitor import Monitor, monitored

__all__ = ["run_notifier"]

log = logging.getLogger("tidegate.notify")

_APPROVALS, _NOTICES = "approvals", "notices"
_TURN_SECONDS = 0.5
_FLUSH_SECONDS = 5


class _LeadEndedError(Exception):
    """This notifier was told to stop, or another may be sending by now."""


def run_notifier(settings: Settings, ready: Callable[[], None]) -> None:
    """Run until SIGTERM or SIGINT. `ready` is called once it is in its group."""
    if not settings.notify:
        raise InputError("The desk has no `notify` section, so there is nobody to tell.")
    for entry in settings.notify:
        open_service(entry.url, settings.base_dir)
    stop = Event()
    with (
        monitored(settings, NOTIFY) as monitor,
        closing(_Service(settings, monitor, stop, ready)) as service,
        on_stop_signals(stop.set),
    ):
        service.run()


class _Service:
    def __init__(
        self, settings: Settings, monitor: Monitor, stop: Event, ready: Callable[[], None]
    ) -> None:
        self._settings, self._monitor, self._stop = settings, monitor, stop
        self._ready: Callable[[], None] | None = ready
        self._cluster = cluster = Cluster(settings, NOTIFY)
        self._partitions = cluster.layout(NOTIFY).partitions
        self._codec = build_codec(settings)
        self._is_leading = False
        self._write_error: KafkaError | None = None
        connection = cluster.connection.confluent()
        self._in_group = connection | {"group.id": cluster.topics.group(NOTIFY)}
        # While the broker is away, marks wait for it.
        patient = {"message.timeout.ms": 0, "queue.buffering.max.messages": 0}
        self._producer = Producer(connection | patient | {"enable.idempotence": True})
        session = milliseconds(settings.kafka.session_timeout)
        membership: dict[str, Any] = {
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": session,
            "heartbeat.interval.ms": session // 10,
            "enable.auto.commit": False,
        }
        self._member = Consumer(self._in_group | membership)
        self._member.subscribe(
            [cluster.topics.name(LAYOUT)], on_assign=self._assigned, on_revoke=self._revoked
        )

    def run(self) -> None:
        while not self._stop.is_set():
            self._poll(_TURN_SECONDS)
            if self._is_leading:
                self._lead()

    def close(self) -> None:
        self._member.close()

    def _lead(self) -> None:
        notifier = None
        try:
            notifier = Notifier(self._settings, self._marks(), self._keep, self._monitor.on_notice)
            self._follow(notifier)
        except _LeadEndedError:
            pass
        finally:
            if notifier:
                notifier.drain(
                    datetime.now(UTC), self._settings.kafka.drain_timeout.total_seconds()
                )
            self._producer.flush(_FLUSH_SECONDS)

    def _marks(self) -> set[str]:
        marks: set[str] = set()
        for messages in self._read(_NOTICES, self._beginnings()):
            for message in messages:
                (marks.discard if message.value() is None else marks.add)(_key(message))
        return marks

    def _follow(self, notifier: Notifier) -> None:
        # An old snapshot says `pending` of what has since been decided, so first read them all.
        positions = self._beginnings()
        for messages in self._read(_APPROVALS, positions):
            self._take(notifier, messages)
        notifier.caught_up()
        turned_at = 0.0
        for messages in self._read(_APPROVALS, positions, for_ever=True):
            self._take(notifier, messages)
            if time.monotonic() - turned_at >= _TURN_SECONDS:
                turned_at = time.monotonic()
                notifier.turn(datetime.now(UTC))

    def _take(self, notifier: Notifier, messages: list[Message]) -> None:
        for message in messages:
            try:
                notifier.take(_key(message), self._decode(message))
            except UnreadableError as error:
                where = (message.topic(), message.partition(), message.offset(), error.code)
                log.error("Skipped the record at %s[%d]@%d, which cannot be read: %s.", *where)

    def _decode(self, message: Message) -> Approval | None:
        while (value := message.value()) is not None:
            try:
                return self._codec.decode(Approval, value, read_headers(message))
            except UnavailableError as error:
                log.warning("%s", error)
                self._stop.wait(2)
                self._go_on()
        return None

    def _beginnings(self) -> dict[int, int]:
        return dict.fromkeys(range(self._partitions), OFFSET_BEGINNING)

    def _read(
        self, topic: str, positions: dict[int, int], *, for_ever: bool = False
    ) -> Generator[list[Message], None, None]:
        """Batches from `positions`, which it moves on, until it has caught up or `for_ever`."""
        name = self._cluster.topics.name(topic)
        properties = self._in_group | {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 250}
        ends = dict.fromkeys(positions, sys.maxsize if for_ever else 0)
        reading = read_to_end(properties, name, dict(positions), ends, patience=TIMEOUT_SECONDS)
        with closing(reading) as batches:
            for batch in batches:
                self._go_on()
                for _, error in batch.errors:
                    if error.code() in DENIED:
                        raise self._cluster.explain(error, f"read {name}")
                for number, messages in batch.records.items():
                    positions[number] = (messages[-1].offset() or 0) + 1
                yield [message for messages in batch.records.values() for message in messages]

    def _keep(self, mark: str, is_told: bool) -> None:
        name = self._cluster.topics.name(_NOTICES)
        self._producer.produce(name, b"1" if is_told else None, mark, on_delivery=self._written)

    def _written(self, error: KafkaError | None, _: Message) -> None:
        self._write_error = self._write_error or error

    def _go_on(self) -> None:
        self._poll(0)
        if self._stop.is_set() or not self._is_leading:
            raise _LeadEndedError

    def _poll(self, seconds: float) -> None:
        self._monitor.beat()
        self._producer.poll(0)
        if self._write_error:
            name = self._cluster.topics.name(_NOTICES)
            raise self._cluster.explain(self._write_error, f"write {name}")
        message = self._member.poll(seconds)
        error = None if message is None else message.error()
        if error and (error.code() in DENIED or error.fatal()):
            raise self._cluster.explain(error, f"join {self._cluster.topics.group(NOTIFY)}")

    def _assigned(self, _: Consumer, partitions: list[Any]) -> None:
        self._is_leading |= any(each.partition == 0 for each in partitions)
        if ready := self._ready:
            self._ready = None
            self._monitor.changed("running", ())
            ready()

    def _revoked(self, _: Consumer, partitions: list[Any]) -> None:
        """The client also calls this when the group has given up on it."""
        self._is_leading &= not any(each.partition == 0 for each in partitions)


def _key(message: Message) -> str:
    return (message.key() or b"").decode(errors="replace")
