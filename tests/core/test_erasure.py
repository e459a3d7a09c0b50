"""Erasure. Whatever the person wrote, or was told, has SECRET in it."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.support.auditing import evidence_of, report_on
from tests.support.hotel import GUEST, MANAGERS, RULES, Hotel
from tests.support.world import (
    AGENT,
    OTHER_AGENT,
    START,
    SUPERVISOR,
    World,
    cancel_shipment,
    refund,
)
from tidegate.core.features import input_refusal
from tidegate.core.router import erasing
from tidegate.events.approvals import Command
from tidegate.events.erasure import Erased
from tidegate.kafka.catalogue import Topics

TEXT = {
    "text": "Where is order 1842? SECRET",
    "history": [{"role": "user", "text": "SECRET"}],
    "metadata": {"phone": "SECRET"},
}
NOTE = {"tool": "add_note", "arguments": {"order_id": "1842", "note": "SECRET"}}


def erase(world, who=AGENT, by=SUPERVISOR, command_id="erase"):
    return world.command("erase", by, requester_id=who["id"], command_id=command_id)


def holders(world):
    """The keys of state, and of `approvals` as compaction will leave it, that have the word."""
    stored = {key: c.value for state in world.states.values() for key, c in state.values.items()}
    latest = {record.key: record.event for record in world.records["approvals"]}
    stored |= {key: event.model_dump_json().encode() for key, event in latest.items() if event}
    return [key for key, value in stored.items() if b"SECRET" in value]


def lose_the_call(world):
    world.end_job("unknown")
    world.wait(minutes=1)


def at_model(world):
    world.request(**TEXT)


def in_review(world):
    at_model(world)
    world.route("review")


def held(world):
    world.request(operation=refund(25_000), **TEXT)


def at_paused_tool(world):
    world.command("pause", SUPERVISOR, tool="add_note")
    world.request(operation=NOTE)


def replied(world):
    in_review(world)
    world.decide("review", OTHER_AGENT, reply="SECRET", note="SECRET")


def refused_by_target(world):
    world.request(operation=NOTE)
    world.end_job("failed", error="HTTP 400", explanation="SECRET")


def spot_checked(world):
    at_model(world)
    world.route("draft")
    world.draft(reply="SECRET")
    assert world.approval().reason.code == "spot_check"


@pytest.mark.parametrize(
    ("scene", "status"),
    [
        (at_model, "cancelled"),
        (in_review, "cancelled"),
        (held, "cancelled"),
        (at_paused_tool, "cancelled"),
        (replied, "completed"),
        (refused_by_target, "failed"),
        (spot_checked, "completed"),
    ],
)
def test_nothing_of_a_request_is_left_and_audit_verifies(scene, status):
    world = World(routing={"spot_check": 1})
    scene(world)
    assert holders(world)
    assert erase(world).reason.message == "The content of 1 request is erased."
    assert holders(world) == []
    assert [result.status for result in world.results() if result.final] == [status]
    assert not world.jobs
    assert not any(key.startswith("waiting:") for s in world.states.values() for key in s.values)
    (entry,) = (entry for entry in world.entries("command") if entry.type == "erase")
    assert (entry.principal_id, entry.sender.id, entry.accepted) == ("agent-4", "sup-1", True)
    assert report_on(evidence_of(world)).findings == []


def test_ending_a_wait_publishes_the_text_no_further_time():
    world = World()
    held(world)
    erase(world)
    assert world.approval().state == "cancelled"
    assert "SECRET" not in world.approval().model_dump_json()
    assert world.result().metadata == TEXT["metadata"]
    assert world.decide("approve", SUPERVISOR).reason.code == "already_decided"


def test_a_repeat_runs_nothing_and_totals_still_count():
    world = World()
    world.request(operation=refund(9_000))
    world.end_job(output={"to": "SECRET"})
    erase(world)
    repeat = world.request(operation=refund(9_000))
    (call,) = repeat.original.calls
    assert (repeat.status, repeat.original.status) == ("duplicate", "completed")
    assert (call.outcome, call.arguments, call.output) == ("succeeded", {}, None)
    assert world.request(operation=refund(1)).status == "conflict"
    later = world.request("next", operation=refund(2_000))
    assert (later.status, later.calls[0].arguments["amount_cents"]) == ("pending_approval", 2_000)
    assert not world.jobs


def test_an_unknown_outcome_must_be_resolved_first():
    world = World()
    world.request("other", **TEXT)
    world.request(operation=cancel_shipment())
    lose_the_call(world)
    refused = erase(world)
    assert (refused.accepted, refused.reason.code) == (False, "outcome_unknown")
    assert world.result("other") is None
    world.decide("resolve", SUPERVISOR, outcome="succeeded")
    assert erase(world).accepted
    assert holders(world) == []


def test_it_waits_for_a_call_in_flight_and_starts_nothing_meanwhile():
    world = World()
    world.request(operation=NOTE)
    assert erase(world) is None
    assert erase(world, command_id="second").reason.code == "in_progress"
    assert world.request("late", operation=NOTE).status == "cancelled"
    world.end_job(output="SECRET")
    assert world.command_result("erase").accepted
    assert (world.result().status, world.result().calls[0].output) == ("completed", None)
    assert (holders(world), list(world.jobs)) == ([], [])


def test_a_call_that_becomes_unknown_meanwhile_can_still_be_resolved():
    world = World()
    world.request(operation=cancel_shipment(), **TEXT)
    erase(world)
    lose_the_call(world)
    answer = world.command_result("erase")
    assert (answer.accepted, answer.reason.code) == (False, "erased_in_part")
    assert world.approval().arguments == {"order_id": "1842"}
    world.decide("resolve", SUPERVISOR, outcome="succeeded", note="SECRET")
    assert (world.result().status, holders(world)) == ("completed", [])


def test_reads_for_facts_go_too_even_one_that_waits_at_a_paused_tool():
    actions = '[Action::"command:erase", Action::"command:pause"]'
    rule = f'@id("anyone") permit (principal, action in {actions}, resource);'
    hotel = Hotel(RULES + rule)
    hotel.answering = False
    assert hotel.command("pause", MANAGERS[0], tool="get_room").accepted
    hotel.credit(1, GUEST)
    hotel.end_job(output=hotel.system["S1"])
    assert holders(hotel)
    assert erase(hotel, GUEST, MANAGERS[0]).accepted
    assert holders(hotel) == []
    assert not any(b'"room"' in c.value for s in hotel.states.values() for c in s.values.values())


@pytest.mark.parametrize(
    ("sender", "code"),
    [
        (AGENT, "not_permitted"),
        (SUPERVISOR | {"roles": ["supervisor", "agent"]}, "not_permitted"),
        (SUPERVISOR | {"tenant": "other"}, "nothing_held"),
    ],
)
def test_only_a_permitted_person_of_the_same_tenant_erases(sender, code):
    world = World(policy={"model_roles": ["agent"]})
    in_review(world)
    assert erase(world, by=sender).reason.code == code
    assert world.approval().state == "pending"


def test_many_requests_take_many_steps_and_other_people_keep_theirs(monkeypatch):
    monkeypatch.setattr(erasing, "_REQUESTS_PER_STEP", 3)
    world = World(partitions=1)
    for number in range(10):
        world.request(f"r{number}", **TEXT)
    world.request("theirs", OTHER_AGENT, **TEXT)
    world.post(
        "commands", type="erase", command_id="e", principal=SUPERVISOR, requester_id="agent-4"
    )
    ended = [0]
    while world.turn():
        ended.append(len(world.records["results"]))
    assert sorted(set(ended)) == [0, 3, 6, 9, 10]
    assert (len(holders(world)), world.result("theirs")) == (1, None)


def test_it_covers_a_request_that_it_overtook_in_an_outage():
    world = World()
    world.stop("intake")
    world.request(**TEXT)
    world.wait(seconds=5)
    erase(world)
    world.start("intake")
    world.run()
    assert world.command_result("erase").reason.code == "erased"
    assert holders(world) == []


def test_readers_get_a_mark_that_covers_only_this_persons_earlier_results():
    world = World()
    held(world)
    theirs = world.request("theirs", OTHER_AGENT, operation=refund(25_000))
    erase(world)
    mark = Erased.of_key(world.records["erasures"][-1].key)
    world.wait(seconds=1)
    later = world.request("later", operation=refund(25_000))
    assert [mark.covers(each) for each in (world.result(), theirs, later)] == [True, False, False]


def test_an_idle_desk_writes_to_every_compacted_partition_daily_until_kafka_has_compacted():
    world = World()
    held(world)
    erase(world)
    world.wait(hours=12)
    erase(world, OTHER_AGENT, command_id="another")
    erase(world, command_id="again")
    last_erasure, lag = world.now, Topics(world.desk)["approvals"].compaction_lag
    sweeps = []
    while due := world.next_timer:
        world.records.clear()
        world.advance(due)
        swept = {
            (r.topic, r.partition) for t in world.records.values() for r in t if r.key == "sweep"
        }
        if swept:
            assert swept == {
                (t, n) for t in ("approvals", "tool-calls", "controls") for n in (0, 1)
            }
            sweeps.append(due)
    assert max(b - a for a, b in pairwise([START, *sweeps])) <= timedelta(days=1)
    assert last_erasure + lag < sweeps[-1] <= last_erasure + lag + timedelta(days=1)


def test_version_1_of_the_events_refuses_it():
    command = Command(command_id="c", type="erase", requester_id="kim")
    assert input_refusal(command, 1).code == "upgrade_needed"
