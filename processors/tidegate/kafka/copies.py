"""Where Kafka still has what an erasure has removed from use, and until when."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from confluent_kafka import KafkaError

from tidegate.core.router import sweeping
from tidegate.kafka.catalogue import KAFKAS_SEGMENT, Topic, milliseconds
from tidegate.kafka.cluster import Cluster
from tidegate.settings import Settings

_WITHOUT_CONTENT = (
    "policies",
    "controls",
    "notices",
    "layout",
    "clock",
    "command-results",
    "erasures",
)
# Kafka's word for no limit is -1 or the largest long.
_CENTURY_MS = 100 * 365 * 24 * 3600 * 1000


class Copy(NamedTuple):
    """No `until`: nothing bounds it. `is_read`: the cluster gave the topic's settings."""

    topic: str
    until: datetime | None
    compacted: bool
    is_read: bool


def remaining_copies(settings: Settings, erased_at: datetime) -> list[Copy]:
    cluster = Cluster(settings)
    topics = [topic for topic in cluster.topics if topic.name not in _WITHOUT_CONTENT]
    found = cluster.configs(topic.name for topic in topics)
    read = {name: config for name, config in found.items() if not isinstance(config, KafkaError)}
    return [copy_in(topic, read.get(topic.name), erased_at) for topic in topics]


def copy_in(topic: Topic, actual: Mapping[str, str] | None, erased_at: datetime) -> Copy:
    config = actual or topic.config
    if topic.compact:
        # On an idle partition, the router's next sweep closes the segment.
        limit = int(config.get("max.compaction.lag.ms") or -1)
        more = milliseconds(sweeping.INTERVAL)
    else:
        # Kafka deletes whole segments, and the one that is open now takes records for a while yet.
        limit = int(config.get("retention.ms") or -1)
        more = int(config.get("segment.ms") or milliseconds(KAFKAS_SEGMENT))
    is_bounded = limit >= 0 and limit + more < _CENTURY_MS
    until = erased_at + timedelta(milliseconds=limit + more) if is_bounded else None
    return Copy(topic.full_name, until, topic.compact, actual is not None)
