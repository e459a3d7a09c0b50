"""Three brokers and a controller on loopback, each a process of its own.

Clients reach each broker through the proxy, and so does each broker its controller. Replication
goes direct. The controller is apart, so that it can still name leaders with two brokers down.
"""

import uuid
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.faults.proxy import Proxy
from tests.support.broker import QUICK_PROPERTIES
from tidegate._support.processes import LOOPBACK, Child, free_port
from tidegate.local.broker import Broker

BROKERS = 3
_CONTROLLER_ID = 9
_PROPERTIES = QUICK_PROPERTIES | {
    "min.insync.replicas": "2",
    "offsets.topic.replication.factor": "3",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "transaction.state.log.num.partitions": "3",
    # A lost broker is replaced, and a returned one leads again, within seconds.
    "broker.session.timeout.ms": "4000",
    "replica.lag.time.max.ms": "6000",
    "replica.fetch.backoff.ms": "200",
    "leader.imbalance.check.interval.seconds": "5",
    "num.network.threads": "1",
    "num.io.threads": "2",
}


class Node(Broker):
    """One member of a cluster. `properties` say which, and with what listeners."""

    def __init__(self, directory, port, cluster_id, properties, **options):
        java_options = ["-XX:TieredStopAtLevel=1", "-Xms256m"]
        properties = _PROPERTIES | properties
        super().__init__(
            directory, port, properties=properties, java_options=java_options, **options
        )
        self.id = int(properties["node.id"])
        self._cluster_id = cluster_id

    def _end_old_session(self, java, properties):
        """The controller outlives a broker, and ends its session itself."""

    def _format(self, java, settings):
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={self._cluster_id}"]
        with Child("Kafka's storage tool", [*java, *tool, "-c", settings], log=self.log) as child:
            if child.wait():
                raise child.failure()


@contextmanager
def three_brokers(directory):
    """Yields the brokers and the proxy, whose route to the controller is `("controller", id)`."""
    cluster_id = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    ports = set()
    while len(ports) < 1 + 2 * BROKERS:
        ports.add(free_port())
    controller_port, ids = ports.pop(), range(1, BROKERS + 1)
    routes = {("clients", n): ports.pop() for n in ids}
    routes |= {("controller", n): controller_port for n in ids}

    def node(number, role, port, voter, listeners, advertised, **options):
        properties = {
            "node.id": str(number),
            "process.roles": role,
            "controller.quorum.voters": f"{_CONTROLLER_ID}@{LOOPBACK}:{voter}",
            "listeners": listeners,
            "advertised.listeners": advertised,
        }
        return Node(directory / f"{role}-{number}", port, cluster_id, properties, **options)

    def broker(number):
        port, front = routes["clients", number], proxy.ports["clients", number]
        internal = f"INTERNAL://{LOOPBACK}:{ports.pop()}"
        listeners = [f"CLIENT://{LOOPBACK}:{each},{internal}" for each in (port, front)]
        voter = proxy.ports["controller", number]
        return node(number, "broker", port, voter, *listeners, advertised_port=front)

    with ExitStack() as exits:
        proxy = exits.enter_context(Proxy(routes))
        own = f"CONTROLLER://{LOOPBACK}:{controller_port}"
        controller = node(_CONTROLLER_ID, "controller", controller_port, controller_port, own, own)
        brokers = [broker(number) for number in ids]
        for each in controller, *brokers:
            exits.callback(each.kill)
        start([controller, *brokers])
        yield brokers, proxy


def start(nodes):
    with ThreadPoolExecutor(len(nodes)) as pool:
        list(pool.map(Broker.start, nodes))


def view_of(broker):
    """The live brokers' ids and every partition, as this broker has them. None: no answer."""
    # A new client, because an old one may ask any broker, and the others may be frozen.
    admin = AdminClient({"bootstrap.servers": broker.bootstrap_servers, "log_level": 0})
    try:
        metadata = admin.list_topics(timeout=2)
    except KafkaException:
        return None
    partitions = [each for topic in metadata.topics.values() for each in topic.partitions.values()]
    return set(metadata.brokers), partitions
