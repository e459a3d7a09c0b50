import pytest
from confluent_kafka import Producer

from tidegate.kafka.reader import read_to_end

pytestmark = pytest.mark.broker


def test_only_an_exact_read_leaves_out_what_came_after_the_end(bench, bootstrap_servers):
    topic, properties = bench.topics.name("requests"), {"bootstrap.servers": bootstrap_servers}
    producer = Producer(properties)
    for value in (b"a", b"b", b"c", b"d", b"e"):
        producer.produce(topic, value, partition=0)
    assert producer.flush(60) == 0

    def read(**options):
        reader = properties | {"group.id": bench.topics.group("auditor")}
        batches = list(read_to_end(reader, topic, {0: 1}, {0: 3}, patience=60, **options))
        assert batches[-1].finished == {0}
        return b"".join(record.value() for batch in batches for record in batch.records.get(0, []))

    assert read(exact=True) == read(exact=True, batch_size=1) == b"bc"
    assert read() == b"bcde"
