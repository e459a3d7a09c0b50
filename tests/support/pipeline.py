"""Real `tidegate run` workers on the test broker, and a user's view of their topics.

    from tests.support.pipeline import pipeline  # noqa: F401 (a fixture)

    def test_refund(pipeline, shop):
        pipeline.start()                       # the four authority stages; or name the stages
        pipeline.send(refund("r-1", 2500))
        assert pipeline.final("r-1").status == "completed"

For other settings, build one: `with Pipeline(address, prefix, folder, shop.url, kafka={...})`.
Each keyword is merged into the example desk, which is copied to `pipeline.config`.
"""

import os
import re
import shutil
import sys
import time
import uuid
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import orjson
import psutil
import pytest
import yaml
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.desks import copy_example
from tidegate._support.processes import Child
from tidegate.events.codec import decode_stage_event
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.connection import Connection
from tidegate.kafka.registry import build_codec
from tidegate.kafka.topics import AUTHORITY_STAGES, Topics, apply
from tidegate.settings import load_settings

PATIENCE = 90
BYTECODE = Path(__file__).parents[2] / ".pytest_cache" / "bytecode"
SHOP_TOOLS = ("get_order", "refund_order", "cancel_shipment", "add_note")
# For a desk whose tests lose the carrier's reply: a person is asked only after the timeout.
QUICK_CARRIER = {"cancel_shipment": {"timeout": "2s"}}
SUPPORT = {"id": "agent-4", "roles": ["support"]}
SUPERVISOR = {"id": "sup-1", "roles": ["supervisor"]}


def operation(request_id, tool, principal=SUPPORT, **arguments):
    call = {"tool": tool, "arguments": arguments}
    return {"request_id": request_id, "principal": principal, "operation": call}


def refund(request_id, amount_cents, order_id="1842", principal=SUPPORT):
    arguments = {"order_id": order_id, "amount_cents": amount_cents}
    return operation(request_id, "refund_order", principal, **arguments)


def merged(base, over):
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {name: merged(base.get(name), item) for name, item in over.items()}


class Seen(NamedTuple):
    """A record. `event` is None for a tombstone, and on a changelog."""

    event: object
    key: bytes | None
    value: bytes | None
    headers: dict
    partition: int
    offset: int


