"""Who is believed in `trusted` mode: whoever Kafka lets write `requests` or `commands`."""

from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException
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
    try:
        acls = cluster.wait(cluster.admin.describe_acls(matching, request_timeout=TIMEOUT_SECONDS))
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() == KafkaError.SECURITY_DISABLED:
            return "The cluster has no ACLs, so that is anyone who can connect."
        return f"Kafka did not tell this user who that is ({error.name()})."
    writing = [acl for acl in acls if acl.operation in (AclOperation.WRITE, AclOperation.ALL)]
    denied = {
        acl.principal
        for acl in writing
        if acl.permission_type == AclPermissionType.DENY and acl.host == "*"
    }
    allowed = {acl.principal for acl in writing if acl.permission_type == AclPermissionType.ALLOW}
    if not acls:
        return (
            "No ACL covers it, so the cluster's default or the provider's own roles decide who "
            "that is. It may be everyone."
        )
    return (
        f"ACLs allow {', '.join(sorted(allowed - denied)) or 'nobody'}. Super users can too, and "
        "so can anyone with the right under a provider's own roles."
    )
