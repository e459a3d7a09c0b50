"""Tidegate's topics, and creating them. Only `apply` ever does; workers never do."""

import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from tidegate.core.topology import shipped
from tidegate.errors import TidegateError
from tidegate.kafka.catalogue import AUTHORITY_STAGES, LAYOUT, STAGES, Topic, Topics
from tidegate.kafka.cluster import (
    DENIED,
    TIMEOUT_SECONDS,
    Cluster,
    ClusterError,
    recounted,
)
from tidegate.kafka.deployment import record_layout
from tidegate.settings import Settings

__all__ = ["AUTHORITY_STAGES", "STAGES", "Applied", "Topic", "Topics", "apply", "drift", "shipped"]

SAFE_REPLICAS = 3
_RETENTIONS = ("retention.ms", "delete.retention.ms")
_TUNING = ("segment.bytes",)


class Applied(NamedTuple):
    topic: str
    action: Literal["created", "updated", "unchanged"]
    changed: dict[str, str]


def apply(settings: Settings) -> list[Applied]:
    """Create what is missing, mend settings that differ, and record the partition count."""
    cluster = Cluster(settings)
    topics = cluster.topics
    found = cluster.describe(topic.name for topic in topics)
    for name, answer in found.items():
        if isinstance(answer, KafkaError) and answer.code() in DENIED:
            raise cluster.explain(answer, f"describe {topics.name(name)}")
    counts = {n: len(got.partitions) for n, got in found.items() if not isinstance(got, KafkaError)}
    recorded = cluster.recorded_partitions() if LAYOUT in counts else None
    partitions = _partitions(settings, topics, counts, recorded)

    missing = [topic for topic in topics if topic.name not in counts]
    replicas = settings.kafka.replication or min(SAFE_REPLICAS, cluster.brokers)
    _create(cluster, missing, partitions, replicas)
    changes = dict(_mend(cluster, settings, list(counts)))
    record_layout(cluster, partitions)
    return [
        Applied(topic.full_name, "created", {})
        if topic in missing
        else Applied(topic.full_name, "updated" if changed else "unchanged", changed)
        for topic in topics
        for changed in [changes.get(topic.name, {})]
    ]


def drift(settings: Settings, topic: Topic, actual: dict[str, str]) -> dict[str, str]:
    """The declared settings that a topic lacks.

    A longer retention is left alone unless `kafka.retention` names the topic: cutting it would
    delete records that somebody chose to keep.
    """
    differing = {}
    for name, wanted in topic.config.items():
        has = actual.get(name)
        longer = name in _RETENTIONS and has is not None and not 0 <= int(has) < int(wanted)
        kept = name in _TUNING or (longer and topic.name not in settings.kafka.retention)
        if has != wanted and not kept:
            differing[name] = wanted
    return differing


def _partitions(
    settings: Settings, topics: Topics, counts: dict[str, int], recorded: int | None
) -> int:
    asked = settings.kafka.partitions
    if recorded and asked and asked != recorded:
        raise TidegateError(
            f"kafka.partitions is {asked}, and this deployment is keyed for {recorded} partitions. "
            "To change the count, start again under a new topic prefix."
        )
    partitions = recorded or topics.partitions
    for name, count in counts.items():
        if not topics[name].fits(count, partitions):
            needed = topics[name].partitions(partitions)
            raise TidegateError(
                recounted(topics.name(name), count, needed)
                if recorded
                else f"{topics.name(name)} has {count} partitions, and needs {needed} where "
                f"kafka.partitions is {partitions}. Create it again, or change that setting."
            )
    return partitions


def _create(cluster: Cluster, missing: list[Topic], partitions: int, replicas: int) -> None:
    if not missing:
        return
    durable = {
        "min.insync.replicas": "2" if replicas >= SAFE_REPLICAS else "1",
        "unclean.leader.election.enable": "false",
    }
    counts = {topic.name: topic.partitions(partitions) for topic in missing}
    new = [
        NewTopic(t.full_name, counts[t.name], replicas, config=t.config | durable) for t in missing
    ]
    for name, answer in cluster.admin.create_topics(new, request_timeout=60).items():
        try:
            cluster.wait(answer)
        except KafkaException as error:
            # Several hosts may apply at once.
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise cluster.explain(error.args[0], f"create {name}") from None
    # The controller answers before the brokers have the topics, and a worker may start next.
    give_up = time.monotonic() + 4 * TIMEOUT_SECONDS
    while not _served(cluster, counts):
        if time.monotonic() > give_up:
            raise TidegateError("The topics were created, and some still have no leader.")
        time.sleep(0.05)


def _served(cluster: Cluster, counts: dict[str, int]) -> bool:
    if any(isinstance(answer, KafkaError) for answer in cluster.describe(counts).values()):
        return False
    try:
        cluster.offsets([(name, n) for name in counts for n in range(counts[name])], end=True)
    except ClusterError:
        return False
    return True


def _mend(
    cluster: Cluster, settings: Settings, names: list[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    for name, actual in cluster.configs(names).items():
        topic = cluster.topics[name]
        if isinstance(actual, KafkaError):
            raise cluster.explain(actual, f"read the settings of {topic.full_name}")
        if differing := drift(settings, topic, actual):
            entries = [
                ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
                for key, value in differing.items()
            ]
            change = ConfigResource(
                ResourceType.TOPIC, topic.full_name, incremental_configs=entries
            )
            (answer,) = cluster.admin.incremental_alter_configs([change]).values()
            cluster.ask(answer, f"change the settings of {topic.full_name}")
            yield name, differing
