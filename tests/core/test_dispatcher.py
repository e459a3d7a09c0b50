import json
from datetime import timedelta

import pytest

from tests.support.world import (
    AGENT,
    CUSTOMER,
    OTHER_AGENT,
    START,
    SUPERVISOR,
    World,
    cancel_shipment,
    desk_with,
    refund,
)
from tidegate.core.memory import Message
from tidegate.events.calls import Resolution

KEYS_ONLY = {"refund_order": {"adapter": {"ask": None}}}
ASK_ONLY = {"refund_order": {"promise": "can_be_asked"}}


def test_every_send_commits_an_intent_with_a_time_to_send_by(world):
    world.request(operation=refund(100))
    (intent,) = world.entries("dispatch")
    assert intent.send_by == world.jobs[0].send_by == START + timedelta(seconds=5)


def test_a_target_that_honours_keys_is_retried_with_the_same_key_and_growing_waits(world):
    world.request(operation=refund(100))
    jobs = [world.end_job("unknown") for _ in range(3)] + [world.end_job()]
    assert len({job.effect.dedup_key for job in jobs}) == 1
    first, second, third = (jobs[n + 1].send_by - jobs[n].send_by for n in range(3))
    assert timedelta(0) < first < second < third
    assert [r.status for r in world.results()] == ["completed"]


@pytest.mark.parametrize("reports", [True, False], ids=["timeout", "crash"])
def test_a_target_that_promises_nothing_is_never_sent_twice(world, reports):
    world.request(operation=cancel_shipment())
    job = world.next_job()
    if reports:
        world.end_job("unknown", job, error="no reply in 2 s")
    world.wait(days=400)
    assert (world.result().status, world.result().final, list(world.jobs)) == ("unknown", False, [])
    card = world.approval()
    assert (card.state, card.attempts, card.sent_at) == ("pending", 1, START)
    assert card.dedup_key == job.effect.dedup_key


def test_an_attempt_that_surely_did_nothing_is_retried_whatever_the_promise():
    world = World(tools={"cancel_shipment": {"retry": {"attempts": 10}}})
    world.request(operation=cancel_shipment())
    while job := world.next_job():
        world.end_job("unsent", job, error="connection refused")
    assert (world.result().reason.code, len(world.entries("dispatch"))) == ("tool_unavailable", 10)


def test_a_read_that_never_answers_fails_and_troubles_nobody(world):
    world.request(operation={"tool": "get_order", "arguments": {"order_id": "1842"}})
    for _ in range(4):
        world.end_job("unknown")
    assert (world.result().status, world.approval(), list(world.jobs)) == ("failed", None, [])


def test_a_401_on_the_retry_does_not_end_the_doubt():
    world = World(tools=KEYS_ONLY)
    world.request(operation=refund(9000))
    world.end_job("unknown")
    world.end_job("failed", error="HTTP 401")
    assert world.next_job() is None
    assert (world.result().status, world.approval().last_error) == ("unknown", "HTTP 401")
    world.wait(days=30)
    assert world.request("next", operation=refund(9000)).status == "pending_approval"


def test_after_a_401_an_answer_about_the_key_ends_the_doubt(world):
    world.request(operation=refund(100))
    world.end_job("unknown")
    world.end_job("failed", error="HTTP 401")
    assert world.end_job(output={"refund": 7}).action == "ask"
    assert world.result().calls[0].output == {"refund": 7}


def test_nothing_is_sent_again_past_the_keys_life():
    world = World(tools={"refund_order": KEYS_ONLY["refund_order"] | {"key_ttl": "1h"}})
    world.request(operation=refund(100))
    world.end_job("unknown")
    world.now += timedelta(hours=1)  # Every worker was down.
    assert (world.next_job(), world.result().status) == (None, "unknown")


def test_not_found_reaches_a_person_only_after_send_by_plus_the_timeout():
    world = World(tools=ASK_ONLY)
    world.request(operation=refund(100))
    first = world.end_job("unknown")
    asked = []
    while world.result() is None:
        assert world.end_job("not_found").action == "ask"
        asked.append(world.now)
    assert asked[-2] < first.send_by + timedelta(seconds=5) <= asked[-1]


def test_asking_goes_on_after_a_person_is_told_and_never_leads_to_a_send():
    world = World(tools=ASK_ONLY)
    world.request(operation=refund(100))
    while world.result() is None:
        world.end_job("unknown")
    assert {world.end_job("not_found").action for _ in range(20)} == {"ask"}
    assert (world.result().status, world.approval().state) == ("unknown", "pending")
    world.end_job("succeeded")
    assert (world.result().status, world.approval().state) == ("completed", "resolved")
    assert len(world.entries("dispatch")) == 1


