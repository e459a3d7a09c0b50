"""Topic settings that a cluster refuses, as managed ones do, and which of them matter.

Tidegate cannot work without the `ESSENTIAL` ones. For any other the cluster's own value will do,
unless `weaknesses` finds that it breaks a guarantee.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.cimpl import NewTopic

from tidegate.kafka.catalogue import milliseconds
from tidegate.kafka.cluster import TIMEOUT_SECONDS, Cluster

SAFE_REPLICAS = 3
REFUSALS = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
# Each with what would go wrong without it.
ESSENTIAL = {
    "cleanup.policy": "Kafka would delete state, or keep records for ever",
    "retention.ms": "records would not be kept for as long as promised (see kafka.retention)",
    "message.timestamp.type": "a producer could choose the time by which its record is judged",
}
LOSS = "so the loss of a broker could repeat or lose an effect"
# Kafka's default, and far longer than a restore takes.
_LEAST_TOMBSTONE_RETENTION = milliseconds(timedelta(days=1))


def weaknesses(config: Mapping[str, str], replicas: int, *, has_tombstones: bool) -> Iterator[str]:
    """Each value that breaks a guarantee, as the end of a sentence about its topic.

    A setting that the cluster does not report passes. Redpanda has no `min.insync.replicas`,
    because a majority acknowledges every write there.
    """
    if replicas >= SAFE_REPLICAS and config.get("min.insync.replicas") == "1":
        yield f"has min.insync.replicas=1 and needs 2, {LOSS}."
    if config.get("unclean.leader.election.enable") == "true":
        yield f"has unclean.leader.election.enable=true, {LOSS}."
    kept = int(config.get("delete.retention.ms") or -1)
    if has_tombstones and 0 <= kept < _LEAST_TOMBSTONE_RETENTION:
        yield (
            f"has delete.retention.ms={kept} and needs {_LEAST_TOMBSTONE_RETENTION} or more, so a "
            "slow reader could miss that a key was deleted."
        )


def refused_settings(
    cluster: Cluster, name: str, replicas: int, settings: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], KafkaError]:
    """Try each setting alone on the missing topic `name`, creating nothing.

    Each provider words its refusal in its own way, so the message cannot tell which was at fault.
    """

    def refusal(config: dict[str, str]) -> KafkaError | None:
        (answer,) = cluster.admin.create_topics(
            [NewTopic(name, 1, replicas, config=config)],
            validate_only=True,
            request_timeout=TIMEOUT_SECONDS,
        ).values()
        try:
            cluster.wait(answer)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            return error if error.code() in REFUSALS else None
        return None

    if refusal({}):
        return {}  # The cluster objects to something else, such as the name or the replicas.
    return {(key, value): error for key, value in settings if (error := refusal({key: value}))}
