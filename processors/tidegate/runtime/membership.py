"""A worker's place in its stage's consumer group.

The rebalance callbacks only record what they are told. They assign nothing to the consumer, so no
record flows until the loop has restored the tasks and calls `follow`, and nothing is ever paused.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tidegate.core.stage import TaskRefusedError
from tidegate.errors import TidegateError
from tidegate.kafka.catalogue import milliseconds
from tidegate.kafka.cluster import DENIED, Cluster
from tidegate.kafka.reader import BOUNDED_READS
from tidegate.settings.kafka import KafkaSettings

log = logging.getLogger("tidegate.kafka")

# A rebalance waits one session for a dead member, so an honest join is well within this.
_SESSIONS_TO_JOIN = 3


@dataclass(frozen=True, eq=False)
class Assignment:
    """`metadata` names this very generation, so the group refuses it once another has begun."""

    partitions: frozenset[tuple[str, int]]
    metadata: Any


class Membership:
    def __init__(self, cluster: Cluster, kafka: KafkaSettings, stage: str) -> None:
        self.assignment: Assignment | None = None
        self.following = False
        self._cluster = cluster
        self._topics = topics = cluster.topics
        self._stage = stage
        self._inputs = topics.inputs(stage)
        session = milliseconds(kafka.session_timeout)
        properties = BOUNDED_READS | {
            "group.id": topics.group(stage),
            # Only `range` under the classic protocol keeps partition N of every input together.
            "group.protocol": "classic",
            "partition.assignment.strategy": "range",
            "session.timeout.ms": session,
            "heartbeat.interval.ms": min(1000, session // 4),
            # A changed partition count is noticed this soon, and brings on a rebalance.
            "topic.metadata.refresh.interval.ms": session,
            "metadata.max.age.ms": 900_000,
        }
        self._properties = cluster.connection.confluent() | properties
        self._patience = _SESSIONS_TO_JOIN * kafka.session_timeout.total_seconds()
        self._consumer = Consumer(self._properties)
        self._join_by: float | None = None

    def join(self) -> None:
        if self._join_by is None:
            self._subscribe()

    def leave(self) -> None:
        """Hand the tasks to the other workers. It takes effect at a later `poll`."""
        if self._join_by is not None:
            self._join_by = self.assignment = None
            self._consumer.unsubscribe()

    def _subscribe(self) -> None:
        self._consumer.subscribe(
            [self._topics.name(topic) for topic in self._inputs],
            on_assign=self._assigned,
            on_revoke=self._revoked,
        )
        self._join_by = time.monotonic() + self._patience

    def _join_afresh(self) -> None:
        """A consumer whose request to join gets no answer would sit out for five minutes.

        librdkafka gives that request `max.poll.interval.ms` and three seconds, whatever the
        session, and sends no heartbeat meanwhile. So it cannot tell a slow rebalance from a
        coordinator that has gone silent with the connection still open.
        """
        log.warning("No assignment in %.0f s. Joining again as a new member.", self._patience)
        stuck, self._consumer = self._consumer, Consumer(self._properties)
        self._subscribe()
        # Closing waits for the same answer.
        threading.Thread(target=stuck.close, daemon=True).start()

    def close(self) -> None:
        self._consumer.close()

    def tasks(self, assignment: Assignment) -> list[int]:
        numbers = sorted({number for _, number in assignment.partitions})
        for number in numbers:
            for topic in self._inputs:
                if (topic, number) not in assignment.partitions:
                    raise TaskRefusedError(
                        f"Refusing task {number} of the {self._stage}: another member of the "
                        f"group {self._topics.group(self._stage)} was given its part of "
                        f"{self._topics.name(topic)}. Stop whatever else uses that group."
                    )
        return numbers

    def settled_offsets(
        self, assignment: Assignment, keep_alive: Callable[[], None]
    ) -> dict[tuple[str, int], int | None]:
        """The group's offsets. The answer waits for any commit that an old owner has pending."""
        asked = [TopicPartition(self._topics.name(t), n) for t, n in assignment.partitions]
        while asked:
            try:
                answers = self._consumer.committed(asked, timeout=1)
                error = next((each.error for each in answers if each.error), None)
            except KafkaException as failure:
                error = failure.args[0]
            if error is None:
                return {
                    (self._topics.bare(a.topic), a.partition): a.offset if a.offset >= 0 else None
                    for a in answers
                }
            self._stop_if_hopeless(error)
            keep_alive()
            self.poll(0.05, 0)
        return {}

    def follow(self, positions: Iterable[tuple[str, int, int]]) -> None:
        """Read each topic and partition from its offset."""
        self._consumer.assign([TopicPartition(self._topics.name(t), n, o) for t, n, o in positions])
        self.following = True

    def hold(self) -> None:
        """Stop reading and stay in the group."""
        if self.following:
            self._consumer.assign([])
            self.following = False

    def poll(self, seconds: float, most: int) -> list[Message]:
        """Wait for one message, and take what else is there. A callback may run in either call."""
        if self.assignment is None and self._join_by and time.monotonic() > self._join_by:
            self._join_afresh()
        first = self._consumer.poll(seconds)
        if first is None:
            return []
        messages = [first, *self._consumer.consume(most, 0)] if self.following and most else [first]
        if self.following:
            return messages
        for message in messages:
            if error := message.error():
                self._stop_if_hopeless(error)
        return []

    def note(self, error: KafkaError) -> None:
        """An error that came in place of a record. librdkafka retries all that it can."""
        self._stop_if_hopeless(error)
        log.warning("Kafka: %s", error.str())

    def end(self, topic: str, number: int) -> int:
        """The partition's end at the last fetch, or a negative number before the first."""
        partition = TopicPartition(self._topics.name(topic), number)
        return self._consumer.get_watermark_offsets(partition, cached=True)[1]

    def _stop_if_hopeless(self, error: KafkaError) -> None:
        group = self._topics.group(self._stage)
        if error.code() in DENIED:
            raise self._cluster.explain(error, f"read its inputs in the group {group}")
        if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
            raise TidegateError("kafka.session_timeout is outside the range that Kafka allows.")
        if error.fatal() or error.code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL:
            raise TidegateError(f"Cannot stay in the group {group}: {error.str()}")

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is not self._consumer:
            return
        metadata = consumer.consumer_group_metadata()
        given = frozenset((self._topics.bare(each.topic), each.partition) for each in partitions)
        # With no member id the session has already run out, and the metadata would fence nobody.
        is_member = self._join_by is not None and consumer.memberid()
        self.assignment = Assignment(given, metadata) if is_member else None
        self.following = False
        consumer.assign([])

    def _revoked(self, consumer: Consumer, _: object) -> None:
        if consumer is self._consumer:
            self.assignment = None
            self.following = False
            if self._join_by is not None:
                self._join_by = time.monotonic() + self._patience