def test_a_persons_word_counts_only_after_send_by_plus_the_timeout(world):
    world.request(operation=cancel_shipment())
    job = world.end_job("unknown")
    early = Resolution(dedup_key=job.effect.dedup_key, outcome="failed")
    world.deliver(Message("dispatcher", world.records["outbox"][0].partition, early))
    world.wait(seconds=6.9)
    assert world.result() is None
    world.wait(seconds=0.1)
    assert world.result().status == "unknown"


@pytest.mark.parametrize(("outcome", "status"), [("succeeded", "completed"), ("failed", "failed")])
def test_a_supervisor_resolves_an_unknown_outcome(world, outcome, status):
    world.request(operation=cancel_shipment())
    world.wait(minutes=1)
    assert world.decide("resolve", OTHER_AGENT, outcome=outcome).reason.code == "not_permitted"
    assert world.decide("resolve", SUPERVISOR, outcome=outcome).accepted
    assert (world.result().status, world.result().calls[0].outcome) == (status, outcome)
    assert (world.approval().decided_by, world.approval().decision) == ("sup-1", outcome)


def test_a_late_report_ends_an_unknown_outcome(world):
    world.request(operation=cancel_shipment())
    world.wait(minutes=1)
    world.end_job("succeeded")
    assert [r.status for r in world.results()] == ["unknown", "completed"]


def test_a_success_that_lands_after_a_failure_was_declared_reaches_audit(world):
    world.request(operation=cancel_shipment())
    world.wait(minutes=1)
    world.decide("resolve", SUPERVISOR, outcome="failed")
    world.end_job("succeeded")
    last = world.entries("outcome")[-1]
    assert (last.code, last.tool) == ("late_success", "cancel_shipment")


def test_an_output_that_is_nested_too_deeply_is_kept_as_text(world):
    text = "[" * 40 + "]" * 40
    world.request(operation=refund(100))
    world.end_job(output=json.loads(text))
    assert world.result().calls[0].output == text


@pytest.mark.parametrize(
    "output", [object(), "\ud800", 2**70, "x" * 65_535], ids=["object", "surrogate", "int", "large"]
)
def test_an_output_that_no_record_can_hold_is_dropped_and_the_outcome_kept(world, output):
    world.request(operation=refund(100))
    world.end_job(output=output)
    (call,) = world.result().calls
    assert (call.outcome, call.output, call.reason.code) == ("succeeded", None, "output_dropped")


def test_an_event_tool_publishes_in_the_dispatchers_own_step(world):
    email = {"tool": "send_email", "arguments": {"order_id": "1842", "body": "Sorry."}}
    assert world.request(operation=email).status == "completed"
    (record,) = world.records["effects.send_email"]
    assert record.headers["dedup-key"] == world.result().calls[0].dedup_key


def test_a_dead_tool_holds_up_no_other_and_its_backlog_is_capped():
    world = World(tools={"cancel_shipment": {"concurrency": 2, "max_waiting": 3}})
    results = [world.request(f"c{n}", operation=cancel_shipment()) for n in range(6)]
    assert [r and r.reason.code for r in results] == [None] * 5 + ["tool_backlog_full"]
    world.request(operation=refund(100))
    assert [job.effect.request_id for job in world.jobs] == ["c0", "c1", "r"]
    world.end_job()
    assert world.jobs[-1].effect.request_id == "c2"


def test_a_pause_is_durable_and_a_resume_sends_all_that_waited_in_order(world):
    assert world.command("pause", AGENT, tool="refund_order").reason.code == "not_permitted"
    world.command("pause", SUPERVISOR, tool="refund_order", command_id="pause")
    world.deploy(world.desk, world.policy)
    names = [f"r{n}" for n in range(100)]
    for name in names:
        world.request(name, operation=refund(1))
    assert not world.jobs
    world.command("resume", SUPERVISOR, tool="refund_order")
    world.command("pause", SUPERVISOR, tool="refund_order", command_id="pause")  # A repeat.
    assert len(world.jobs) == 64
    assert [world.end_job().effect.request_id for _ in names] == names


def test_nothing_is_dispatched_after_the_deadline(world):
    world.command("pause", SUPERVISOR, tool="refund_order")
    world.request(operation=refund(100), deadline=START + timedelta(minutes=1))
    world.wait(minutes=1)
    world.command("resume", SUPERVISOR, tool="refund_order")
    assert (world.result().status, list(world.jobs)) == ("expired", [])


