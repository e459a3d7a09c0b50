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
from tidegate.kafka.refusals import ESSENTIAL, REFUSALS, SAFE_REPLICAS, refused_settings, weaknesses
from tidegate.settings import Settings

__all__ = ["AUTHORITY_STAGES", "STAGES", "Applied", "Topic", "Topics", "apply", "drift", "shipped"]

_RETENTIONS = ("retention.ms", "delete.retention.ms")
# Set when a topic is created, and after that the operator's to change.
_TUNING = ("segment.bytes", "retention.bytes")


class Applied(NamedTuple):
    topic: str
    action: Literal["created", "updated", "unchanged"]
    changed: dict[str, str]
    # Settings that the cluster does not let a topic choose.
    refused: list[str]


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
    created = _create(cluster, missing, partitions, replicas) if missing else {}
    mended = {each.topic: each for each in _mend(cluster, settings, list(counts))}
    applied = [
        mended.get(topic.full_name)
        or Applied(topic.full_name, "created", {}, created.get(topic.name, []))
        for topic in topics
    ]
    _require_sound_defaults(cluster, applied, replicas)
    record_layout(cluster, partitions)
    return applied


def drift(settings: Settings, topic: Topic, actual: dict[str, str]) -> dict[str, str]:
    """The declared settings that a topic lacks.

    A longer retention is left alone unless `kafka.retention` names the topic: cutting it would
    delete records that somebody chose to keep. So is a shorter compaction lag: raising it would
    keep erased content for longer than somebody chose to.
    """
    differing = {}
    for name, wanted in topic.config.items():
        has = actual.get(name)
        longer = name in _RETENTIONS and has is not None and not 0 <= int(has) < int(wanted)
        sooner = name == "max.compaction.lag.ms" and has is not None and int(has) < int(wanted)
        kept = name in _TUNING or sooner or (longer and topic.name not in settings.kafka.retention)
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


def _create(
    cluster: Cluster, missing: list[Topic], partitions: int, replicas: int
) -> dict[str, list[str]]:
    """Gives the settings that each topic goes without, because the cluster refuses them."""
    durable = {
        "min.insync.replicas": "2" if replicas >= SAFE_REPLICAS else "1",
        "unclean.leader.election.enable": "false",
    }
    counts = {topic.name: topic.partitions(partitions) for topic in missing}
    configs = {topic.name: topic.config | durable for topic in missing}
    failed = _ask_for(cluster, configs, counts, replicas)
    left_out: dict[str, list[str]] = {}
    if failed and all(error.code() in REFUSALS for error in failed.values()):
        settings = {setting for name in failed for setting in configs[name].items()}
        trial = cluster.topics.name(next(iter(failed)))
        refused = refused_settings(cluster, trial, replicas, settings)
        for name in failed:
            left_out[name] = [
                key for key, value in configs[name].items() if (key, value) in refused
            ]
            for key in left_out[name]:
                value = configs[name].pop(key)
                if key in ESSENTIAL:
                    raise _indispensable(cluster.topics[name], key, value, refused[key, value])
        failed = _ask_for(cluster, {name: configs[name] for name in failed}, counts, replicas)
    for name, error in failed.items():
        raise cluster.explain(error, f"create {cluster.topics.name(name)}")
    # The controller answers before the brokers have the topics, and a worker may start next.
    give_up = time.monotonic() + 4 * TIMEOUT_SECONDS
    while not _served(cluster, counts):
        if time.monotonic() > give_up:
            raise TidegateError("The topics were created, and some still have no leader.")
        time.sleep(0.05)
    return left_out


def _ask_for(
    cluster: Cluster, configs: dict[str, dict[str, str]], counts: dict[str, int], replicas: int
) -> dict[str, KafkaError]:
    """Why each topic that was not created was not."""
    full = cluster.topics.name
    new = [NewTopic(full(name), counts[name], replicas, config=configs[name]) for name in configs]
    failed = {}
    for name, answer in cluster.admin.create_topics(new, request_timeout=60).items():
        try:
            cluster.wait(answer)
        except KafkaException as error:
            # Several hosts may apply at once.
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                failed[cluster.topics.bare(name)] = error.args[0]
    return failed


def _served(cluster: Cluster, counts: dict[str, int]) -> bool:
    if any(isinstance(answer, KafkaError) for answer in cluster.describe(counts).values()):
        return False
    try:
        cluster.offsets([(name, n) for name in counts for n in range(counts[name])], end=True)
    except ClusterError:
        return False
    return True


def _mend(cluster: Cluster, settings: Settings, names: list[str]) -> Iterator[Applied]:
    for name, actual in _configs(cluster, names):
        topic, changed, refused = cluster.topics[name], {}, []
        # One at a time, so that a setting which is refused does not hold up the others.
        for key, value in drift(settings, topic, actual).items():
            entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
            change = ConfigResource(
                ResourceType.TOPIC, topic.full_name, incremental_configs=[entry]
            )
            (answer,) = cluster.admin.incremental_alter_configs([change]).values()
            try:
                cluster.wait(answer)
                changed[key] = value
            except KafkaException as failure:
                error = failure.args[0]
                if error.code() not in REFUSALS:
                    doing = f"change the settings of {topic.full_name}"
                    raise cluster.explain(error, doing) from None
                if key in ESSENTIAL:
                    raise _indispensable(topic, key, value, error) from None
                refused.append(key)
        yield Applied(topic.full_name, "updated" if changed else "unchanged", changed, refused)


def _require_sound_defaults(cluster: Cluster, applied: list[Applied], replicas: int) -> None:
    """Where a setting was refused, the cluster's own value must uphold the guarantees."""
    refused = {cluster.topics.bare(each.topic): each.refused for each in applied if each.refused}
    for name, actual in _configs(cluster, list(refused)):
        topic = cluster.topics[name]
        imposed = {key: value for key, value in actual.items() if key in refused[name]}
        for weakness in weaknesses(imposed, replicas, has_tombstones=topic.compact):
            raise TidegateError(
                f"{topic.full_name} {weakness} The cluster refuses that setting for a topic, so "
                "its administrator must change the default."
            )


def _configs(cluster: Cluster, names: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    for name, actual in cluster.configs(names).items():
        if isinstance(actual, KafkaError):
            raise cluster.explain(actual, f"read the settings of {cluster.topics.name(name)}")
        yield name, actual


def _indispensable(topic: Topic, key: str, value: str, error: KafkaError) -> TidegateError:
    return TidegateError(
        f"The cluster refuses {key}={value} for {topic.full_name}. Without it {ESSENTIAL[key]}. "
        f"Kafka said: {error.str()}"
    )
