"""Reading topics with librdkafka."""

import time
from collections import defaultdict
from collections.abc import Generator, Mapping
from contextlib import suppress
from itertools import filterfalse, groupby
from operator import methodcaller
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tidegate.events.codec import UnreadableError

# However long the backlog, a consumer holds a few megabytes of it.
BOUNDED_READS: dict[str, Any] = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "check.crcs": True,
    "queued.max.messages.kbytes": 16_384,
    "queued.min.messages": 4_000,
    "max.partition.fetch.bytes": 131_072,
    "fetch.max.bytes": 2_097_152,
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 100,
}

# For a header's name that is not UTF-8, confluent-kafka sets an exception and still returns a list
# that holds a NULL. Once the interpreter has specialised a plain call it no longer checks for that,
# and the process crashes on the list. A call made from C is always checked.
_headers_of = methodcaller("headers")


class Batch(NamedTuple):
    """What one poll brought, which may be nothing."""

    # By partition, each in the order of its offsets.
    records: dict[int, list[Message]]
    # The partitions that reached their end with this batch.
    finished: set[int]
    # Each with its partition. librdkafka goes on trying, so the caller decides which end the read.
    errors: list[tuple[int, KafkaError]]
    # The unfinished partitions, each time that all have been silent for `patience` seconds.
    stalled: list[int]


def read_to_end(
    properties: Mapping[str, Any],
    topic: str,
    starts: Mapping[int, int],
    ends: Mapping[int, int],
    *,
    patience: float,
    exact: bool = False,
    batch_size: int = 2000,
) -> Generator[Batch, None, None]:
    """Read the committed records of the partitions in `starts`, waiting out open transactions.

    A partition is finished once the reader has caught up with it, at or past its offset in `ends`.
    With `exact` it is finished at that offset, and what was written since is left out.

    A batch comes at least ten times a second, so that the caller can do its chores or give up.
    `properties` must name a group, because the client insists on one. The reader never joins it.
    """
    waiting = set(starts)
    if not waiting:
        return
    with Consumer(BOUNDED_READS | {"fetch.wait.max.ms": 20, **properties}) as consumer:
        heard_at = time.monotonic()
        with suppress(KafkaException):  # It spares a wait for the partitions' leaders.
            consumer.list_topics(topic, 2)
        consumer.assign([TopicPartition(topic, number, at) for number, at in starts.items()])
        while waiting:
            first = consumer.poll(0.1)
            messages = [] if first is None else [first, *consumer.consume(batch_size - 1, 0)]
            batch = _sort_out(messages, {number: ends[number] for number in waiting}, exact)
            waiting -= batch.finished
            heard = batch.records or batch.finished
            if not heard and time.monotonic() - heard_at > patience:
                batch.stalled.extend(sorted(waiting))
            yield batch
            if heard or batch.stalled:
                heard_at = time.monotonic()


def _sort_out(messages: list[Message], ends: dict[int, int], exact: bool) -> Batch:
    """The loops over all the messages run in C, since a changelog has millions of records."""
    read = defaultdict[Any, list[Message]](list)
    for partition, run in groupby(filterfalse(Message.error, messages), Message.partition):
        read[partition] += run
    batch = Batch({number: read[number] for number in read if number in ends}, set(), [], [])
    for notice in filter(Message.error, messages):
        number, error = notice.partition() or 0, notice.error()
        assert error is not None
        if error.code() != KafkaError._PARTITION_EOF:
            batch.errors.append((number, error))
        elif number in ends and (notice.offset() or 0) >= ends[number]:
            batch.finished.add(number)
    for number, records in batch.records.items():
        while exact and records and (records[-1].offset() or 0) >= ends[number]:
            records.pop()
            batch.finished.add(number)
    return batch


def read_headers(message: Message) -> dict[str, Any]:
    """Use this and never `message.headers()`, which can crash the process."""
    try:
        return dict(_headers_of(message) or ())
    except (UnicodeDecodeError, SystemError):  # The client wraps the one in the other.
        raise UnreadableError("invalid_header", "The name of a header is not UTF-8.") from None
