"""The Kafka clusters that tests run on."""

from contextlib import contextmanager

from tidegate.local.broker import Broker

# Sessions, abandoned transactions and compaction all turn over in about a second.
QUICK_PROPERTIES = {
    "group.min.session.timeout.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "log.cleaner.backoff.ms": "1000",
}


def quick_broker(directory, port=None, *, properties=None, **options):
    """A `Broker`, not yet started, for a test that restarts, secures or proxies its own."""
    # On few cores, the optimising compiler costs a short-lived broker more than it saves.
    options.setdefault("java_options", ["-XX:TieredStopAtLevel=1"])
    return Broker(directory, port, properties=QUICK_PROPERTIES | (properties or {}), **options)


@contextmanager
def container_broker():
    """Apache Kafka's own image, under testcontainers. Yields its address."""
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    from tidegate._support.processes import LOOPBACK, free_port
    from tidegate.local.jars import KAFKA_VERSION

    port = free_port()
    properties = QUICK_PROPERTIES | {
        "node.id": "1",
        "process.roles": "broker,controller",
        "listeners": "CLIENT://:9092,INTERNAL://:9093,CONTROLLER://:9094",
        "advertised.listeners": f"CLIENT://{LOOPBACK}:{port},INTERNAL://localhost:9093",
        "listener.security.protocol.map": (
            "CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "inter.broker.listener.name": "INTERNAL",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": "1@localhost:9094",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": "0",
        "offsets.topic.replication.factor": "1",
        "transaction.state.log.replication.factor": "1",
        "transaction.state.log.min.isr": "1",
    }
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}").with_bind_ports(9092, port)
    for name, value in properties.items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), value)
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"{LOOPBACK}:{port}"
