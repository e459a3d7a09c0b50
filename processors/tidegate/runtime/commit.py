"""One transaction, step by step. Each step is a method, so that a test can stop between any two."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import TopicPartition

from tidegate.kafka.catalogue import Topics
from tidegate.kafka.cluster import Layout
from tidegate.runtime.batch import Batch
from tidegate.runtime.changelog import PROGRESS
from tidegate.runtime.store import Checkpoint
from tidegate.runtime.transactions import Landing, Transactions


class Commit:
    """`metadata` is that of the assignment under which the batch's tasks were restored."""

    def __init__(
        self,
        batch: Batch,
        transactions: Transactions,
        topics: Topics,
        changelog: str | None,
        layout: Layout,
        metadata: Any,
    ) -> None:
        self.batch = batch
        self.transactions = transactions
        self.metadata = metadata
        self._topics = topics
        self._changelog = changelog
        self._ids = layout.ids
        self._landings = {task: Landing() for task in batch.tasks}
        self._began_at = batch.began_at.timestamp()
        # The producer would read the clock unchecked, and a record that is dated in the future
        # keeps its segment from retention, even if its transaction aborts.
        self._timestamp = int(self._began_at * 1000)

    def run(self, keep_trying: Callable[[], bool]) -> None:
        """A `KafkaException` leaves it open whether the transaction landed."""
        self.begin()
        self.send_records()
        self.send_changes()
        self.send_offsets()
        self.end(keep_trying)
        self.save()

    def begin(self) -> None:
        self.transactions.begin()

    def send_records(self) -> None:
        produce = self.transactions.produce
        for topic, value, key, partition, headers in self.batch.records:
            produce(topic, value, key, partition, headers=headers, timestamp=self._timestamp)

    def send_changes(self) -> None:
        if self._changelog is None:
            return
        produce, topic = self.transactions.produce, self._topics.name(self._changelog)
        for task, landing in self._landings.items():
            for key, value in task.state.changes():
                produce(topic, value, key, task.number, timestamp=self._timestamp)
            # It goes last, so its offset is the task's checkpoint.
            progress = task.note_progress(self._ids)
            produce(topic, progress, PROGRESS, task.number, landing, timestamp=self._timestamp)

    def send_offsets(self) -> None:
        """Only these fence a zombie, so they are sent even if no position has moved."""
        offsets = [
            TopicPartition(self._topics.name(topic), task.number, position)
            for task in self.batch.tasks
            for topic, position in task.positions.items()
        ]
        self.transactions.send_offsets(offsets, self.metadata)

    def end(self, keep_trying: Callable[[], bool]) -> None:
        self.transactions.commit(keep_trying)

    def save(self) -> None:
        for task, landing in self._landings.items():
            task.moved = False
            if self._changelog is not None:
                # An offset that is not known gives 0, and the next restore reads from the start.
                offset = landing.offset + 1
                task.state.save(Checkpoint(self._ids[self._changelog], offset, self._began_at))
