"""The client's way to the cluster, with Kafka's failures put into words that name the remedy."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka import errors as kafka_errors
from confluent_kafka import KafkaError, KafkaException

from tidegate.client.errors import BarredError, BrokerError
from tidegate.client.fetcher import Fetcher
from tidegate.core.intake.limits import RECORD_BYTES
from tidegate.errors import InputError
from tidegate.events.base import Event
from tidegate.kafka.catalogue import STAGES, Topics
from tidegate.kafka.connection import Connection
from tidegate.kafka.registry import build_codec
from tidegate.settings import Settings

BROKER_SECONDS = 15


class Link:
    def __init__(self, settings: Settings) -> None:
        self.topics = Topics(settings)
        self.codec = build_codec(settings)
        # Only a registry makes the codec block.
        self.codec_blocks = settings.registry is not None
        self._address = settings.bootstrap_servers
        self._connection = Connection(settings)
        self._arguments = self._connection.aiokafka() | {
            "request_timeout_ms": (BROKER_SECONDS - 5) * 1000
        }
        self._partitions: dict[str, list[int]] = {}
        self._producer: Any = None
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def doing(self, what: str, seconds: float | None = BROKER_SECONDS) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except (TimeoutError, OSError, kafka_errors.KafkaError, KafkaException) as error:
            raise self._explain(error, what) from error

    def _explain(self, error: Exception, what: str) -> Exception:
        if isinstance(error, kafka_errors.MessageSizeTooLargeError):
            return InputError(f"Could not {what}: the record is larger than Kafka accepts.")
        cause = error.args[0] if isinstance(error, KafkaException) else None
        if cause is not None and cause.code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return BrokerError(f"Could not {what}: {cause.str()}")
        if cause is not None or isinstance(error, kafka_errors.TopicAuthorizationFailedError):
            return BarredError(
                f"This Kafka user may not {what}. "
                "`tidegate topics acls` prints the rights that it needs."
            )
        return BrokerError(
            f"Could not {what}: Kafka at {self._address} did not answer, or refused "
            f"({type(error).__name__}). Check bootstrap_servers and the kafka settings; "
            "`tidegate broker` runs a local one."
        )

    async def partitions(self, topic: str) -> list[TopicPartition]:
        name = self.topics[topic].full_name
        async with self._lock:
            if name not in self._partitions:
                await self._list_topics()
        if name not in self._partitions:
            raise BarredError(
                f"Kafka at {self._address} has no topic {name} that this user may see. "
                "Run `tidegate topics apply`, or check topic_prefix."
            )
        return [TopicPartition(name, number) for number in self._partitions[name]]

    async def _list_topics(self) -> None:
        """Ask for them all: to name a missing topic would make some brokers create it."""
        client = AIOKafkaClient(**self._arguments)
        try:
            async with self.doing("list the topics"):
                await client.bootstrap()
                cluster = await client.fetch_all_metadata()
        finally:
            await client.close()
        self._partitions = {
            name: sorted(numbers)
            for name in cluster.topics()
            if name.startswith(self.topics.prefix)
            and (numbers := cluster.partitions_for_topic(name))
        }

    def consumer(self, isolation_level: str = "read_committed") -> Any:
        """For asking about offsets. Records come from a `fetcher`."""
        return AIOKafkaConsumer(
            **self._arguments, isolation_level=isolation_level, enable_auto_commit=False
        )

    def fetcher(self, topic: str) -> Fetcher:
        # librdkafka insists on a group's name, and works even if that group is denied to it.
        # The group is never joined. A name that the topic's readers may use spares the broker's
        # log the denials.
        role = next((r for r in self.topics[topic].readers if r not in STAGES), "operator")
        group = {"group.id": f"{self.topics.group(role)}.feed"}
        return Fetcher(lambda: self._connection.confluent() | group, self.topics.name(topic))

    async def publish(self, topic: str, key: str, event: Event, headers: dict[str, bytes]) -> None:
        """Return once every in-sync replica has the record."""
        if self.codec_blocks:
            value, framing = await asyncio.to_thread(self.codec.encode, event, topic)
        else:
            value, framing = self.codec.encode(event, topic)
        if len(value) > RECORD_BYTES:
            raise InputError(
                f"The record has {len(value):,} bytes; at most {RECORD_BYTES:,} are read. "
                "It was not sent."
            )
        await self.partitions(topic)
        producer, name = await self._started_producer(), self.topics.name(topic)
        async with self.doing(f"write {name}"):
            await producer.send_and_wait(
                name, value, key.encode(), headers=list((headers | framing).items())
            )

    async def _started_producer(self) -> Any:
        async with self._lock:
            if self._producer is None:
                # Tidegate drops a second copy itself. An idempotent producer would retry for
                # ever, and send a record long after its caller was told that it had failed.
                producer = AIOKafkaProducer(
                    **self._arguments, acks="all", compression_type=self._connection.compression
                )
                try:
                    async with self.doing("connect"):
                        await producer.start()
                except BaseException:
                    await producer.stop()
                    raise
                self._producer = producer
        return self._producer

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(producer.stop(), BROKER_SECONDS)
