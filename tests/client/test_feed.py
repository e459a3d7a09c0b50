"""Where a feed starts, and what it does not lose. No worker runs."""

import asyncio
from contextlib import suppress

import pytest

from tests.support.bad_headers import publish_bad_header
from tidegate.client import AsyncFeed
from tidegate.client.link import Link
from tidegate.core.stage import UnavailableError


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


async def test_a_header_that_cannot_be_read_spoils_only_its_own_record(pipeline):
    await publish_bad_header(pipeline.settings, pipeline.topics.name("commands"), b"{}")
    for number in pipeline.numbers("commands"):
        pipeline.publish("commands", b"{}", key=b"later", partition=number)
    async with AsyncFeed(Link(pipeline.settings), "commands", until_end=True) as feed:
        records = [record async for record in feed]
    assert [record.problem for record in records].count("The name of a header is not UTF-8.") == 1
    assert [record.key for record in records].count("later") == 2


async def test_a_wait_that_is_cancelled_loses_no_record(pipeline):
    async with AsyncFeed(Link(pipeline.settings), "results") as feed:
        pipeline.publish("results", *[b"{}"] * 3, partition=0)
        seen = []
        while len(seen) < 3:
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    seen.append((await anext(feed)).offset)
            await asyncio.sleep(0.01)
    assert seen == [0, 1, 2]
