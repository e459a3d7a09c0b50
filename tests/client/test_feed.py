"""Where a feed starts, and what it does not lose. No worker runs."""

import pytest

from tests.support.bad_headers import publish_bad_header
from tidegate.client import AsyncFeed
from tidegate.client.link import Link
from tidegate.core.stage import UnavailableError
from tidegate.errors import TidegateError


async def offsets(feed):
    return [record.offset async for record in feed]


async def test_a_feed_can_start_near_the_end(pipeline):
    pipeline.publish("results", *[b"{}"] * 10, partition=0)
    async with AsyncFeed(Link(pipeline.settings), "results", until_end=True, last=3) as feed:
        assert await offsets(feed) == [7, 8, 9]
        await feed.check()


async def test_records_that_met_a_registry_outage_are_fetched_again(pipeline, monkeypatch):
    def down(*_):
        raise UnavailableError("The registry is down.")

    pipeline.publish("results", *[b"{}"] * 3, partition=0)
    link = Link(pipeline.settings)
    link.codec_blocks = True
    async with AsyncFeed(link, "results", until_end=True) as feed:
        with monkeypatch.context() as outage:
            outage.setattr(link.codec, "decode", down)
            with pytest.raises(UnavailableError):
                await anext(feed)
        assert await offsets(feed) == [0, 1, 2]


async def test_a_header_that_cannot_be_read_stops_the_feed_for_good_with_its_cause(pipeline):
    await publish_bad_header(pipeline.settings, pipeline.topics.name("commands"), b"{}")
    async with AsyncFeed(Link(pipeline.settings), "commands", until_end=True) as feed:
        for _ in range(2):
            with pytest.raises(TidegateError, match="header whose name is not UTF-8"):
                await offsets(feed)
