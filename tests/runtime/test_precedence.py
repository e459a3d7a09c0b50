"""A request stays behind an earlier command, whichever of intake's workers has each."""

import threading
from datetime import timedelta

import pytest

from tests.support.pipeline import SUPPORT, refund
from tidegate.core.intake import Intake
from tidegate.events.codec import Codec
from tidegate.kafka.cluster import Cluster
from tidegate.runtime.filler import Filler
from tidegate.runtime.loop import CommitLoop
from tidegate.runtime.precedence import CommandsFirst

CANCEL = {"command_id": "c", "type": "cancel", "request_id": "r", "principal": SUPPORT}


@pytest.fixture
def bench(wide_bench):
    return wide_bench


def run_intake(bench, **options):
    return bench.run(Intake(bench.settings, Codec()), **options)


def admitted(bench):
    """The topics that the admitted records came from, in order."""
    return [event.source.topic for event in bench.settled("admitted")]


def with_a_stuck_worker(bench):
    """A worker, its task's number, and the event that lets the other task's worker read."""
    may_read = threading.Event()

    class Stuck(Filler):
        def take_input(self, unread, records):
            if may_read.wait(0.02):
                super().take_input(unread, records)

    class Loop(CommitLoop):
        filler_type = Stuck

    stuck, healthy = run_intake(bench, loop=Loop, wait=False), run_intake(bench)
    bench.until(lambda: len(stuck.loop.tasks) == len(healthy.loop.tasks) == 1)
    return healthy.loop.worker.commands_first, min(healthy.loop.tasks), may_read


def test_a_request_waits_for_an_earlier_cancel_that_another_worker_has_yet_to_read(bench):
    order, own, may_read = with_a_stuck_worker(bench)
    bench.publish("commands", CANCEL, partition=1 - own)
    bench.until(lambda: order._obstacle and not order.is_current)
    bench.publish("requests", refund("r", 100), partition=own)
    bench.until(lambda: order._held or bench.events("admitted"))
    # Or two workers could each wait for the other.
    bench.publish("commands", CANCEL | {"command_id": "d"}, partition=own)
    bench.first("admitted")
    assert admitted(bench) == ["commands"]
    may_read.set()
    bench.until(lambda: len(bench.events("admitted")) == 3)
    assert admitted(bench) == ["commands", "commands", "requests"]


def test_no_request_waits_while_commands_are_read_nearly_up_to_now(bench, monkeypatch):
    monkeypatch.setattr("tidegate.runtime.precedence._NEARLY_NOW", timedelta(hours=1))
    order, own, _ = with_a_stuck_worker(bench)
    bench.until(lambda: order.is_current)
    bench.publish("commands", CANCEL, partition=1 - own)
    bench.publish("requests", refund("r", 100), partition=own)
    assert bench.first("admitted").source.topic == "requests"


def test_one_look_at_the_commands_lets_a_whole_backlog_through(bench, monkeypatch):
    monkeypatch.setattr("tidegate.runtime.precedence._NEARLY_NOW", timedelta(0))
    monkeypatch.setattr("tidegate.runtime.watermark._REPLICATION", timedelta(seconds=-2))
    monkeypatch.setattr(CommandsFirst, "_until_wanted", lambda it: it._latest and it._closed.wait())
    bench.send(*(refund(f"r-{n}", 100) for n in range(1500)))
    run_intake(bench)
    bench.until(lambda: len(bench.events("admitted")) == 1500)


def test_requests_go_on_after_the_groups_offsets_have_expired(bench):
    bench.publish("commands", CANCEL, partition=0)
    worker = run_intake(bench)
    bench.first("admitted")
    worker.stop()
    cluster = Cluster(bench.settings)
    for answer in cluster.admin.delete_consumer_groups([bench.topics.group("intake")]).values():
        answer.result()
    bench.publish("requests", refund("r", 100), partition=1)
    run_intake(bench)
    bench.until(lambda: len(bench.events("admitted")) == 3)
    assert admitted(bench) == ["commands", "commands", "requests"]
