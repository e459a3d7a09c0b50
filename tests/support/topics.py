"""What operators, retention and compaction do to a `Pipeline`'s topics."""

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.pipeline import PATIENCE
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.connection import Connection
from tidegate.kafka.topics import apply

EAGER_COMPACTION = {"segment.ms": "200", "min.cleanable.dirty.ratio": "0.0"}


def alter(pipeline, topic, config):
    entries = [ConfigEntry(*e, incremental_operation=AlterConfigOpType.SET) for e in config.items()]
    change = ConfigResource("topic", pipeline.topics.name(topic), incremental_configs=entries)
    cluster = Cluster(pipeline.settings)
    for answer in cluster.admin.incremental_alter_configs([change]).values():
        answer.result()
    pipeline.until(lambda: config.items() <= cluster.configs([topic])[topic].items())


def recreate(pipeline, *topics):
    cluster = Cluster(pipeline.settings)
    for answer in cluster.admin.delete_topics([pipeline.topics.name(t) for t in topics]).values():
        answer.result()
    pipeline.until(
        lambda: all(isinstance(t, KafkaError) for t in cluster.describe(topics).values())
    )
    apply(pipeline.settings)


def expire(pipeline, topic):
    """Drop all the topic's records, as retention would."""
    cluster = Cluster(pipeline.settings)
    everything = TopicPartition(pipeline.topics.name(topic), 0, -1)
    for answer in cluster.admin.delete_records([everything]).values():
        answer.result()


def raw_keys(pipeline, topic):
    """The keys that partition 0 still holds, aborted ones included."""
    properties = {"group.id": pipeline.topics.name("raw"), "isolation.level": "read_uncommitted"}
    properties |= {"enable.partition.eof": True, "enable.auto.commit": False}
    with Consumer(Connection(pipeline.settings).confluent() | properties) as consumer:
        consumer.assign([TopicPartition(pipeline.topics.name(topic), 0, 0)])
        keys = []
        while (message := consumer.poll(PATIENCE)).error() is None:
            keys.append(message.key())
    return keys
