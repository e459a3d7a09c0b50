"""A worker's clock, which gives the time only while it agrees with Kafka's.

Every few seconds a thread writes an empty record to the topic `clock`, and the broker's answer
says when it was appended. The monotonic clock carries that reading forward. Each `now()` compares
the wall clock with it, so a jump is caught before the wrong time is used once.
"""

import logging
import threading
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, Message, Producer

from tidegate.errors import TidegateError
from tidegate.kafka.cluster import DENIED, MISSING, Cluster

__all__ = ["Clock", "UntrustedClockError"]

log = logging.getLogger("tidegate.kafka")

CLOCK = "clock"
_READ_SECONDS, _READ_SECONDS_IN_DOUBT = 5, 0.5
# A slower answer leaves too much doubt about when the broker stamped the record.
_SLOWEST_ANSWER_SECONDS = 1
_TRUSTED_SECONDS = 60
_GIVE_UP_SECONDS = 5
_COMPLAIN_SECONDS = 60


class UntrustedClockError(TidegateError):
    """`is_wrong`: the clock was measured to differ from Kafka's. Otherwise that is not known."""

    def __init__(self, *, is_wrong: bool) -> None:
        state = "disagrees with" if is_wrong else "has yet to be checked against"
        super().__init__(f"This worker's clock {state} Kafka's.")
        self.is_wrong = is_wrong


class Reading(NamedTuple):
    """Kafka's clock showed `stamp` at some moment from `asked` to `answered`, both monotonic."""

    stamp: float
    asked: float
    answered: float

    def earliest(self) -> float:
        """What Kafka's clock shows by now, at the least."""
        return self.stamp + time.monotonic() - self.answered

    def look(self) -> tuple[float, float]:
        """The wall clock, and how far it is ahead of Kafka's at the least. Behind is negative."""
        # The process can be paused between any two of these lines.
        earliest = self.earliest()
        wall = time.time()
        latest = self.stamp + time.monotonic() - self.asked
        return wall, wall - min(max(wall, earliest), latest)

    @property
    def is_fresh(self) -> bool:
        return 0 <= time.monotonic() - self.answered < _TRUSTED_SECONDS


class Clock:
    def __init__(self, cluster: Cluster, tolerance: timedelta) -> None:
        self._cluster = cluster
        self._topic = cluster.topics.name(CLOCK)
        self._tolerance = tolerance.total_seconds()
        self._agreed: Reading | None = None
        self._is_wrong = False
        self._failure: Exception | None = None
        self._obstacle = "It gave no answer."
        self._complain_at = 0.0
        self._doubted, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="clock", daemon=True)
        self._thread.start()

    def now(self) -> datetime:
        """The time, or `UntrustedClockError`. It never blocks."""
        if self._failure is not None:
            raise self._failure
        if (reading := self._agreed) is not None:
            wall, lead = reading.look()
            if abs(lead) <= self._tolerance and reading.is_fresh:
                return datetime.fromtimestamp(wall, UTC)
            # Only a new reading can tell a wrong clock from a machine that has slept.
            self._doubted.set()
        raise UntrustedClockError(is_wrong=self._is_wrong)

    def kafka_time(self) -> datetime | None:
        """A time that Kafka's clock has reached, whatever this worker's shows."""
        reading = self._agreed
        if reading is None or not reading.is_fresh:
            return None
        return datetime.fromtimestamp(reading.earliest(), UTC)

    def close(self) -> None:
        self._closed.set()
        self._doubted.set()
        self._thread.join(2)

    def _serve(self) -> None:
        properties = {"acks": 1, "linger.ms": 0, "log_level": 2}
        properties |= {"message.timeout.ms": _GIVE_UP_SECONDS * 1000}
        try:
            producer = Producer(self._cluster.connection.confluent() | properties)
            read_at = time.monotonic()
            while not self._closed.is_set():
                if reading := self._read(producer):
                    self._judge(reading)
                    read_at = time.monotonic()
                elif time.monotonic() - read_at > _TRUSTED_SECONDS:
                    self._complain(
                        f"This worker takes no task until it has checked its clock against "
                        f"Kafka's, through {self._topic}. {self._obstacle}"
                    )
                self._doubted.clear()
                self._closed.wait(_READ_SECONDS_IN_DOUBT)
                if reading and not self._is_wrong:
                    self._doubted.wait(0 if self._closed.is_set() else _READ_SECONDS)
            producer.purge(blocking=False)
        except Exception as error:
            self._failure = error

    def _read(self, producer: Producer) -> Reading | None:
        answers: list[tuple[KafkaError | None, Message, float]] = []
        asked = time.monotonic()
        producer.produce(
            self._topic,
            on_delivery=lambda error, sent: answers.append((error, sent, time.monotonic())),
        )
        while not answers:
            if self._closed.is_set():
                return None
            producer.flush(0.1)
        error, message, answered = answers[0]
        if error is not None:
            if error.code() in DENIED:
                raise self._cluster.explain(error, f"write {self._topic}")
            lacks = "The topic is missing: run `tidegate topics apply`."
            self._obstacle = lacks if error.code() in MISSING else f"{error.str()}."
            return None
        kind, milliseconds = message.timestamp()
        if kind != TIMESTAMP_LOG_APPEND_TIME:
            raise TidegateError(
                f"{self._topic} needs message.timestamp.type=LogAppendTime, so that workers can "
                "check their clocks: run `tidegate topics apply`."
            )
        if answered - asked > _SLOWEST_ANSWER_SECONDS:
            self._obstacle = f"Kafka took {answered - asked:.1f} s to answer."
            return None
        return Reading(milliseconds / 1000, asked, answered)

    def _judge(self, reading: Reading) -> None:
        _, lead = reading.look()
        was_wrong, self._is_wrong = self._is_wrong, abs(lead) > self._tolerance
        self._agreed = None if self._is_wrong else reading
        if self._is_wrong:
            self._complain(
                f"This worker's clock is {timedelta(seconds=round(abs(lead)))} "
                f"{'ahead of' if lead > 0 else 'behind'} Kafka's, and kafka.clock_tolerance is "
                f"{self._tolerance:g}s. It takes no task until they agree. Set the clock of this "
                "host or of the broker, for example with NTP."
            )
        else:
            self._complain_at = 0
            if was_wrong:
                log.warning("This worker's clock agrees with Kafka's again.")

    def _complain(self, text: str) -> None:
        if time.monotonic() >= self._complain_at:
            self._complain_at = time.monotonic() + _COMPLAIN_SECONDS
            log.error("%s", text)
