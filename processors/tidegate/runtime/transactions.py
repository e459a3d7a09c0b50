"""A worker's transactional producer.

Any failure ends a producer's life. Its successor takes the same transactional id, and the broker
then settles whatever the old one left open, one way or the other.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from tidegate.errors import TidegateError
from tidegate.kafka.catalogue import LAYOUT, milliseconds
from tidegate.kafka.cluster import DENIED, Cluster
from tidegate.settings.kafka import KafkaSettings

log = logging.getLogger("tidegate.kafka")

_CALL_SECONDS = 2
# No other worker, and no later try, would fare better.
_HOPELESS = {
    KafkaError.MSG_SIZE_TOO_LARGE: "a record is larger than its topic's max.message.bytes",
    KafkaError.RECORD_LIST_TOO_LARGE: "a batch is larger than its topic's segments",
    KafkaError.INVALID_RECORD: "the broker finds a record invalid",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "kafka.transaction_timeout is above the broker's limit",
    KafkaError._UNSUPPORTED_FEATURE: "the broker has no transactions",
}


class EndWatch:
    """Reads librdkafka's log, the only place where a retried EndTxn request shows.

    Without KIP-890 a late copy of that request would end the next transaction half-way. So a
    producer goes on only after a commit that was seen to be answered plainly.
    """

    def __init__(self) -> None:
        self.answered = False
        self.retried = False

    def log(self, level: int, form: str, facility: str, client: str, text: str) -> None:
        if level > logging.INFO:
            log.log(level, form, facility, client, text)
        elif facility == "ENDTXN" and "EndTxn returned " in text:
            if "returned NO_ERROR " in text:
                self.answered = True
            # A request that the broker itself turned down has left no copy on the way.
            elif "returned CONCURRENT_TRANSACTIONS " not in text:
                self.retried = True


class Transactions:
    def __init__(self, cluster: Cluster, kafka: KafkaSettings, transactional_id: str) -> None:
        self._cluster = cluster
        self._id = transactional_id
        self._timeout = kafka.transaction_timeout
        self._watch = EndWatch()
        self._producer: Any = None
        self._successor: Any = None
        self._side: _SideThread | None = None

    @property
    def is_open(self) -> bool:
        return self._producer is not None

    def open(self) -> bool:
        """Take the transactional id, which fences its last holder. False: call again."""
        if self._successor is None:
            self._watch = EndWatch()
            self._successor = Producer(self._properties())
            # Asked before it is connected, librdkafka would wait half a second to try again.
            with suppress(KafkaException):
                self._successor.list_topics(self._cluster.topics.name(LAYOUT), _CALL_SECONDS)
        try:
            self._successor.init_transactions(_CALL_SECONDS)
        except KafkaException as failure:
            error = failure.args[0]
            self.stop_if_hopeless(error)
            if not error.retriable():
                log.warning("Kafka did not start transactions: %s", error.str())
                self._successor = None
            return False
        self._producer, self._successor = self._successor, None
        return True

    def discard(self) -> None:
        if self._producer is not None:
            self._producer.purge(blocking=False)
        if self._side is not None:
            self._side.close()
        self._producer = self._successor = self._side = None

    def serve(self) -> None:
        """Run the callbacks that wait, such as a token's renewal."""
        if self._producer is not None:
            # A fatal error is raised again by the next commit, which knows what to do.
            with suppress(KafkaException), _callbacks():
                self._producer.poll(0)

    def begin(self) -> None:
        self._watch.answered = False
        self._producer.begin_transaction()

    @property
    def produce(self) -> Callable[..., None]:
        produce: Callable[..., None] = self._producer.produce
        return produce

    def flush(self) -> None:
        with _callbacks():
            self._producer.flush(self._timeout.total_seconds())

    def send_offsets(self, offsets: list[TopicPartition], metadata: Any) -> None:
        """Send them beside the records, and give up if the call ignores its own timeout.

        It does so while librdkafka looks for the group's coordinator (its issue 5456), which can
        go on for ever after a broker restart. The consumer's heartbeats would meanwhile keep the
        tasks from every other worker. The producer's successor fences whatever it still sends.
        """
        # With no real offset to refuse, the group could not fence this transaction.
        assert offsets and all(each.offset >= 0 for each in offsets)
        seconds, send = self._timeout.total_seconds(), self._producer.send_offsets_to_transaction
        give_up = time.monotonic() + seconds + _CALL_SECONDS
        self._side = self._side or _SideThread()
        sent = self._side.submit(lambda: send(offsets, metadata, seconds))
        self.flush()
        try:
            sent.result(give_up - time.monotonic())
        except TimeoutError:
            cause = f"The group's coordinator took no offsets in {seconds:g} s."
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, cause)) from None

    def commit(self, keep_trying: Callable[[], bool]) -> None:
        """A commit that timed out may still land, so it is asked for until there is an answer."""
        while True:
            try:
                with _callbacks():
                    self._producer.commit_transaction(_CALL_SECONDS)
                break
            except KafkaException as failure:
                if not (failure.args[0].retriable() and keep_trying()):
                    raise
        with _callbacks():
            self._producer.poll(0)
        if self._watch.retried or not self._watch.answered:
            log.warning(
                "A commit request was sent twice. Replacing the producer to fence its copy."
            )
            self.discard()

    def stop_if_hopeless(self, error: KafkaError) -> None:
        if error.code() in DENIED:
            raise self._cluster.explain(error, f"commit transactions as {self._id}")
        if cause := _HOPELESS.get(error.code()):
            raise TidegateError(f"Cannot commit, because {cause}: {error.str()}")

    def _properties(self) -> dict[str, Any]:
        return self._cluster.connection.confluent() | {
            "transactional.id": self._id,
            "transaction.timeout.ms": milliseconds(self._timeout),
            "partitioner": "murmur2_random",
            "compression.type": self._cluster.connection.compression or "none",
            # Each commit flushes, so this only keeps a transaction's records in one batch.
            "linger.ms": 100,
            # Small batches let a reader bound its memory, since it must take a batch whole.
            "batch.size": 262_144,
            "message.max.bytes": 1_048_576,
            # A transaction that follows close on another is told to wait for its markers.
            "retry.backoff.ms": 2,
            "retry.backoff.max.ms": 200,
            "debug": "eos",
            "logger": self._watch,
        }


@contextmanager
def _callbacks() -> Iterator[None]:
    """Around each call that runs callbacks.

    confluent-kafka raises a fatal error from one callback and may still run the next, whose return
    Python then turns into a `SystemError`.
    """
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KafkaException):
            cause = cause.__cause__ or cause.__context__
        raise cause or KafkaException(KafkaError(KafkaError._FATAL)) from None


class _SideThread:
    """A thread for calls that may never return. An executor's would hold up the exit."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], None], Future[None]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="offsets", daemon=True).start()

    def submit(self, call: Callable[[], None]) -> Future[None]:
        ended: Future[None] = Future()
        self._calls.put((call, ended))
        return ended

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        for call, ended in iter(self._calls.get, None):
            try:
                call()
                ended.set_result(None)
            except Exception as error:
                ended.set_exception(error)
            del call, ended  # Or a discarded producer would be destroyed on this thread.


class Landing:
    """A delivery callback that keeps the record's offset."""

    offset = -1

    def __call__(self, error: KafkaError | None, message: Message) -> None:
        if error is None and (offset := message.offset()) is not None:
            self.offset = offset
