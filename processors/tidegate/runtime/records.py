"""Kafka's messages as a stage's events, and a step's records as Kafka's messages."""

import logging
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Message, murmur2

from tidegate.core.intake.dead_letters import dead_letter
from tidegate.core.stage import Received, Record, Step, TaskRefusedError
from tidegate.events.base import Event, Reason
from tidegate.events.codec import EVENT_HEADER, Codec, UnreadableError, decode_stage_event
from tidegate.events.requests import Source
from tidegate.kafka.catalogue import Topics
from tidegate.kafka.reader import read_headers
from tidegate.runtime.changelog import EPOCH
from tidegate.runtime.tasks import Input

log = logging.getLogger("tidegate.kafka")


class Unreadable(NamedTuple):
    received: Received
    reason: Reason


class Encoded(NamedTuple):
    """The arguments of `Producer.produce`."""

    topic: str
    value: bytes | None
    key: bytes
    partition: int
    headers: dict[str, Any]


class Records:
    def __init__(self, stage: str, topics: Topics, codec: Codec, partitions: int) -> None:
        self.needs_registry = codec.needs_registry
        self._stage = stage
        self._topics = topics
        self._codec = codec
        self._partitions = partitions
        self._kinds = {topic: topics[topic].event_type for topic in topics.inputs(stage)}
        self._outputs = {topic: topics.name(topic) for topic in topics.outputs(stage)}

    def read(self, topic: str, message: Message) -> Event | Received | Unreadable:
        try:
            headers = read_headers(message)
        except UnreadableError as error:
            reason = Reason(code=error.code, message=str(error))
            return Unreadable(_received(topic, message, {}), reason)
        if self._stage == "intake":
            return _received(topic, message, headers)
        try:
            if kind := self._kinds[topic]:
                return self._codec.decode(kind, message.value(), headers)
            return decode_stage_event(message.value(), headers)
        except UnreadableError as error:
            if _is_from_later_release(error, headers):
                raise TaskRefusedError(
                    f"Offset {message.offset()} of partition {message.partition()} of "
                    f"{message.topic()} holds an event in a format that this worker lacks. "
                    f"{error} Give it the release and registry settings of the event's writer."
                ) from None
            reason = Reason(code=error.code, message=str(error))
            return Unreadable(_received(topic, message, headers), reason)

    def encode(self, record: Record) -> Encoded:
        """The partition comes from the count on record, whatever the topic has grown to."""
        topic, name, event, headers, partition = record
        key = name.encode()
        if partition is None:
            partition = murmur2(key, self._partitions)
        if event is None:
            return Encoded(self._outputs[topic], None, key, partition, headers)
        value, needed = self._codec.encode(event, topic)
        return Encoded(self._outputs[topic], value, key, partition, {**headers, **needed})


def deleted_unread(lost: Input, partition: int, now: datetime) -> Unreadable:
    """Stands for the records that Kafka deleted between a position and the start of its topic."""
    offset = lost.committed or 0
    span = f"Offsets {offset} to {lost.first - 1} of partition {partition} of {lost.topic}"
    message = (
        f"{span} were deleted unread, and get no answer."
        if lost.committed is not None
        else f"{span} were deleted, and Kafka has no position of intake there. Those that it "
        "had not read get no answer."
    )
    log.warning("%s", message)
    source = Source(topic=lost.topic, partition=partition, offset=offset, at=now)
    return Unreadable(
        Received(source, None, None, {}), Reason(code="deleted_unread", message=message)
    )


def to_dead_letter(step: Step, unreadable: Unreadable) -> Step:
    source = unreadable.received.source
    letter = dead_letter(unreadable.received, unreadable.reason, step.now)
    step.send("dead-letters", f"{source.topic}/{source.partition}/{source.offset}", letter)
    return step


def appended_at(message: Message) -> datetime:
    kind, millis = message.timestamp()
    # Any other timestamp is the producer's own word, and tokens are judged by this one.
    appended = kind == TIMESTAMP_LOG_APPEND_TIME
    return EPOCH + timedelta(milliseconds=millis) if appended else datetime.now(UTC)


def _received(topic: str, message: Message, headers: dict[str, Any]) -> Received:
    partition, offset = message.partition() or 0, message.offset() or 0
    source = Source(topic=topic, partition=partition, offset=offset, at=appended_at(message))
    return Received(source, message.key(), message.value(), headers)


def _is_from_later_release(error: UnreadableError, headers: dict[str, Any]) -> bool:
    """A well-formed event name that is not known here, or an Avro schema that is not."""
    if error.code == "unknown_event":
        name, _, version = (headers.get(EVENT_HEADER) or b"").partition(b"/")
        return bool(name) and version.isdigit()
    return error.code == "unknown_schema"