class Pipeline:
    def __init__(
        self, bootstrap_servers, prefix, directory, shop_url=None, *, env=None, facts=False, **desk
    ):
        self.directory = Path(directory)
        self.config = self.directory / "desk" / "tidegate.yaml"
        self.state_dir = self.directory / "state"
        self.env = os.environ | (env or {})
        if self.env.pop("PYTHONDONTWRITEBYTECODE", None):
            # Or each worker would spend seconds compiling its libraries.
            self.env["PYTHONPYCACHEPREFIX"] = str(BYTECODE)
        self.workers = []
        copy_example(self.config.parent, facts=facts)
        if shop_url:
            text = self.config.read_text()
            self.config.write_text(re.sub(r"\$\{TIDEGATE_SHOP_URL[^}]*\}", shop_url, text))
        self.configure(
            bootstrap_servers=bootstrap_servers,
            topic_prefix=prefix,
            state_dir=str(self.state_dir),
            # 6 s is the shortest session that a broker allows by default.
            kafka={"partitions": 2, "session_timeout": "6s"},
            # The shop is a thread of the test's process, which may stall for seconds.
            tools={name: {"timeout": "30s"} for name in SHOP_TOOLS},
        )
        self.configure(**desk)
        self._producer = self._consumer = None
        self._seen = defaultdict(list)
        self._started = 0

    def __enter__(self):
        apply(self.settings)
        return self

    def __exit__(self, kind, *_):
        for worker in self.workers:
            worker.kill()
            if kind is not None or worker.output().strip() != "ready":
                print(f"--- {worker.name}\n{worker.output()[-4000:]}")
        if self._consumer is not None:
            self._consumer.close()
        self._producer = None

    def configure(self, **desk):
        """Change the settings of workers that start from now on."""
        document = merged(yaml.safe_load(self.config.read_text()), desk)
        self.config.write_text(yaml.safe_dump(document, sort_keys=False))
        self.settings = load_settings(self.config)
        self.topics = Topics(self.settings)

    def delete_topics(self):
        """Spare a long-lived broker. Call it last."""
        cluster = Cluster(self.settings)
        for answer in cluster.admin.delete_topics([t.full_name for t in self.topics]).values():
            answer.exception()

    # Workers

    def start(self, *arguments, wait=True, program=("-m", "tidegate", "run"), env=None):
        """One `tidegate run`, as a `Child`. With one stage, its pid is the stage's own."""
        self._started += 1
        name = f"worker-{self._started}"
        command = [sys.executable, *program, *(arguments or AUTHORITY_STAGES)]
        variables = self.env | {"TIDEGATE_CONFIG": str(self.config)} | (env or {})
        worker = Child(name, command, log=self.directory / f"{name}.log", env=variables)
        self.workers.append(worker)
        if wait:
            self.until_ready(worker)
        return worker

    @staticmethod
    def until_ready(worker):
        worker.wait_until(lambda: "ready" in worker.output().splitlines(), 2 * PATIENCE)

    @staticmethod
    def process_of(worker, stage):
        """The `psutil.Process` of one stage of a worker."""
        parent = psutil.Process(worker.pid)
        return next((p for p in parent.children() if stage in p.cmdline()), parent)

    def stop(self, worker):
        """SIGTERM, and wait. Returns the exit status."""
        self.workers.remove(worker)
        return worker.stop(PATIENCE)

    def kill(self, worker):
        self.workers.remove(worker)
        worker.kill()

    def ended(self, worker):
        """Wait for a worker to end by itself. Returns its exit status and output."""
        status = worker.wait(PATIENCE)
        self.kill(worker)
        return status, worker.output()

    def wipe_state(self):
        shutil.rmtree(self.state_dir)

    # Writing

    def publish(self, topic, *values, key=None, headers=None, partition=-1):
        """A dict goes as JSON, and bytes or None as they are."""
        if self._producer is None:
            properties = {"max.in.flight": 1, "linger.ms": 1}
            self._producer = Producer(Connection(self.settings).confluent() | properties)
        errors = []
        for value in values:
            self._producer.produce(
                self.topics.name(topic),
                orjson.dumps(value) if isinstance(value, dict) else value,
                key,
                partition,
                on_delivery=lambda error, _: error and errors.append(error),
                headers=headers,
            )
        assert self._producer.flush(PATIENCE) == 0
        assert not errors

    def send(self, *envelopes, headers=None):
        self.publish("requests", *envelopes, headers=headers)

    def command(self, type, principal=SUPERVISOR, *, headers=None, **fields):
        """Send a command, and return its `CommandResult`."""
        command = {"command_id": uuid.uuid4().hex, "type": type, "principal": principal} | fields
        self.publish("commands", command, headers=headers)
        return self.first("command-results", command_id=command["command_id"])

    # Reading, always `read_committed` and from the start of the topic

    def numbers(self, topic):
        return range(self.topics[topic].partitions(self.topics.partitions))

    def records(self, topic):
        """What has been read of a topic so far. `settled` and `until` read on."""
        if self._consumer is None:
            properties = {"group.id": self.topics.group("admin"), "enable.auto.commit": False}
            properties |= {"isolation.level": "read_committed", "fetch.wait.max.ms": 50}
            properties |= {"auto.offset.reset": "earliest"}
            properties |= {"enable.partition.eof": True, "fetch.queue.backoff.ms": 10}
            self._consumer = Consumer(Connection(self.settings).confluent() | properties)
            self._codec, self._reached = build_codec(self.settings), {}
        if topic not in self._seen:
            name, numbers = self.topics.name(topic), self.numbers(topic)
            self._consumer.incremental_assign(
                [TopicPartition(name, number, 0) for number in numbers]
            )
        return self._seen[topic]

    def events(self, topic, **fields):
        found = (seen.event for seen in self.records(topic) if seen.event is not None)
        return [e for e in found if all(getattr(e, n, None) == v for n, v in fields.items())]

    def settled(self, topic, **fields):
        """Every event that the topic holds at this moment: for showing that one is not there."""
        self.records(topic)
        places = [(topic, number) for number in self.numbers(topic)]
        ends = Cluster(self.settings).offsets(places, end=True)
        self.until(lambda: all(self._reached.get(p, 0) >= end for p, end in ends.items()))
        return self.events(topic, **fields)

    def until(self, condition, timeout=PATIENCE):
        """Read until `condition()` is true, and return it. Fails at once if a worker ends."""
        give_up = time.monotonic() + timeout
        while not (found := condition()):
            for worker in self.workers:
                if worker.returncode is not None:
                    raise worker.failure()
            assert time.monotonic() < give_up, f"The condition did not hold within {timeout} s."
            self.read(0.03)
        return found

    def read(self, seconds):
        if self._consumer is None:
            time.sleep(seconds)
            return
        for message in self._consumer.consume(5000, seconds):
            topic = self.topics.bare(message.topic() or "")
            if message.error() is None:
                self._seen[topic].append(self._decoded(topic, message))
            elif message.error().name() == "_PARTITION_EOF":
                self._reached[topic, message.partition()] = message.offset()

    def first(self, topic, **fields):
        return self.until(lambda: self.events(topic, **fields))[0]

    def final(self, request_id):
        return self.first("results", request_id=request_id, final=True)

    def finals(self, count, timeout=PATIENCE):
        """The final results, once there are `count` of them."""
        self.until(lambda: len(self.events("results", final=True)) >= count, timeout)
        return self.events("results", final=True)

    def pending(self, request_id):
        """The request's first pending `Approval`."""
        return self.first("approvals", request_id=request_id, state="pending")

    def _decoded(self, topic, message):
        value, headers = message.value(), dict(message.headers() or ())
        declared = self.topics[topic]
        if value is None or declared.changelog_of:
            event = None
        elif declared.event_type:
            event = self._codec.decode(declared.event_type, value, headers)
        else:
            event = decode_stage_event(value, headers)
        return Seen(event, message.key(), value, headers, message.partition(), message.offset())


@pytest.fixture
def pipeline(bootstrap_servers, topic_prefix, tmp_path, shop):
    """The example desk's topics, applied, with the `shop` fixture behind its tools."""
    with Pipeline(bootstrap_servers, topic_prefix, tmp_path, shop.url) as running:
        yield running
    running.delete_topics()
