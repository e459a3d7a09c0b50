"""Fetching a topic's committed records with librdkafka, from asyncio.

Compaction empties a transaction's marker once `delete.retention.ms` has passed. librdkafka reads
past such a marker and aiokafka cannot, so aiokafka never fetches records for the client.
"""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tidegate.kafka.reader import BOUNDED_READS

_BATCH = 500
_POLL_SECONDS = 0.1
_PROPERTIES: dict[str, Any] = {
    # If retention overtakes a slow reader, it goes on from the oldest record left.
    "auto.offset.reset": "earliest",
    # The end of a partition is announced only after a fetch that brought nothing.
    "fetch.wait.max.ms": 100,
    # The feed reports a lost broker once, where librdkafka would at every retry.
    "error_cb": lambda _: None,
    "log_level": 2,
}
# librdkafka would repeat the first for ever, and skip the records that the others are about.
_FINAL_ERRORS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
)


class Fetched(NamedTuple):
    """`positions` has the next offset of each partition that moved."""

    messages: list[Message]
    positions: dict[int, int]


class Fetcher:
    """Every call to librdkafka blocks, so one thread makes them all, in order."""

    def __init__(self, properties: Callable[[], dict[str, Any]], topic: str) -> None:
        self._properties = properties
        self._topic = topic
        self._thread = ThreadPoolExecutor(1, "tidegate-feed")
        self._consumer: Any = None
        self._next: asyncio.Future[Fetched | KafkaError] | None = None

    async def open(self, starts: Mapping[int, int]) -> None:
        await asyncio.wrap_future(self._thread.submit(self._open, starts))

    async def peek(self) -> Fetched:
        """The next batch, which may be empty. It is given again until `advance` is called.

        So a caller that is cancelled, or cannot decode the batch yet, loses nothing.
        """
        if self._next is None:
            self._next = asyncio.wrap_future(self._thread.submit(self._poll))
        fetched = await asyncio.shield(self._next)
        if isinstance(fetched, KafkaError):
            raise KafkaException(fetched)
        return fetched

    def advance(self) -> None:
        self._next = None

    async def close(self) -> None:
        closed = asyncio.wrap_future(self._thread.submit(self._close))
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)

    def _open(self, starts: Mapping[int, int]) -> None:
        self._consumer = Consumer(BOUNDED_READS | self._properties() | _PROPERTIES)
        with suppress(KafkaException):  # It spares a wait for the partitions' leaders.
            self._consumer.list_topics(self._topic, 2)
        self._consumer.assign([TopicPartition(self._topic, n, at) for n, at in starts.items()])

    def _poll(self) -> Fetched | KafkaError:
        first = self._consumer.poll(_POLL_SECONDS)
        fetched = Fetched([], {})
        for message in [] if first is None else [first, *self._consumer.consume(_BATCH, 0)]:
            error: KafkaError | None = message.error()
            if error is None:
                fetched.messages.append(message)
                fetched.positions[message.partition()] = message.offset() + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                fetched.positions[message.partition()] = message.offset()
            elif error.fatal() or error.code() in _FINAL_ERRORS:
                return error
        return fetched

    def _close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
