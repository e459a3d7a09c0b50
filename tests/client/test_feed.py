"""Where a feed starts, and what it does not lose. No worker runs."""

import pytest

from tidegate.client import AsyncFeed
from tidegate.client.link import Link
from tidegate.stage import UnavailableError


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
