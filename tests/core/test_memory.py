"""The in-memory driver: its topology, its partitioner and the order of its work."""

import random
from datetime import timedelta

import pytest
from confluent_kafka import murmur2

from tests.support.world import AGENT, START, World, refund, report_of
from tidegate.core.stage import Step, Timer
from tidegate.core.topology import partition_of
from tidegate.errors import InputError
from tidegate.events.calls import Switch
from tidegate.kafka.catalogue import Topics

MINUTE = timedelta(minutes=1)


class Recorder:
    """Stands in for a stage, and notes what it is given: a timer's key, or an event's type."""

    def __init__(self, name, **timers):
        self.name, self.timers, self.seen = name, timers, []

    def adopt(self, state, now):
        step = Step(state, now)
        for key, minutes in self.timers.items():
            step.write(key, b"", START + minutes * MINUTE, real_time=key.startswith("retry"))
        return step

    def step(self, state, event, now):
        step = Step(state, now)
        if isinstance(event, Timer):
            step.delete(event.key)
        self.seen.append(event.key if isinstance(event, Timer) else type(event).__name__)
        return step


def world_with(recorder):
    world = World(partitions=1)
    world.install(recorder)
    return world


def test_keys_go_where_librdkafka_sends_them():
    chance = random.Random(0)
    for size in range(200):
        key, partitions = chance.randbytes(size), chance.choice([2, 3, 12, 2**31 - 1])
        assert partition_of(key, partitions) == murmur2(key, partitions)


def test_records_reach_the_stage_and_task_that_they_reach_on_kafka():
    world, read = World(partitions=12), []
    world.post("requests", request_id="r", principal=AGENT, operation=refund(100))
    while world.pending:
        read.append(world.pending.popleft())
        world.deliver(read[-1])
    assert [each.stage for each in read[:3]] == ["intake", "router", "gateway"]
    for each in read:
        assert each.topic in Topics(world.desk).inputs(each.stage)
    (admitted,) = world.records["admitted"]
    assert read[1].task == murmur2(admitted.key.encode(), 12)


@pytest.mark.parametrize("stopped", [["intake"], ["router"], ["intake", "router"]])
def test_after_an_outage_a_timer_fires_between_what_came_before_it_and_after(stopped):
    router = Recorder("router", expiry=10)
    world = world_with(router)
    world.stop(*stopped)
    world.wait(minutes=9)
    world.request(operation=refund(100))
    world.wait(minutes=2)
    world.request("late", operation=refund(100))
    world.wait(days=30)
    assert router.seen == []
    world.start(*stopped)
    world.run()
    assert router.seen == ["AdmittedRequest", "expiry", "AdmittedRequest"]


def test_a_real_time_timer_passes_one_that_waits_for_intake():
    router = Recorder("router", expiry=1, retry=2)
    world = world_with(router)
    world.stop("intake")
    world.request(operation=refund(100))
    world.wait(minutes=3)
    assert (router.seen, world.next_timer) == (["retry"], None)


def test_input_for_another_stage_holds_no_timer_back():
    router = Recorder("router", expiry=1)
    world = World(partitions=1)
    world.stop("gateway")
    world.request(operation=refund(100))
    world.install(router)
    world.wait(minutes=1)
    assert (router.seen, len(world.pending)) == (["expiry"], 1)


def test_a_dispatcher_that_starts_takes_controls_then_reports_then_timers_then_input():
    world = World(partitions=1)
    world.request(operation=refund(100))
    world.stop("dispatcher")
    world.request("later", operation=refund(200))
    world.report(report_of(world.jobs.popleft(), "succeeded"))
    world.command("pause", {"id": "sup-1", "roles": ["supervisor"]}, tool="refund_order")
    world.states["dispatcher", 0].values.clear()
    world.install(dispatcher := Recorder("dispatcher", retry=1))
    world.wait(minutes=2)
    world.start("dispatcher")
    world.run()
    assert dispatcher.seen == [Switch.__name__, "Report", "retry", "Effect"]


def test_a_cancel_that_came_while_intake_was_down_overtakes_its_request():
    world = World()
    world.stop("intake")
    world.request(operation=refund(100))
    world.command("cancel", AGENT, request_id="r")
    world.start("intake")
    world.run()
    assert (world.result().status, world.records["tool-calls"]) == ("cancelled", [])


def test_a_stage_that_does_not_exist_cannot_be_stopped():
    with pytest.raises(InputError, match="no stage 'ruoter'"):
        World().stop("ruoter")
