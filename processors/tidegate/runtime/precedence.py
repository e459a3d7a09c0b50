"""Keeping a request behind the commands that reached Kafka before it, across intake's workers.

A cancel and its request can lie on partitions of different workers. Each worker therefore notes,
every second, how far in time the whole group has read `commands`. While that is nearly now, no
request waits. Once it falls behind, as in an outage, only the requests before that time go on.

Commands behind a producer's open transaction are not waited for. Nobody can read them yet, and any
producer could otherwise stop every request for a quarter of an hour.
"""

import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta

from confluent_kafka import Message

from tidegate.kafka.cluster import Cluster
from tidegate.runtime.records import appended_at
from tidegate.runtime.watermark import COMPLAIN_SECONDS, Offsets, Watermarks

log = logging.getLogger("tidegate.kafka")

_NEARLY_NOW = timedelta(seconds=3)
_IDLE_SECONDS = 0.8


class CommandsFirst(Watermarks):
    def __init__(
        self, cluster: Cluster, partitions: int, kafka_time: Callable[[], datetime | None]
    ) -> None:
        self._held: datetime | None = None
        super().__init__(cluster, "intake", partitions, kafka_time)

    @property
    def is_current(self) -> bool:
        """Whether no command has waited for long, so that any request may go on."""
        if self._failure is not None:
            raise self._failure
        latest, now = self._latest, self._kafka_time()
        return latest is not None and now is not None and now - latest.time <= _NEARLY_NOW

    def holds(self, request: Message) -> bool:
        """Whether the request must wait. If so, `is_holding` is true until it may go on."""
        if self._has_reached(at := appended_at(request)):
            return False
        self._held, self._complain_at = at, time.monotonic() + COMPLAIN_SECONDS
        return True

    def is_holding(self) -> bool:
        if self._held is None or self.is_current or self._has_reached(self._held):
            self._held = None
            return False
        self._wanted.set()
        if time.monotonic() > self._complain_at:
            self._complain_at = time.monotonic() + 2 * COMPLAIN_SECONDS
            log.warning("Requests wait until earlier commands are read. %s", self._obstacle or "")
        return True

    def _has_reached(self, at: datetime) -> bool:
        return self._latest is not None and at <= self._latest.time

    def _awaited_stages(self) -> tuple[str, ...]:
        return ("intake",)

    def _until_wanted(self) -> None:
        self._wanted.wait(_IDLE_SECONDS)

    def _ends(self, stage: str) -> Offsets:
        places = [("commands", number) for number in self._numbers]
        return self._cluster.offsets(places, end=True, committed=True)

    def _own_ends(self) -> Offsets:
        return {}
