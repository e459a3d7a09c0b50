"""A header whose name is not UTF-8, which no client writes willingly."""

from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from tidegate.kafka.connection import Connection


class _Latin1(str):
    def encode(self, _):
        return super().encode("latin-1")


async def publish_bad_header(settings, topic, value):
    """102 records on partition 0, of which the one at offset 100 has the bad name."""
    async with AIOKafkaProducer(**Connection(settings).aiokafka()) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, False, -1, -1, -1, 16_384)
        # The sound records before it get the reading code specialised, as in a long run.
        for name in ["sound"] * 100 + [_Latin1("é"), "sound"]:
            batch.append(timestamp=None, key=None, value=value, headers=[(name, b"x")])
        await (await producer.send_batch(batch, topic, partition=0))