def test_a_deadline_does_not_end_a_call_that_is_out(world):
    world.request(operation=refund(100), deadline=START + timedelta(seconds=1))
    assert world.end_job("unknown").send_by == START + timedelta(seconds=1)
    world.now += timedelta(seconds=2)
    assert world.end_job().action == "ask"
    assert [r.status for r in world.results()] == ["completed"]


class TestCancel:
    def test_before_dispatch_it_stops_the_call_and_frees_the_limit(self, world):
        world.command("pause", SUPERVISOR, tool="refund_order")
        world.request(operation=refund(9000))
        assert world.command("cancel", AGENT, request_id="r").accepted
        world.command("resume", SUPERVISOR, tool="refund_order")
        assert (world.result().status, list(world.jobs)) == ("cancelled", [])
        assert world.request("next", operation=refund(9000)) is None

    def test_after_dispatch_it_is_too_late_and_the_result_lists_what_ran(self, world):
        world.request(operation=refund(100))
        assert world.command("cancel", AGENT, request_id="r").reason.code == "too_late"
        world.end_job()
        assert (world.result().status, world.result().calls[0].outcome) == (
            "completed",
            "succeeded",
        )
        assert world.command("cancel", AGENT, request_id="r").reason.code == "too_late"

    def test_one_that_overtakes_its_request_is_kept(self, world):
        assert world.command("cancel", AGENT, request_id="r").reason.code == "cancel_kept"
        assert world.request(operation=refund(100)).status == "cancelled"
        assert not world.records["tool-calls"]

    def test_one_that_overtakes_its_effect_is_kept(self, world):
        world.post("requests", request_id="r", principal=AGENT, operation=refund(100))
        while world.pending[0].stage != "dispatcher":
            world.deliver(world.pending.popleft())
        effect = world.pending.popleft()
        assert world.command("cancel", AGENT, request_id="r", command_id="c") is None
        world.deliver(effect)
        world.run()
        assert (world.command_result("c").accepted, world.result().status) == (True, "cancelled")
        assert not world.jobs

    def test_it_closes_a_pending_approval(self, world):
        world.request(operation=refund(25_000))
        for who in (CUSTOMER, OTHER_AGENT):
            refused = world.command("cancel", who, request_id="r", requester_id="agent-4")
            assert refused.reason.code == "not_permitted"
        world.command(
            "cancel", SUPERVISOR | {"tenant": "b"}, request_id="r", requester_id="agent-4"
        )
        assert world.approval().state == "pending"
        assert world.command("cancel", SUPERVISOR, request_id="r", requester_id="agent-4").accepted
        assert (world.result().status, world.approval().state) == ("cancelled", "cancelled")

    def test_a_draft_stops_after_the_call_that_was_out(self, world):
        world.request(text="Hello")
        world.route("draft")
        world.draft({"tool": "get_order", "arguments": {"order_id": "1842"}}, refund(100))
        world.command("cancel", AGENT, request_id="r")
        world.end_job()
        assert (world.result().status, len(world.result().calls)) == ("cancelled", 1)


def test_not_found_proves_nothing_once_the_target_may_have_forgotten_the_key(world):
    world.request(operation=refund(100))
    world.jobs.clear()
    world.now += timedelta(hours=25)
    assert {world.end_job("not_found").action for _ in range(8)} == {"ask"}
    assert [result.status for result in world.results()] == ["unknown"]


def test_a_promise_made_after_the_send_does_not_cover_it(world):
    world.request(operation=cancel_shipment())
    world.end_job("unknown")
    tools = {"cancel_shipment": {"promise": "honours_keys"}}
    world.deploy(*desk_with(tools=tools, policy={"version": 2}))
    assert (world.next_job(), world.result().status) == (None, "unknown")


def test_calls_to_a_tool_that_was_removed_while_paused_fail_on_resume(world):
    world.command("pause", SUPERVISOR, tool="cancel_shipment")
    world.request(operation=cancel_shipment())
    tools = {name: tool for name, tool in world.desk.tools.items() if name != "cancel_shipment"}
    world.deploy(world.desk.model_copy(update={"tools": tools}), world.policy)
    assert world.command("resume", SUPERVISOR, tool="cancel_shipmnet").reason.code == "unknown_tool"
    assert world.command("resume", SUPERVISOR, tool="cancel_shipment").accepted
    assert (world.result().status, world.result().reason.code) == ("failed", "unknown_tool")


def test_a_draft_that_is_cancelled_after_its_write_says_so(world):
    world.request(text="Hello")
    world.route("draft")
    world.draft(refund(100))
    world.decide("approve", OTHER_AGENT)
    world.command("cancel", AGENT, request_id="r")
    world.end_job()
    assert world.result().reason.code == "cancelled_after_effect"
