"""A bare hop: consume, produce, and commit with offsets, and nothing else."""

import sys
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.performance.rig import Rig, start_module
from benchmarks.performance.traffic import Traffic

_PARTITIONS = 4


@contextmanager
def bare_hop(rig: Rig) -> Iterator[Traffic]:
    servers, name = rig.broker.bootstrap_servers, f"hop-{uuid.uuid4().hex[:8]}"
    admin = AdminClient({"bootstrap.servers": servers})
    topics = [NewTopic(f"{name}.{end}", _PARTITIONS, 1) for end in ("in", "out")]
    for answer in admin.create_topics(topics).values():
        answer.result()
    with start_module("hop", rig.folder, servers, name) as child:

        def watch() -> None:
            if child.returncode is not None:
                raise child.failure()

        with closing(Traffic(servers, f"{name}.in", f"{name}.out", _PARTITIONS, watch)) as traffic:
            yield traffic


def _forward(servers: str, name: str) -> None:
    """Its clients have the stages' tuning, since a slow hop would flatter the ratios."""
    shared = {"bootstrap.servers": servers, "socket.nagle.disable": True}
    reading = {"group.id": name, "isolation.level": "read_committed", "enable.auto.commit": False}
    consumer = Consumer(shared | reading | {"auto.offset.reset": "earliest"})
    producer = Producer(shared | {"transactional.id": name, "retry.backoff.ms": 2, "linger.ms": 0})
    producer.init_transactions()
    consumer.subscribe([f"{name}.in"], on_assign=lambda *_: print("ready", flush=True))
    while True:
        if (message := consumer.poll(1)) is None or message.error():
            continue
        producer.begin_transaction()
        producer.produce(f"{name}.out", message.value(), message.key())
        position = TopicPartition(message.topic(), message.partition(), message.offset() + 1)
        producer.send_offsets_to_transaction([position], consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    _forward(*sys.argv[1:])
