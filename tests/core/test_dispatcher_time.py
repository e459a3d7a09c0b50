"""The dispatcher when its target is down, when Tidegate is down, and when time runs out."""

from collections import Counter
from datetime import timedelta

import pytest

from tests.support.world import AGENT, START, SUPERVISOR, World, cancel_shipment, refund
from tidegate.core.dispatcher.delivery import NEVER_STARTED
from tidegate.core.memory import Message
from tidegate.core.stage import Timer
from tidegate.events.calls import Recall, Resolution, Switch

KEYS_ONLY = {"refund_order": {"adapter": {"ask": None}}}
READ = {"tool": "get_order", "arguments": {"order_id": "1842"}}


def desk(tool="cancel_shipment", **settings):
    return World(partitions=1, tools={tool: settings})


def play(world, status, **duration):
    """Answer every job at once for this long, and return them. `status` may be a function."""
    end, jobs = world.now + timedelta(**duration), []
    while True:
        while world.jobs:
            jobs.append(job := world.jobs.popleft())
            world.end_job(status(job) if callable(status) else status, job)
        if world.now >= end:
            return jobs
        world.advance(min(end, world.next_timer or end))


def writes(world, count, prefix="r", **fields):
    names = [f"{prefix}{n}" for n in range(count)]
    for name in names:
        world.request(name, operation=cancel_shipment(), **fields)
    return names


def statuses(world, names):
    latest = {result.request_id: result.status for result in world.events("results")}
    return Counter(latest.get(name) for name in names)


def stored(world, prefix=""):
    values = world.states["dispatcher", 0].values
    return {key: change for key, change in values.items() if key.startswith(prefix)}


def deliver(world, event):
    return world.deliver(Message("dispatcher", 0, event))


def fire_real_time_timers(world):
    """What a worker does on its return, before it has read any input."""
    while due := [
        k for k, c in stored(world).items() if c.real_time and c.due and c.due <= world.now
    ]:
        deliver(world, Timer(due[0]))


def last_outcome(world):
    outcome = list(world.events("outcomes"))[-1]
    return outcome.status, outcome.reason and outcome.reason.code


class TestTargetIsDown:
    def test_writes_wait_and_all_run_once_within_a_minute_of_its_return(self):
        world = desk()
        names = writes(world, 116)
        refused = play(world, "unsent", minutes=5)
        assert statuses(world, names) == {None: 116}
        assert len(refused) <= 3 * 116 + 15
        landed = play(world, "succeeded", minutes=1)
        assert sorted(job.effect.request_id for job in landed) == sorted(names)
        assert statuses(world, names) == {"completed": 116}
        assert len(world.entries("dispatch")) == len(refused) + len(landed)
        assert not stored(world, "queue:") | stored(world, "retries:")

    def test_they_fail_after_a_day_in_which_one_a_minute_tried_for_all(self):
        world = desk()
        names = writes(world, 10)
        jobs = play(world, "unsent", days=1, seconds=-1)
        assert statuses(world, names) == {None: 10}
        play(world, "unsent", seconds=1)
        assert statuses(world, names) == {"failed": 10}
        assert world.result("r0").reason.code == "tool_unavailable"
        assert 1440 < len(jobs) < 1440 + 10 * 52

    def test_a_new_write_that_gets_through_brings_the_others_with_it(self):
        world = desk()
        names = writes(world, 5)
        play(world, "unsent", minutes=5)
        world.request("new", operation=cancel_shipment())
        play(world, "succeeded", seconds=0)
        assert statuses(world, names) == {"completed": 5}

    def test_writes_that_never_get_through_neither_block_others_nor_ride_on_them(self):
        world = desk(concurrency=1)
        writes(world, 5, "bad")
        play(world, "unsent", minutes=5)
        good = writes(world, 40, "good")
        jobs = play(
            world, lambda j: "succeeded" if j.effect.request_id in good else "unsent", seconds=0
        )
        assert (statuses(world, good), len(jobs)) == ({"completed": 40}, 42)

    def test_a_tenant_does_not_wait_behind_one_whose_host_stays_down(self):
        world = desk()
        writes(world, 30, "a", principal=AGENT | {"tenant": "a"})
        writes(world, 1, "b", principal=AGENT | {"tenant": "b"})
        play(world, "unsent", minutes=5)
        play(world, lambda job: "succeeded" if job.effect.tenant == "b" else "unsent", minutes=1)
        assert world.result("b0").status == "completed"

    def test_the_result_comes_at_the_deadline(self):
        world = desk()
        names = writes(world, 3, deadline=START + timedelta(seconds=200))
        play(world, "unsent", seconds=199.9)
        assert statuses(world, names) == {None: 3}
        play(world, "unsent", seconds=0.1)
        assert statuses(world, names) == {"expired": 3}

    def test_a_waiting_write_can_be_cancelled(self):
        world = desk()
        writes(world, 2)
        play(world, "unsent", minutes=5)
        assert world.command("cancel", AGENT, request_id="r0").accepted
        assert [job.effect.request_id for job in play(world, "succeeded", hours=2)] == ["r1"]
        assert world.result("r0").status == "cancelled"

    def test_waiting_writes_count_towards_the_backlog(self):
        world = desk(max_waiting=2)
        writes(world, 2)
        play(world, "unsent", minutes=1)
        assert world.request(operation=cancel_shipment()).reason.code == "tool_backlog_full"

    def test_a_read_still_fails_soon(self):
        world = desk("get_order", retry={"attempts": None})
        world.request(operation=READ)
        assert len(play(world, "unsent", minutes=3)) == 10
        assert world.result().reason.code == "tool_unavailable"

    @pytest.mark.parametrize(("retry", "most"), [({}, 10), ({"attempts": 2, "max_wait": "1h"}, 2)])
    def test_unsent_attempts_leave_all_of_the_attempts_in_doubt(self, retry, most):
        world = desk("refund_order", adapter={"ask": None}, retry=retry)
        world.request(operation=refund(100))
        play(world, "unsent", minutes=20)
        assert len(play(world, "unknown", minutes=20)) == most
        assert world.result().status == "unknown"

    def test_a_pause_does_not_hide_the_doubt_of_a_write_that_waits(self):
        world = World(partitions=1, tools=KEYS_ONLY)
        world.request(operation=refund(100))
        world.end_job("unknown")
        play(world, "unsent", minutes=5)
        world.command("pause", SUPERVISOR, tool="refund_order")
        assert (play(world, "unsent", minutes=2), world.result().status) == ([], "unknown")


