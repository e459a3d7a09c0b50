"""The least rights that each stage and each outside role needs, from topics.yaml."""

from typing import Literal, NamedTuple

from tidegate.core.timers import UPSTREAM
from tidegate.kafka.catalogue import AUTHORITY_STAGES, STAGES, Topics

__all__ = ["Right", "rights", "roles"]

ADMIN = "admin"


class Right(NamedTuple):
    """One of Kafka's ACLs, less its principal. Read and Write each imply Describe."""

    resource_type: Literal["topic", "group", "transactional-id"]
    name: str
    pattern: Literal["literal", "prefixed"]
    operations: tuple[str, ...]


def roles(topics: Topics) -> list[str]:
    """The stages, then the roles outside the pipeline. Each event tool has a service of its own."""
    named = [
        f"service.{topic.name.partition('.')[2]}" if role == "service" else role
        for topic in topics
        for role in (*topic.writers, *topic.readers)
    ]
    return list(dict.fromkeys([*STAGES, *named]))


def rights(topics: Topics, role: str) -> list[Right]:
    operations: dict[str, list[str]] = {topic.name: [] for topic in topics}
    # A stage's watermark compares these stages' offsets with the ends of their inputs, and
    # `tidegate status` does so for every stage.
    upstream = (*STAGES, "notify") if role == "status" else UPSTREAM.get(role, ())
    watched = {topic for stage in upstream for topic in topics.inputs(stage)}
    for topic in topics:
        is_service = "service" in topic.readers and role == topic.name.replace(
            "effects", "service", 1
        )
        if role in topic.readers or is_service:
            operations[topic.name].append("Read")
        if role in topic.writers:
            operations[topic.name].append("Write")
        if topic.name in watched:
            operations[topic.name].append("Describe")
        if role == topic.changelog_of:
            # Whether local state can be reused depends on the changelog's tombstone retention.
            operations[topic.name] += ["Read", "Write", "DescribeConfigs"]
        if role == ADMIN:
            operations[topic.name] += ["Create", "Describe", "DescribeConfigs", "AlterConfigs"]
    needed = [
        Right("topic", topics.name(name), "literal", tuple(granted))
        for name, granted in operations.items()
        if granted
    ]
    if role in (*STAGES, "notify", ADMIN):
        needed.append(Right("group", topics.group(role), "literal", ("Read",)))
    else:
        needed.append(Right("group", topics.group(role), "prefixed", ("Read",)))
    needed += [Right("group", topics.group(stage), "literal", ("Describe",)) for stage in upstream]
    if role in AUTHORITY_STAGES:
        prefix = topics.transactional_prefix(role)
        needed.append(Right("transactional-id", prefix, "prefixed", ("Write",)))
    if role == ADMIN:
        # `topics apply` looks for workers of an earlier release.
        needed += [Right("group", topics.group(s), "literal", ("Describe",)) for s in STAGES]
    return needed
