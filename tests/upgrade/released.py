"""A deployment as release 0.1.0 left it: what `capture.py` saved, put back on a broker.

Kafka chooses topic ids and offsets, and the copy has no transaction markers. So the ids and
positions in the groups and in each task's progress record are translated. All else is byte for
byte, but for the records' timestamps, which retention would otherwise act on.
"""

import base64
import json
import shutil
from datetime import datetime
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

from tests.support.pipeline import PATIENCE, Pipeline
from tidegate.kafka.cluster import Cluster

_HERE = Path(__file__).parent
_SUMMARY, *RECORDS = map(json.loads, (_HERE / "released.jsonl").read_text().splitlines())
CAPTURED_AT = datetime.fromisoformat(_SUMMARY["at"])
_PROGRESS, _BEFORE_BODY = b"\x00progress", 9


class Released(Pipeline):
    """The release's desk and topics. Today's `topics apply` has not run."""

    def __init__(self, bootstrap_servers, prefix, directory, shop_url):
        super().__init__(bootstrap_servers, prefix, directory)
        kept = {
            name: getattr(self.settings, name) for name in ("bootstrap_servers", "topic_prefix")
        }
        shutil.rmtree(self.config.parent)
        shutil.copytree(_HERE / "desk", self.config.parent)
        self.config.write_text(self.config.read_text().replace("SHOP", shop_url))
        kafka = {"partitions": 2, "session_timeout": "6s"}
        self.configure(**kept, state_dir=str(self.state_dir), kafka=kafka)

    def __enter__(self):
        cluster = Cluster(self.settings)
        ids = self._create_topics(cluster)
        self._write_records(cluster, ids)
        self._commit_offsets(cluster)
        return self

    def _create_topics(self, cluster):
        topics = _SUMMARY["topics"]
        new = [
            NewTopic(self.topics.name(name), made["partitions"], config=made["config"])
            for name, made in topics.items()
        ]
        for answer in cluster.admin.create_topics(new).values():
            answer.result()

        def ids():
            found = cluster.describe(topics)
            if any(isinstance(topic, KafkaError) for topic in found.values()):
                return None
            return {name: str(topic.topic_id) for name, topic in found.items()}

        return self.until(ids)

    def _write_records(self, cluster, ids):
        producer, errors = Producer(cluster.connection.confluent() | {"max.in.flight": 1}), []
        for row in RECORDS:
            key, value = _as_bytes(row["key"]), _as_bytes(row["value"])
            if key == _PROGRESS:
                value = _translated(value, row["partition"], ids)
            producer.produce(
                self.topics.name(row["topic"]),
                value,
                key,
                row["partition"],
                headers={name: _as_bytes(data) for name, data in row["headers"].items()},
                on_delivery=lambda error, _: errors.append(error),
            )
        producer.flush(PATIENCE)
        assert errors == [None] * len(RECORDS)

    def _commit_offsets(self, cluster):
        for stage, places in _SUMMARY["groups"].items():
            offsets = [
                TopicPartition(self.topics.name(topic), number, _position(topic, number, offset))
                for topic, number, offset in places
            ]
            group = {"group.id": self.topics.group(stage)}
            with Consumer(cluster.connection.confluent() | group) as consumer:
                committed = consumer.commit(offsets=offsets, asynchronous=False)
            assert not any(each.error for each in committed)


def _as_bytes(data):
    if isinstance(data, dict):
        return base64.b64decode(data["base64"])
    return None if data is None else data.encode()


def _position(topic, number, offset):
    place = (topic, number)
    return sum(
        (row["topic"], row["partition"]) == place and row["offset"] < offset for row in RECORDS
    )


def _translated(value, number, ids):
    progress = json.loads(value[_BEFORE_BODY:])
    for topic, offset in progress["positions"].items():
        progress["positions"][topic] = _position(topic, number, offset)
        progress["topic_ids"][topic] = ids[topic]
    return value[:_BEFORE_BODY] + json.dumps(progress).encode()