class TestTidegateIsDown:
    def test_only_the_timers_that_forget_wait_for_the_watermark(self):
        world = desk(concurrency=1)
        writes(world, 1, "down")
        play(world, "unsent", seconds=5)
        writes(world, 3, deadline=START + timedelta(hours=1))
        done = world.end_job().effect.dedup_key
        deliver(world, Recall(dedup_key="kept"))
        timers = {key: change.real_time for key, change in stored(world).items() if change.due}
        assert {key for key in timers if not timers[key]} == {f"effect:{done}", "effect:kept"}
        assert Counter(key.split(":")[0] for key in timers) == {"effect": 4, "retries": 1}

    @pytest.mark.parametrize("seconds", [0, 300], ids=["in a backoff", "in a retry queue"])
    @pytest.mark.parametrize("unread", ["recall", "pause"])
    def test_a_late_retry_waits_for_what_is_unread(self, seconds, unread):
        world = desk()
        writes(world, 1)
        key = play(world, "unsent", seconds=seconds)[0].effect.dedup_key
        world.now += timedelta(hours=2)
        fire_real_time_timers(world)
        pause = Switch(tool="cancel_shipment", paused=True)
        deliver(world, Recall(dedup_key=key) if unread == "recall" else pause)
        assert play(world, "succeeded", minutes=5) == []
        world.command("resume", SUPERVISOR, tool="cancel_shipment")
        play(world, "succeeded", seconds=1)
        assert world.result("r0").status == ("cancelled" if unread == "recall" else "completed")

    def test_a_cancel_that_intake_has_yet_to_read_comes_before_a_late_retry(self):
        world = desk()
        writes(world, 1)
        play(world, "unsent", minutes=5)
        world.post("commands", type="cancel", principal=AGENT, request_id="r0", command_id="c")
        world.now += timedelta(minutes=7)
        assert play(world, "succeeded", minutes=1) == []
        assert (world.command_result("c").accepted, world.result("r0").status) == (
            True,
            "cancelled",
        )

    def test_a_recall_before_the_deadline_still_cancels(self):
        world = desk()
        writes(world, 1, deadline=START + timedelta(minutes=10))
        key = play(world, "unsent", minutes=1)[0].effect.dedup_key
        world.now += timedelta(hours=1)
        fire_real_time_timers(world)
        deliver(world, Recall(dedup_key=key))
        assert last_outcome(world) == ("failed", "cancelled")

    def test_a_late_question_waits_for_an_unread_resolution(self):
        world = desk("refund_order", promise="can_be_asked")
        world.request(operation=refund(100))
        key = play(world, "unknown", minutes=1)[0].effect.dedup_key
        world.now += timedelta(hours=1)
        fire_real_time_timers(world)
        deliver(world, Resolution(dedup_key=key, outcome="failed"))
        assert (last_outcome(world), list(world.jobs)) == (("failed", "resolved_failed"), [])

    def test_a_resume_does_not_overtake_a_recall(self):
        world = desk()
        world.command("pause", SUPERVISOR, tool="cancel_shipment")
        writes(world, 2)
        deliver(world, Switch(tool="cancel_shipment", paused=False))
        fire_real_time_timers(world)
        deliver(world, Recall(dedup_key=next(iter(world.events("outbox"))).dedup_key))
        assert [job.effect.request_id for job in play(world, "succeeded", seconds=1)] == ["r1"]

    @pytest.mark.parametrize("cause", ["outage", "pause"])
    def test_days_without_a_try_do_not_use_up_the_wait(self, cause):
        world = desk()
        writes(world, 1)
        play(world, "unsent", minutes=5)
        if cause == "pause":
            world.command("pause", SUPERVISOR, tool="cancel_shipment")
            world.wait(days=3)
            world.command("resume", SUPERVISOR, tool="cancel_shipment")
        else:
            world.now += timedelta(days=3)
        assert play(world, "unsent", hours=1)
        play(world, "succeeded", minutes=1)
        assert world.result("r0").status == "completed"

    def test_a_job_that_never_started_uses_up_no_attempt(self):
        world = desk(retry={"attempts": 1})
        writes(world, 1)
        world.end_job("unsent", error=NEVER_STARTED)
        world.end_job()
        assert world.result("r0").status == "completed"

    def test_an_interrupted_read_uses_up_no_attempt_unless_that_keeps_happening(self):
        world = desk("get_order", retry={"attempts": 1})
        world.request(operation=READ)
        world.wait(hours=1)
        assert (world.result().status, len(world.jobs)) == ("failed", 11)

    def test_interrupted_questions_trouble_nobody(self):
        world = desk("refund_order", promise="can_be_asked")
        world.request(operation=refund(100))
        for _ in range(5):
            world.next_job()
        world.end_job()
        assert [result.status for result in world.results()] == ["completed"]


