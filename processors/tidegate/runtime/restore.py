"""Bringing the local store up to the end of the changelog."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from operator import itemgetter
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message

from tidegate.kafka.cluster import DENIED, Cluster, ClusterError
from tidegate.kafka.reader import read_to_end
from tidegate.runtime.changelog import FORMATS, later_format
from tidegate.runtime.store import Checkpoint, Store

log = logging.getLogger("tidegate.kafka")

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

    properties = cluster.connection.confluent() | {
        "group.id": cluster.topics.group(stage),
        "max.partition.fetch.bytes": 1_048_576,
        "queued.min.messages": 30_000,
    }
    starts = {number: at.offset or OFFSET_BEGINNING for number, at in behind.items()}
    batches = read_to_end(properties, name, starts, ends, patience=_QUIET_SECONDS)
    count = 0
    with closing(batches), store.loading():
        for batch in batches:
            keep_alive()
            if batch.stalled:
                log.warning(_STUCK, name, batch.stalled)
            for number, error in batch.errors:
                if error.code() in DENIED:
                    raise cluster.explain(error, f"read {name}")
                if error.code() == KafkaError._AUTO_OFFSET_RESET:
                    store.wipe(number)
                    raise ClusterError(f"{name} no longer has the offset of the local state.")
                # After a damaged batch librdkafka reads on, and the state would lack its records.
                raise ClusterError(f"Could not read partition {number} of {name}: {error.str()}")
            for number in batch.records.keys() | batch.finished:
                at, records = behind[number], batch.records.get(number, [])
                if records:
                    at = at._replace(offset=(records[-1].offset() or 0) + 1)
                # A part-way checkpoint keeps its age: the tombstones ahead of it may be that old.
                behind[number] = at._replace(at=started) if number in batch.finished else at
                store.load(number, _last_values(records, name), behind[number])
                count += len(records)
    log.info("Read %d records of %s in %.1f s.", count, name, time.time() - started)


def _last_values(records: list[Message], topic: str) -> dict[bytes, bytes | None]:
    """The loops run in C, since a changelog has millions of records."""
    keys: Any = map(Message.key, records)  # A compacted topic takes no record without one.
    values = dict(zip(keys, map(Message.value, records), strict=True))
    kept = values.values()
    if b"" in kept or set(map(_format_of, filter(None, kept))) - FORMATS:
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
