"""A user of two topics: it writes requests to one, and reads the other with `read_committed`."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.performance.figures import WrongResultError
from benchmarks.performance.work import Request

# Lets the last transaction's markers land, so that a request has the system to itself.
PAUSE = 0.01
_PATIENCE = 90


class Arrival(NamedTuple):
    at: float
    value: bytes


class Traffic:
    """Answers are keyed by request id. `watch` is called while it waits, and may raise."""

    def __init__(
        self, servers: str, inlet: str, outlet: str, partitions: int, watch: Callable[[], None]
    ) -> None:
        shared = {"bootstrap.servers": servers, "socket.nagle.disable": True, "log_level": 3}
        self.arrivals: dict[str, Arrival] = {}
        self._inlet, self._watch = inlet, watch
        self._producer = Producer(shared | {"linger.ms": 0, "enable.idempotence": True})
        self._bulk = Producer(shared | {"linger.ms": 5, "enable.idempotence": True})
        reading = {"group.id": "benchmark", "isolation.level": "read_committed"}
        reading |= {"enable.auto.commit": False, "fetch.queue.backoff.ms": 5}
        self._consumer = Consumer(shared | reading)
        self._consumer.assign([TopicPartition(outlet, number, 0) for number in range(partitions)])
        for producer in (self._producer, self._bulk):
            producer.list_topics(inlet, _PATIENCE)

    def close(self) -> None:
        self._consumer.close()
        del self._producer, self._bulk

    def pour(self, requests: Iterable[Request]) -> None:
        for request in requests:
            while True:
                try:
                    self._bulk.produce(self._inlet, request.envelope, request.id)
                    break
                except BufferError:
                    self._bulk.poll(0.05)
        if self._bulk.flush(_PATIENCE):
            raise WrongResultError("The broker did not take all the requests.")

    def burst(self, requests: Sequence[Request]) -> float:
        """Requests a second, from the first one sent to the last one answered."""
        goal, began = len(self.arrivals) + len(requests), time.monotonic()
        self.pour(requests)
        self.read_until(goal)
        return len(requests) / (time.monotonic() - began)

    def one_at_a_time(self, requests: Sequence[Request]) -> list[float]:
        """Each request's latency, in seconds."""
        latencies = []
        for request in requests:
            time.sleep(PAUSE)
            goal, began = len(self.arrivals) + 1, time.monotonic()
            self._producer.produce(self._inlet, request.envelope, request.id)
            self.read_until(goal)
            latencies.append(self.arrivals[request.id].at - began)
        self._producer.flush(_PATIENCE)
        return latencies

    def paced(self, requests: Sequence[Request], rate: float) -> list[float]:
        """Latencies count from when a request was due, so a sender that lags hides nothing."""
        goal, began = len(self.arrivals) + len(requests), time.monotonic()
        due = [began + number / rate for number in range(len(requests))]

        def send() -> None:
            for request, at in zip(requests, due, strict=True):
                if (wait := at - time.monotonic()) > 0:
                    time.sleep(wait)
                self._producer.produce(self._inlet, request.envelope, request.id)
            self._producer.flush(_PATIENCE)

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        self.read_until(goal)
        sender.join()
        return [self.arrivals[r.id].at - at for r, at in zip(requests, due, strict=True)]

    def read_until(self, count: int) -> None:
        give_up = time.monotonic() + _PATIENCE
        while len(self.arrivals) < count:
            if self.read(0.5):
                give_up = time.monotonic() + _PATIENCE
            elif time.monotonic() > give_up:
                raise WrongResultError(f"{count - len(self.arrivals)} requests got no result.")

    def read(self, seconds: float) -> bool:
        if (first := self._consumer.poll(seconds)) is None:
            self._watch()
            return False
        messages = [first, *self._consumer.consume(10_000, 0)]
        now = time.monotonic()
        for message in messages:
            if error := message.error():
                raise WrongResultError(f"Reading results failed: {error.str()}")
            request_id = message.key().decode()
            if request_id in self.arrivals:
                raise WrongResultError(f"The request {request_id} has a second result.")
            self.arrivals[request_id] = Arrival(now, message.value())
        return True
