"""Bringing the local store up to the end of the changelog."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import filterfalse, groupby
from operator import itemgetter
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from tidegate.kafka.cluster import DENIED, Cluster, ClusterError
from tidegate.kafka.reader import BOUNDED_READS
from tidegate.runtime.changelog import FORMAT, later_format
from tidegate.runtime.store import Checkpoint, Store

log = logging.getLogger("tidegate.kafka")

_BATCH = 2000
_QUIET_SECONDS = 15
# What a cluster that has no topic ids gives for every topic.
_NO_ID = "A" * 22
_format_of = itemgetter(0)
_STUCK = (
    "Still waiting for the end of %s, in partitions %s. A transaction is open there, or they have "
    "no leader. If this goes on, `kafka-transactions.sh find-hanging` finds a transaction to abort."
)


def restore(
    cluster: Cluster,
    store: Store,
    stage: str,
    changelog_id: str,
    numbers: list[int],
    others: Iterable[int],
    keep_alive: Callable[[], None],
) -> None:
    """Restore the tasks in `numbers`, and drop those of the `others` that are too old to reuse.

    Call it only once the old owners' commits have settled. `keep_alive` may raise to give up.
    """
    topic = cluster.topics.changelog(stage) or ""
    name = cluster.topics.name(topic)
    started = time.time()
    # A commit's markers are written one partition after another, so the last stable offset can
    # still be short of it. The end that counts is that of the uncommitted records.
    ends = {
        n: end for (_, n), end in cluster.offsets([(topic, n) for n in numbers], end=True).items()
    }
    oldest = started - _trusted_seconds(cluster, topic)
    behind: dict[int, Checkpoint] = {}
    for number, end in ends.items():
        saved = store.checkpoint(number)
        if not (
            saved
            and saved.changelog_id == changelog_id != _NO_ID
            and 0 < saved.offset <= end
            and oldest < saved.at <= started
        ):
            store.wipe(number)
            saved = Checkpoint(changelog_id, 0, started)
        if saved.offset < end:
            behind[number] = saved
    _drop_stale(store, others, oldest)
    if not behind:
        return

    properties = cluster.connection.confluent() | BOUNDED_READS
    properties |= {"group.id": cluster.topics.group(stage), "fetch.wait.max.ms": 20}
    properties |= {"max.partition.fetch.bytes": 1_048_576, "queued.min.messages": 30_000}
    count, heard_at = 0, time.monotonic()
    with Consumer(properties) as consumer, store.loading():
        with suppress(KafkaException):  # It spares a wait for the partitions' leaders.
            consumer.list_topics(name, 2)
        consumer.assign(
            [TopicPartition(name, n, at.offset or OFFSET_BEGINNING) for n, at in behind.items()]
        )
        while behind:
            keep_alive()
            first = consumer.poll(0.1)
            messages = [first, *consumer.consume(_BATCH, 0)] if first is not None else []
            if messages:
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > _QUIET_SECONDS:
                heard_at = time.monotonic()
                log.warning(_STUCK, name, sorted(behind))
            finished = set()
            for notice in filter(Message.error, messages):
                number, error = notice.partition() or 0, notice.error()
                assert error is not None
                if error.code() == KafkaError._PARTITION_EOF:
                    if (notice.offset() or 0) >= ends[number]:
                        finished.add(number)
                elif error.code() in DENIED:
                    raise cluster.explain(error, f"read {name}")
                elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                    store.wipe(number)
                    raise ClusterError(f"{name} no longer has the offset of the local state.")
            read = _records_by_task(messages)
            for number in (read.keys() | finished) & behind.keys():
                at, records = behind[number], read[number]
                if records:
                    at = at._replace(offset=(records[-1].offset() or 0) + 1)
                # A part-way checkpoint keeps its age: the tombstones ahead of it may be that old.
                behind[number] = at._replace(at=started) if number in finished else at
                store.load(number, _last_values(records, name), behind[number])
                count += len(records)
                if number in finished:
                    del behind[number]
    log.info("Read %d records of %s in %.1f s.", count, name, time.time() - started)


def _records_by_task(messages: list[Message]) -> defaultdict[Any, list[Message]]:
    """Here and in `_last_values` the loops run in C, since a changelog has millions of records."""
    read = defaultdict[Any, list[Message]](list)
    for number, run in groupby(filterfalse(Message.error, messages), Message.partition):
        read[number] += run
    return read


def _last_values(records: list[Message], topic: str) -> dict[bytes, bytes | None]:
    keys: Any = map(Message.key, records)  # A compacted topic takes no record without one.
    values = dict(zip(keys, map(Message.value, records), strict=True))
    kept = values.values()
    if b"" in kept or set(map(_format_of, filter(None, kept))) - {FORMAT[0]}:
        raise later_format(topic)
    return values


def _trusted_seconds(cluster: Cluster, topic: str) -> float:
    """A copy older than the tombstones could revive a deleted key. Half allows for clock skew."""
    config = cluster.configs([topic])[topic]
    if isinstance(config, KafkaError):
        raise cluster.explain(config, f"read the settings of {cluster.topics.name(topic)}")
    return int(config.get("delete.retention.ms") or 0) / 1000 / 2


def _drop_stale(store: Store, numbers: Iterable[int], oldest: float) -> None:
    for number in numbers:
        if (saved := store.checkpoint(number)) and saved.at < oldest:
            store.wipe(number)
