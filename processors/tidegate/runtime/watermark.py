"""How far in time a task has read. `core/timers.py` says which timers wait for that.

A *survey* ties a time to offsets. It is taken in this order:

1. Note Kafka's time.
2. For each upstream stage in turn, take the ends of its inputs, and wait until its group has
   committed them. All that it makes of those records is then in the next stage's inputs.
3. Take the ends of this stage's inputs. They include open transactions, which may yet commit.

A task that has read to those ends has read everything that reached Kafka before that time. Surveys
are taken on a thread of their own, and only while a due timer waits for one.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from datetime import datetime, timedelta

from confluent_kafka import Consumer, KafkaException, TopicPartition

from tidegate._support.backoff import backoff_seconds
from tidegate.core.timers import UPSTREAM
from tidegate.kafka.cluster import DENIED, Cluster, ClusterError
from tidegate.runtime.tasks import HeldTask, Survey

log = logging.getLogger("tidegate.kafka")

# A record counts towards its partition's end only once the replicas have it.
_REPLICATION = timedelta(milliseconds=250)
_REST_SECONDS = 0.2
_ASK_SECONDS = 2
COMPLAIN_SECONDS = 30

Offsets = dict[tuple[str, int], int]


class Watermarks:
    """`kafka_time` gives a time that Kafka's clock has certainly reached, if one is known."""

    def __init__(
        self,
        cluster: Cluster,
        stage: str,
        partitions: int,
        kafka_time: Callable[[], datetime | None],
    ) -> None:
        self._cluster = cluster
        self._stage = stage
        self._numbers = range(partitions)
        self._kafka_time = kafka_time
        self._latest: Survey | None = None
        self._failure: Exception | None = None
        self._obstacle: str | None = None
        self._held_since: dict[int, float] = {}
        self._complain_at = 0.0
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="watermark", daemon=True)
        self._thread.start()

    def advance(self, tasks: Collection[HeldTask]) -> None:
        """Move each task's watermark as far as its positions allow. It never blocks."""
        if self._failure is not None:
            raise self._failure
        latest, now, held_since = self._latest, time.monotonic(), {}
        for task in tasks:
            # A task keeps its survey until it gets there, or under load it would chase the end.
            if task.survey is None and latest and latest.time > task.watermark:
                task.survey = latest
            if task.survey and task.has_read(task.survey):
                task.watermark, task.survey = task.survey.time, None
            elif task.state.awaits_watermark:
                held_since[task.number] = self._held_since.get(task.number, now)
                if task.survey is None:
                    self._wanted.set()
        self._held_since = held_since
        stuck = [n for n, since in held_since.items() if now - since > COMPLAIN_SECONDS]
        if stuck and now > self._complain_at:
            self._complain_at = now + 2 * COMPLAIN_SECONDS
            log.warning(
                "Timers of the %s's tasks %s are overdue, and wait until all earlier input has "
                "been read. %s",
                *(self._stage, stuck),
                self._obstacle or "Their own input has a backlog, or an open transaction.",
            )

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        self._thread.join(_ASK_SECONDS)

    def _serve(self) -> None:
        try:
            with ExitStack() as exits:
                groups: dict[str, Consumer] = {}
                while True:
                    self._until_wanted()
                    if self._closed.is_set():
                        return
                    groups = groups or {
                        stage: exits.enter_context(self._onlooker(stage))
                        for stage in self._awaited_stages()
                    }
                    try:
                        self._latest = self._survey(groups) or self._latest
                        self._obstacle = None
                    except ClusterError as error:
                        self._obstacle = str(error)
                    self._wanted.clear()
                    if self._closed.wait(_REST_SECONDS):
                        return
        except Exception as error:
            self._failure = error

    def _survey(self, groups: dict[str, Consumer]) -> Survey | None:
        if (began := self._kafka_time()) is None:
            return None
        for stage, onlooker in groups.items():
            unread, tries = self._ends(stage), 0
            while unread := self._still_unread(stage, onlooker, unread):
                names = ", ".join(sorted({self._cluster.topics.name(t) for t, _ in unread}))
                self._obstacle = (
                    f"The {stage} stage has not read all of {names}. Check that it runs, and that "
                    "no producer has left a transaction open there."
                )
                tries += 1
                if self._closed.wait(backoff_seconds(tries, 0.05, 1)):
                    return None
        return Survey(began - _REPLICATION, self._own_ends())

    def _awaited_stages(self) -> tuple[str, ...]:
        return UPSTREAM.get(self._stage, ())

    def _until_wanted(self) -> None:
        self._wanted.wait()

    def _own_ends(self) -> Offsets:
        return self._ends(self._stage)

    def _ends(self, stage: str) -> Offsets:
        inputs = self._cluster.topics.inputs(stage)
        return self._cluster.offsets([(t, n) for t in inputs for n in self._numbers], end=True)

    def _still_unread(self, stage: str, onlooker: Consumer, ends: Offsets) -> Offsets:
        topics = self._cluster.topics
        asked = [TopicPartition(topics.name(topic), number) for topic, number in ends]
        try:
            answers = onlooker.committed(asked, timeout=_ASK_SECONDS)
            error = next((each.error for each in answers if each.error), None)
        except KafkaException as failure:
            error = failure.args[0]
        # Polling renews an OAuth token. It also tells of a missing right, where the call above
        # only times out.
        while (notice := onlooker.poll(0)) is not None:
            if (told := notice.error()) and told.code() in DENIED:
                error = told
        if error is not None:
            explained = self._cluster.explain(error, f"describe the group {topics.group(stage)}")
            raise explained if error.code() in DENIED else ClusterError(str(explained))
        committed = {(topics.bare(at.topic), at.partition): max(at.offset, 0) for at in answers}
        short = [place for place, end in ends.items() if committed[place] < end]
        if not short:
            return {}
        # No group will commit what retention has taken, or what a re-created topic once held.
        firsts, lasts = (self._cluster.offsets(short, end=end) for end in (False, True))
        left = {place: min(ends[place], lasts[place]) for place in short}
        return {place: end for place, end in left.items() if firsts[place] < end}

    def _onlooker(self, stage: str) -> Consumer:
        """It asks for the group's offsets and never joins. `Cluster.committed` says why."""
        onlooker = Consumer(
            self._cluster.connection.confluent()
            | {
                "group.id": self._cluster.topics.group(stage),
                "enable.auto.commit": False,
                # It still sees only committed offsets, but does not wait for pending ones.
                "isolation.level": "read_uncommitted",
                "log_level": 2,
            }
        )
        onlooker.poll(0)  # It fetches an OAuth token, if one is needed.
        return onlooker
