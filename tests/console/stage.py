"""Stages in memory behind a real console: their records are copied to the real broker."""

import uuid
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from anyio.from_thread import start_blocking_portal
from confluent_kafka import Producer

from tests.support import hotel
from tests.support import world as worlds
from tests.support.pipeline import PATIENCE, Pipeline
from tests.support.world import World
from tidegate.console import DEMO_PRINCIPALS, serve
from tidegate.events import Principal
from tidegate.events.codec import Codec
from tidegate.settings import load_settings


class Stage:
    def __init__(self, topics, make_world):
        with pytest.MonkeyPatch.context() as patch:
            for module in (worlds, hotel):
                patch.setattr(module, "START", datetime.now(UTC) - timedelta(hours=1))
            self.world = make_world()
        self.topics, self._copied = topics, Counter()
        self._producer = Producer({"bootstrap.servers": topics.settings.bootstrap_servers})

    def publish(self, topic, key, event, at):
        value, stamp = Codec().encode(event, topic)[0], int(at.timestamp() * 1000)
        self._producer.produce(self.topics.topics.name(topic), value, key, timestamp=stamp)

    def copy(self):
        for topic in ("approvals", "results", "audit", "command-results"):
            for record in self.world.records[topic][self._copied[topic] :]:
                self.publish(topic, record.key, record.event, self.world.now)
            self._copied[topic] = len(self.world.records[topic])
        assert self._producer.flush(PATIENCE) == 0

    def take_command(self):
        """Wait for the page's next command, and let the stages answer it."""
        taken = self._copied["commands"]
        self.topics.until(lambda: len(self.topics.events("commands")) > taken)
        self._copied["commands"] += 1
        self.world.post("commands", **self.topics.events("commands")[taken].model_dump())
        self.world.run()
        self.copy()

    @contextmanager
    def console(self, people=(), **settings):
        loaded = load_settings(self.topics.config, console=settings)
        serving = serve(
            loaded,
            port=0,
            demo_principals=[Principal(**each) for each in people] or DEMO_PRINCIPALS,
        )
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(serving) as url:
            yield url


@contextmanager
def staged(bootstrap_servers, folder, make_world=World):
    with Pipeline(bootstrap_servers, f"test-{uuid.uuid4().hex[:12]}.", folder) as topics:
        yield Stage(topics, make_world)
    topics.delete_topics()
