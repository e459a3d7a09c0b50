"""What a cluster lacks for the guarantee. Nothing here changes a topic or a group."""

from collections.abc import Iterator
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AclOperation  # type: ignore[attr-defined]

from tidegate.errors import InputError, TidegateError
from tidegate.kafka.acls import Right, rights
from tidegate.kafka.catalogue import AUTHORITY_STAGES, LAYOUT, STAGES
from tidegate.kafka.cluster import DENIED, TIMEOUT_SECONDS, Cluster, recounted
from tidegate.kafka.refusals import ESSENTIAL, LOSS, SAFE_REPLICAS, weaknesses
from tidegate.kafka.topics import drift
from tidegate.kafka.trust import unstated_identity
from tidegate.settings import Settings
from tidegate.settings.notify import NOTIFY

__all__ = ["problems"]

_KAFKAS_OWN = ("__consumer_offsets", "__transaction_state")
_RECORD_BYTES = 1_000_000
_OPERATIONS = {
    "Read": AclOperation.READ,
    "Write": AclOperation.WRITE,
    "Describe": AclOperation.DESCRIBE,
    "DescribeConfigs": AclOperation.DESCRIBE_CONFIGS,
}


def problems(settings: Settings) -> list[str]:
    """Each missing topic, setting or right, and replication too weak, as a sentence.

    Topics are examined as the shared user, and each stage's rights as that stage's own user. One
    replica passes only on a cluster of one broker, or where `kafka.replication` asks for it.
    """
    try:
        cluster = Cluster(settings)
        found = list(_topics(cluster, settings))
        if problem := unstated_identity(cluster, settings):
            found.append(problem)
    except InputError:
        raise
    except TidegateError as error:
        return [str(error)]
    stages = STAGES if settings.has_models else AUTHORITY_STAGES
    for stage in (*stages, *([NOTIFY] if settings.notify else [])):
        own = Cluster(settings, stage) if stage in settings.kafka.stages else cluster
        try:
            found += _rights(own, stage)
        except TidegateError as error:
            found.append(f"The {stage} stage: {error}")
    return found


def _topics(cluster: Cluster, settings: Settings) -> Iterator[str]:
    topics = cluster.topics
    described = cluster.describe([*(topic.name for topic in topics), *_KAFKAS_OWN])
    present = {name: got for name, got in described.items() if not isinstance(got, KafkaError)}
    for topic in topics:
        if isinstance(error := described[topic.name], KafkaError):
            yield (
                f"This Kafka user may not describe {topic.full_name}, so it was not checked."
                if error.code() in DENIED
                else f"The topic {topic.full_name} is missing: run `tidegate topics apply`."
            )

    recorded = cluster.recorded_partitions() if LAYOUT in present else None
    if LAYOUT in present and recorded is None:
        yield "No partition count is on record: run `tidegate topics apply`."
    if recorded and settings.kafka.partitions not in (None, recorded):
        yield f"kafka.partitions differs from the {recorded} that this deployment is keyed for."

    replicas = settings.kafka.replication or (SAFE_REPLICAS if cluster.brokers > 1 else 1)
    replicas = min(replicas, SAFE_REPLICAS)
    for name, config in cluster.configs(present).items():
        full_name = present[name].name
        count, tasks = len(present[name].partitions), recorded or topics.partitions
        if name in topics and not topics[name].fits(count, tasks):
            yield recounted(full_name, count, topics[name].partitions(tasks))
        if isinstance(config, KafkaError):
            if name in topics:
                yield f"This Kafka user may not read the settings of {full_name}."
            continue
        if (has := min(len(each.replicas) for each in present[name].partitions)) < replicas:
            yield f"{full_name} has a replication factor of {has} and needs {replicas}, {LOSS}."
        has_tombstones = name in topics and topics[name].tombstone_retention is not None
        for weakness in weaknesses(config, replicas, has_tombstones=has_tombstones):
            yield f"{full_name} {weakness}"
        if name in topics:
            for key, wanted in drift(settings, topics[name], config).items():
                if key in ESSENTIAL:
                    yield (
                        f"{full_name} has {key}={config.get(key)}, and needs {wanted}: "
                        "run `tidegate topics apply`."
                    )
            if int(config.get("max.message.bytes") or _RECORD_BYTES) < _RECORD_BYTES:
                yield f"{full_name} needs a max.message.bytes of {_RECORD_BYTES} or more."


def _rights(cluster: Cluster, stage: str) -> Iterator[str]:
    needed = rights(cluster.topics, stage)
    bare = cluster.topics.bare
    described = cluster.describe(bare(r.name) for r in needed if r.resource_type == "topic")
    for right in needed:
        if right.resource_type == "topic":
            answer = described[bare(right.name)]
        elif right.resource_type == "group":
            answer = _group(cluster, right.name)
        else:
            answer = cluster.try_transactions(right.name + "check")
        if lacking := _lacking(right, answer):
            yield (
                f"The {stage} stage lacks {' and '.join(lacking)} on the {right.resource_type} "
                f"{right.name}: `tidegate topics acls` prints its rights."
            )


def _group(cluster: Cluster, group: str) -> Any:
    (answer,) = cluster.admin.describe_consumer_groups(
        [group], include_authorized_operations=True, request_timeout=TIMEOUT_SECONDS
    ).values()
    try:
        return cluster.wait(answer)
    except KafkaException as failure:
        return failure.args[0]


def _lacking(right: Right, answer: Any) -> list[str]:
    if isinstance(answer, KafkaError):
        return list(right.operations) if answer.code() in DENIED else []
    # Kafka lists no operations for a group that has never been used.
    if not (granted := getattr(answer, "authorized_operations", None)):
        return []
    return [name for name in right.operations if _OPERATIONS[name] not in granted]
