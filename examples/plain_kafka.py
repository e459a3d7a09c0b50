"""Tidegate from a program that imports nothing of it: confluent-kafka, fastavro and schemas/.

It asks for a small refund and a large one, approves the large one, and prints every result.
"""

import argparse
import io
import json
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form

SCHEMAS = Path(__file__).resolve().parent.parent / "schemas"
SUPPORT = {"id": "agent-4", "roles": ["support"]}
SUPERVISOR = {"id": "sup-1", "roles": ["supervisor"]}
PATIENCE = 60


def marker(schema: Any) -> bytes:
    """How a record in Avro's single-object encoding starts."""
    return b"\xc3\x01" + bytes.fromhex(
        fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    )


class Desk:
    def __init__(self, servers: str, prefix: str) -> None:
        self.prefix = prefix
        schemas = [
            load_schema(str(SCHEMAS / f"{name}.avsc")) for name in ("Result", "CommandResult")
        ]
        self.schemas = {marker(schema): schema for schema in schemas}
        # No partitioner is set: Tidegate takes any key, or none.
        self.producer = Producer({"bootstrap.servers": servers, "message.timeout.ms": 15_000})
        self.consumer = Consumer(
            {
                "bootstrap.servers": servers,
                "group.id": "never-joined",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
            }
        )
        # Fix the place to read from before anything is sent, or a fast result could be missed.
        self.consumer.assign([*self.ends("results"), *self.ends("command-results")])

    def ends(self, topic: str) -> Iterator[TopicPartition]:
        name = self.prefix + topic
        found = self.consumer.list_topics(name, timeout=15).topics[name]
        if found.error:
            raise SystemExit(f"{name}: {found.error.str()}")
        for number in found.partitions:
            _, end = self.consumer.get_watermark_offsets(TopicPartition(name, number), timeout=15)
            yield TopicPartition(name, number, end)

    def publish(self, topic: str, key: str, value: dict[str, Any]) -> None:
        def delivered(error: Any, _: Any) -> None:
            if error:
                raise KafkaException(error)

        data = json.dumps(value).encode()
        self.producer.produce(self.prefix + topic, data, key.encode(), on_delivery=delivered)
        self.producer.flush()

    def answers(self) -> Iterator[Any]:
        give_up = time.monotonic() + PATIENCE
        while time.monotonic() < give_up:
            if (message := self.consumer.poll(0.2)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            value = message.value() or b""
            if value[:10] not in self.schemas:
                raise SystemExit("A record is not in the Avro encoding of these schemas.")
            yield fastavro.schemaless_reader(io.BytesIO(value[10:]), self.schemas[value[:10]], None)
        raise SystemExit(f"There was no final result in {PATIENCE} s.")


def refund(desk: Desk, order_id: str, amount_cents: int) -> None:
    request_id, command_id = f"refund-{uuid.uuid4()}", f"approve-{uuid.uuid4()}"
    arguments = {"order_id": order_id, "amount_cents": amount_cents}
    operation = {"tool": "refund_order", "arguments": arguments}
    envelope = {"request_id": request_id, "principal": SUPPORT, "operation": operation}
    desk.publish("requests", request_id, envelope)

    for answer in desk.answers():
        if answer.get("command_id") == command_id and not answer["accepted"]:
            raise SystemExit(f"The approval was not accepted: {answer['reason']['message']}")
        # Another principal may use the same request id.
        about = answer["tenant"], answer["principal_id"], answer.get("request_id")
        if about != (None, SUPPORT["id"], request_id):
            continue
        print(f"{amount_cents} cents: {answer['status']}")
        if answer["final"]:
            for call in answer["calls"]:
                # In Avro, free-form values are JSON text.
                print(f"  {call['tool']}: {json.loads(call['output'] or 'null')}")
            return
        if answer["status"] == "pending_approval":
            approve = {"command_id": command_id, "type": "approve", "principal": SUPERVISOR}
            desk.publish("commands", command_id, approve | {"approval_id": answer["approval_id"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bootstrap-servers", default="127.0.0.1:9092")
    parser.add_argument("--prefix", default="tidegate.")
    parser.add_argument("--order", default="1842")
    options = parser.parse_args()
    desk = Desk(options.bootstrap_servers, options.prefix)
    try:
        refund(desk, options.order, 2_500)
        refund(desk, options.order, 25_000)
    finally:
        desk.consumer.close()


if __name__ == "__main__":
    main()
