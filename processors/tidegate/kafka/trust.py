"""Who is believed in `trusted` mode: whoever Kafka lets write `requests` or `commands`."""

from collections.abc import Iterator

from confluent_kafka import KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from tidegate.kafka.cluster import TIMEOUT_SECONDS, Cluster
from tidegate.settings import Settings
from tidegate.settings.exposure import identity_problem

_POWERS = {"requests": "send requests", "commands": "approve"}


def unstated_identity(cluster: Cluster, settings: Settings) -> str | None:
    """A tunnel or a proxy on loopback can lead to brokers that others reach too."""
    return identity_problem(settings, cluster.hosts)


def who_is_trusted(cluster: Cluster) -> Iterator[str]:
    for topic, power in _POWERS.items():
        name = cluster.topics.name(topic)
        yield (
            f"identity.mode is trusted, so whoever can write {name} can {power} under any name "
            f"and role. {_writers(cluster, name)}"
        )


def _writers(cluster: Cluster, name: str) -> str:
    matching = AclBindingFilter(
        ResourceType.TOPIC,
        name,
        ResourcePatternType.MATCH,
        None,  # type: ignore[arg-type]
        None,  # type: ignore[arg-type]
        AclOperation.ANY,
        AclPermissionType.ANY,
    )
    # librdkafka gives an empty list for a refusal too, so the right to ask is looked up first.
    described = cluster.admin.describe_cluster(
        include_authorized_operations=True, request_timeout=TIMEOUT_SECONDS
    )
    granted = cluster.ask(described, "describe the cluster").authorized_operations
    if AclOperation.DESCRIBE not in (granted or ()):
        return "To list who that is, this Kafka user needs Describe on the cluster."
    try:
        acls = cluster.wait(cluster.admin.describe_acls(matching, request_timeout=TIMEOUT_SECONDS))
    except KafkaException as failure:
        return f"Kafka did not say who that is ({failure.args[0].name()})."
    writing = [acl for acl in acls if acl.operation in (AclOperation.WRITE, AclOperation.ALL)]
    denied = {
        acl.principal
        for acl in writing
        if acl.permission_type == AclPermissionType.DENY and acl.host == "*"
    }
    allowed = {acl.principal for acl in writing if acl.permission_type == AclPermissionType.ALLOW}
    if not acls:
        return (
            "No ACL covers it. Unless the cluster denies by default or has roles of its own, that "
            "is anyone who can connect."
        )
    return (
        f"ACLs allow {', '.join(sorted(allowed - denied)) or 'nobody'}. Super users can too, and "
        "so can anyone with the right under a provider's own roles."
    )
