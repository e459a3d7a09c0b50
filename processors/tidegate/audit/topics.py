"""Evidence straight from Kafka. It joins no group, commits no offset and has no producer."""

from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import TypeVar

from confluent_kafka import KafkaError, Message
from pydantic import ValidationError

from tidegate.audit.evidence import Evidence, Finding, Scope, SeenEffect
from tidegate.errors import TidegateError
from tidegate.events.approvals import Approval
from tidegate.events.audit import AuditRecord, PolicyRecord, chain_partition
from tidegate.events.base import Event
from tidegate.events.calls import Effect
from tidegate.events.codec import UnreadableError
from tidegate.kafka.cluster import DENIED, Cluster
from tidegate.kafka.reader import read_headers, read_to_end
from tidegate.kafka.registry import build_codec
from tidegate.settings import Settings

__all__ = ["TopicReader"]

E = TypeVar("E", bound=Event)

# Longer than the broker takes to abort the transaction of a worker that died.
_PATIENCE_SECONDS = 120


class TopicReader:
    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings)
        self._codec = build_codec(settings)

    def evidence(self) -> Iterator[Evidence]:
        """Workers may be running, so each topic is read after those that refer to it.

        An effect is committed with its ALLOW, and a policy no later than its first verdict.
        """
        for message in self._read("outbox", self._starts("outbox")):
            yield self._effect(message)
        starts, retention = self._starts("audit"), self._cluster.topics["audit"].retention
        yield Scope(
            taken_at=datetime.now(UTC),
            retention_seconds=retention.total_seconds() if retention else None,
            trimmed=sorted(number for number, offset in starts.items() if offset),
        )
        for message in self._read("audit", starts):
            yield (record := self._decode(AuditRecord, message))
            if isinstance(record, AuditRecord):
                home = chain_partition(record.task)
                if home != message.partition():
                    yield _fault("misplaced", message, f"It belongs on partition {home}.")
        for message in self._read("policies", self._starts("policies")):
            yield self._decode(PolicyRecord, message)

    def records(self) -> Iterator[AuditRecord | Finding]:
        for message in self._read("audit", self._starts("audit")):
            yield self._decode(AuditRecord, message)

    def approvals(self) -> Iterator[tuple[str, Approval | None]]:
        """Each snapshot under its id. None is a tombstone, or a record that cannot be read."""
        for message in self._read("approvals", self._starts("approvals")):
            snapshot = self._decode(Approval, message)
            key = (message.key() or b"").decode(errors="replace")
            yield key, snapshot if isinstance(snapshot, Approval) else None

    def _effect(self, message: Message) -> SeenEffect | Finding:
        effect = self._decode(Effect, message)
        if isinstance(effect, Finding):
            return effect
        try:
            return SeenEffect.of(effect, message.partition() or 0, message.offset() or 0)
        except (ValidationError, TypeError):  # a time with no zone, or runaway nesting
            return _fault("unreadable", message, "It holds a value that the gateway cannot write.")

    def _decode(self, kind: type[E], message: Message) -> E | Finding:
        try:
            return self._codec.decode(kind, message.value(), read_headers(message))
        except UnreadableError as error:
            return _fault("unreadable", message, str(error))

    def _starts(self, topic: str) -> dict[int, int]:
        cluster = self._cluster
        name, found = cluster.topics.name(topic), cluster.describe([topic])[topic]
        if isinstance(found, KafkaError):
            if found.code() in DENIED:
                raise cluster.explain(found, f"read {name}")
            raise TidegateError(
                f"Kafka at {cluster.connection.bootstrap_servers} has no topic {name}. "
                "Check topic_prefix and bootstrap_servers."
            )
        offsets = cluster.offsets([(topic, n) for n in range(len(found.partitions))], end=False)
        return {number: offset for (_, number), offset in offsets.items()}

    def _read(self, topic: str, starts: dict[int, int]) -> Iterator[Message]:
        """All that is committed below the present ends, waiting out open transactions there."""
        cluster = self._cluster
        name = cluster.topics.name(topic)
        offsets = cluster.offsets([(topic, number) for number in starts], end=True)
        ends = {number: end for (_, number), end in offsets.items() if end > starts[number]}
        properties = cluster.connection.confluent() | {
            "group.id": cluster.topics.group("auditor"),
            "queued.max.messages.kbytes": 4096,
            "max.partition.fetch.bytes": 262_144,
            "log_level": 2,
        }
        starts = {number: starts[number] for number in ends}
        batches = read_to_end(
            properties, name, starts, ends, patience=_PATIENCE_SECONDS, exact=True, batch_size=500
        )
        with closing(batches):
            for batch in batches:
                for _, error in batch.errors:
                    self._raise_if_lasting(error, name)
                if batch.stalled:
                    raise TidegateError(
                        f"Partition {batch.stalled[0]} of {name} gave nothing for "
                        f"{_PATIENCE_SECONDS} s. "
                        "Kafka is out of reach, or a transaction hangs there."
                    )
                for records in batch.records.values():
                    yield from records

    def _raise_if_lasting(self, error: KafkaError, name: str) -> None:
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise TidegateError(f"Records of {name} were deleted while it was read. Run it again.")
        passing = (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError._TRANSPORT)
        if error.code() not in passing and not error.retriable():
            raise self._cluster.explain(error, f"read {name}")


def _fault(code: str, message: Message, problem: str) -> Finding:
    where = f"{message.topic()}/{message.partition()} offset {message.offset()}"
    return Finding(code=code, where=where, message=problem)
