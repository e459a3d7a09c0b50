"""A model stage whose consumer stops fetching falls silent, which `/healthz` then reports."""

import asyncio

from faust.transport.consumer import Consumer

from tests.runtime.test_faust import hosted, wire  # noqa: F401 (a fixture)
from tests.support.models import GatedChat, until
from tidegate.runtime import faust
from tidegate.runtime.fetching import FetchWatch, Reach


def test_only_a_partition_that_stays_behind_with_nothing_to_do_has_stopped():
    def stopped(position, end, is_busy=False):
        watch.look({("t", 0): Reach(position, end), ("t", 1): Reach(3, 3)}, is_busy=is_busy)
        return watch.has_stopped

    watch = FetchWatch()
    assert not any(stopped(*reach) for reach in [(5, 5), (5, 5), (5, 9), (7, 9)])
    assert not stopped(7, 9, is_busy=True)
    assert stopped(7, 9)
    watch.look({}, is_busy=False)
    assert not watch.has_stopped


async def test_the_beats_stop_while_the_consumer_does(wire, monkeypatch):  # noqa: F811
    looks, beats, fetching = [], [], asyncio.Event()
    getmany, look = Consumer.getmany, FetchWatch.look

    async def gated(consumer, timeout):
        await fetching.wait()
        async for fetched in getmany(consumer, timeout):
            yield fetched

    def noted(watch, reaches, is_busy):
        look(watch, reaches, is_busy=is_busy)
        looks.append((watch.has_stopped, {r.end - r.position for r in reaches.values()}))

    monkeypatch.setattr(faust._Consumer, "getmany", gated)
    monkeypatch.setattr(FetchWatch, "look", noted)
    monkeypatch.setattr(faust, "_LOOK_SECONDS", 0.3)
    monkeypatch.setattr(faust, "_COMMIT_SECONDS", 0.05)
    wire.send("quick")
    wire.send("aborted", abort=True)
    async with hosted(wire.settings(), GatedChat(), on_beat=lambda *_: beats.append(looks[-1:])):
        await until(lambda: sum(stopped for stopped, _ in looks) >= 3)
        fetching.set()
        # The aborted record and its marker are no reason to stay silent.
        await until(lambda: wire.replies() and beats[-1] == [(False, {0})])
    assert not any(stopped for beat in beats for stopped, _ in beat)
