"""The connection to Kafka."""

from tidegate.desk.base import Section


class KafkaSettings(Section):
    pass