class TestLastAttempt:
    def test_its_failure_is_told_at_once(self):
        world = desk(retry={"attempts": 2, "backoff": "30s"})
        writes(world, 1)
        world.end_job("unsent")
        world.end_job("unsent")
        assert world.result("r0").reason.code == "tool_unavailable"

    def test_unknown_is_told_as_soon_as_it_has_settled(self):
        world = desk(retry={"backoff": "60s"})
        writes(world, 1)
        world.end_job("unknown")
        world.wait(seconds=7)
        assert world.result("r0").status == "unknown"

    def test_a_deadline_cuts_a_backoff_short(self):
        world = desk(retry={"backoff": "60s"})
        writes(world, 1, deadline=START + timedelta(seconds=10))
        play(world, "unsent", seconds=10)
        assert world.result("r0").status == "expired"

    @pytest.mark.parametrize(("operation", "status"), [(refund(100), "unsent"), (READ, "unknown")])
    def test_a_cancel_makes_the_attempt_in_flight_the_last(self, operation, status):
        world = desk()
        world.request(operation=operation)
        deliver(world, Recall(dedup_key=world.jobs[0].effect.dedup_key))
        assert last_outcome(world) == ("dispatched", None)
        world.end_job(status)
        assert (last_outcome(world), world.next_job()) == (("failed", "cancelled"), None)

    def test_after_a_cancel_an_attempt_in_doubt_is_only_asked_about(self):
        world = desk()
        world.request(operation=refund(100))
        deliver(world, Recall(dedup_key=world.end_job("unknown").effect.dedup_key))
        assert {job.action for job in play(world, "unknown", minutes=5)} == {"ask"}
        assert world.result().status == "unknown"
