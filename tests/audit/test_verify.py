"""Faults that leave the chains whole: a rewritten log, a forged record, or a faulty worker."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.auditing import edit, evidence_of, faults, find, rechained, report_on
from tests.support.world import SUPERVISOR, World, cancel_shipment, desk_with, refund
from tidegate.audit.evidence import SeenEffect
from tidegate.audit.log import Log
from tidegate.audit.replay import replay
from tidegate.core.intake import Intake
from tidegate.core.memory import Message
from tidegate.events import keys
from tidegate.events.audit import PolicyRecord
from tidegate.events.calls import Outcome
from tidegate.events.codec import Codec


def effect_of(world, request_id):
    return next(effect for effect in world.events("outbox") if effect.request_id == request_id)


def with_effect(world, effect):
    """The evidence, with this effect in the place of its request's own."""
    return [
        SeenEffect.of(effect, item.partition, item.offset)
        if isinstance(item, SeenEffect) and item.request_id == effect.request_id
        else item
        for item in evidence_of(world)
    ]


def forged(world, **fields):
    arguments = refund(99_000)["arguments"]
    key = keys.dedup_key(None, "agent-4", "forged", "refund_order", arguments, None)
    fields |= {"request_id": "forged", "arguments": arguments, "dedup_key": key}
    return SeenEffect.of(effect_of(world, "small").model_copy(update=fields), 0, 99)


def test_an_effect_with_no_allow_is_forged(day, evidence):
    (finding,) = report_on([*evidence, forged(day)]).findings
    assert (finding.code, finding.request_id) == ("forged_effect", "forged")
    assert finding.where == "outbox/0 offset 99"


def test_a_forgery_cannot_hide_behind_retention_by_its_date(day):
    backdated = forged(day, at=day.now - timedelta(days=500))
    assert faults([*evidence_of(day, trimmed=[0]), backdated]) == {"forged_effect": 1}


@pytest.mark.parametrize(
    ("request_id", "change"),
    [
        ("small", {"arguments": refund(60_000)["arguments"]}),
        ("note", {"arguments": {"order_id": "1842", "note": "other words"}}),
        ("small", {"principal_id": "agent-5"}),
        ("small", {"policy_hash": "0" * 64}),
        ("held", {"approval_id": None}),
    ],
)
def test_an_effect_must_be_what_was_allowed(day, request_id, change):
    effect = effect_of(day, request_id).model_copy(update=change)
    assert faults(with_effect(day, effect)) == {"forged_effect": 1}


def test_an_allow_covers_one_effect(evidence):
    assert faults([*evidence, evidence[-1]]) == {"repeated_effect": 1}


@pytest.mark.parametrize(
    ("stage", "request_id", "ruling", "old", "new", "code"),
    [
        ("gateway", "small", "ALLOW", '"support"', '"customer"', "wrong_verdict"),
        ("gateway", "small", "ALLOW", "staff-use-tools", "other-rule", "wrong_verdict"),
        ("gateway", "small", "ALLOW", 'version":1', 'version":2', "wrong_verdict"),
        ("gateway", "small", "ALLOW", '"amount_cents"', '"cents"', "wrong_verdict"),
        ("gateway", "small", "ALLOW", ":6000", ":60", "forged_effect"),
        ("gateway", "small", "ALLOW", 'hash":"', 'hash":"0', "policy_missing"),
        ("gateway", "held", "ASK", '["supervisor"]', '["support"]', "wrong_verdict"),
        ("gateway", "held", "ASK", '24h":6000', '24h":5000', "total_too_low"),
        ("gateway", "held", "ALLOW", '"sup-1"', '"agent-4"', "wrong_verdict"),
        ("gateway", "held", "ALLOW", '"sup-1"', '"sup-2"', "invalid_approval"),
        ("gateway", "held", "ALLOW", "2030-01-02", "2030-01-09", "invalid_approval"),
        ("gateway", "proposed", "ALLOW", '"model"', '"client"', "invalid_approval"),
        ("router", "huge", "DENY", '"DENY"', '"ALLOW"', "wrong_verdict"),
    ],
)
def test_a_rewritten_verdict_is_found(evidence, stage, request_id, ruling, old, new, code):
    edit(evidence, find(evidence, stage, request_id=request_id, ruling=ruling), old, new)
    assert code in faults(rechained(evidence))


def test_an_approval_needs_its_ask(evidence):
    del evidence[find(evidence, "gateway", request_id="held", ruling="ASK")]
    assert faults(rechained(evidence)) == {"invalid_approval": 1}


def test_a_router_that_has_yet_to_hear_of_an_allow_is_no_fault():
    world = World()
    world.request(operation=refund(20_000))
    approval_id = world.approval().approval_id
    world.post(
        "commands", command_id="c", type="approve", principal=SUPERVISOR, approval_id=approval_id
    )
    while not world.records["outbox"]:
        world.deliver(world.pending.popleft())
    report = report_on(evidence_of(world))
    assert (report.findings, dict(report.unchecked)) == ([], {"approval_router": 1})


def test_a_policy_is_known_by_its_text_not_its_label(evidence):
    loosened = [
        PolicyRecord(hash=item.hash, bundle=item.bundle.replace("> 10000", "> 90000"))
        if isinstance(item, PolicyRecord)
        else item
        for item in evidence
    ]
    assert faults(loosened) == {"edited": 1, "policy_missing": 9}


def test_each_verdict_is_judged_under_the_policy_of_its_time():
    world = World(partitions=1)
    world.request("before", operation=refund(100))
    rule = '@id("stop") forbid (principal, action, resource is Tool);'
    world.deploy(*desk_with(rule, policy={"version": 2}))
    assert world.request("after", operation=refund(100)).status == "refused"
    report = report_on(evidence_of(world))
    assert (report.findings, report.checked["policies"]) == ([], 2)


def test_a_return_to_an_older_policy_is_found():
    world = World(partitions=1, policy={"version": 2})
    world.request("first", operation=refund(100))
    for state in world.states.values():
        state.values.pop("task", None)
    world.deploy(*desk_with())
    world.request("second", operation=refund(100))
    assert faults(evidence_of(world)) == {"policy_reversed": 1}


def forget(world, *stages):
    """As if these stages had lost their memory of calls and requests."""
    for stage in stages:
        values = world.states[stage, 0].values
        for key in [key for key in values if key.startswith(("request:", "call:", "effect:"))]:
            del values[key]


@pytest.mark.parametrize("salts", [["a", "b"], ["a", "a"], [None, "b"], [None, None]])
def test_a_key_that_ran_twice_is_found(salts):
    world = World(partitions=1)
    world.install(Intake(world.desk, Codec(), new_salt=iter(salts).__next__))
    for _ in range(2):
        world.request(operation=cancel_shipment())
        world.end_job()
        forget(world, "router", "gateway", "dispatcher")
        world.wait(days=1)
    assert faults(evidence_of(world)) == {"released_twice": 1}


def test_a_dispatcher_that_runs_an_effect_again_is_found():
    world = World(partitions=1)
    world.request(operation=cancel_shipment())
    job = world.end_job()
    forget(world, "dispatcher")
    world.pending.append(
        world.publish("requests", b"")._replace(stage="dispatcher", event=job.effect)
    )
    world.run()
    assert faults(evidence_of(world)) == {"ran_twice": 1}


@pytest.mark.parametrize("trimmed", [[], [0]])
@pytest.mark.parametrize("failed_before", [False, True])
def test_a_limit_that_was_freed_by_a_false_failure_is_found(trimmed, failed_before):
    world = World(partitions=1)
    if failed_before:
        world.request(operation=refund(9000))
        world.end_job("failed")
        world.wait(days=7, seconds=1)
    world.request(operation=refund(9000))
    key = world.jobs[0].effect.dedup_key
    lie = Outcome(request_key="k", dedup_key=key, status="failed", trace="")
    world.deliver(Message("gateway", 0, lie))
    world.end_job()
    assert faults(evidence_of(world, trimmed=trimmed)) == {"false_settlement": 1}


def test_a_key_may_run_again_after_the_dedup_window():
    world = World()
    for _ in range(2):
        world.request(operation=refund(9000))
        world.end_job()
        world.wait(days=7, seconds=1)
    report = report_on(evidence_of(world))
    assert (report.findings, report.checked["effects"], report.checked["keys"]) == ([], 2, 2)


def test_a_late_duplicate_that_the_dispatcher_remembers_is_no_fault():
    world = World(partitions=1)
    world.request(operation=refund(9000))
    world.end_job()
    world.stop("dispatcher")
    world.wait(days=7, seconds=1)
    world.request(operation=refund(9000))
    (late,) = (each for each in world.pending if each.topic == "outbox")
    world.pending.remove(late)
    world.deliver(late)
    world.run()
    assert (world.result().status, list(world.jobs)) == ("completed", [])
    assert faults(evidence_of(world)) == {}


def test_retries_under_one_key_are_one_run():
    world = World()
    world.request(operation=refund(100))
    for status in ("unsent", "unknown", "succeeded"):
        world.end_job(status)
    report = report_on(evidence_of(world))
    assert (report.findings, report.checked["dispatches"]) == ([], 3)


def test_an_effect_that_landed_after_it_was_reported_failed_is_found():
    world = World()
    world.request(operation=cancel_shipment())
    job = world.next_job()
    world.wait(minutes=5)
    world.decide("resolve", SUPERVISOR, outcome="failed")
    world.end_job("succeeded", job)
    (finding,) = report_on(evidence_of(world)).findings
    assert (finding.code, finding.request_id) == ("late_success", "r")


def test_a_timer_that_fires_late_leaves_a_higher_total_and_no_fault():
    world = World()
    world.request("first", operation=refund(6000))
    world.end_job()
    world.now += timedelta(hours=24, seconds=1)
    world.post("requests", request_id="second", principal=SUPERVISOR, operation=refund(6000))
    while world.pending:
        world.deliver(world.pending.popleft())
    assert world.result("second").status == "pending_approval"
    assert faults(evidence_of(world)) == {}


MOVES = st.lists(
    st.sampled_from(
        [10, 4000, 7000, "approve", "reject", "succeeded", "failed", "unknown", "wait"]
    ),
    min_size=8,
    max_size=25,
)


@settings(max_examples=25)
@given(MOVES)
def test_any_honest_history_verifies_and_replays_unchanged(moves):
    world = World(tools={"refund_order": {"retry": {"backoff": "8h", "max_backoff": "12h"}}})
    for number, move in enumerate(moves):
        waiting = {a.approval_id: a for a in world.events("approvals")}
        pending = [name for name, approval in waiting.items() if approval.state == "pending"]
        if isinstance(move, int):
            world.request(f"r-{number}", operation=refund(move))
        elif move == "wait":
            world.wait(hours=13)
        elif move in ("approve", "reject"):
            if pending:
                world.command(move, SUPERVISOR, approval_id=pending[0])
        elif world.jobs and move != "succeeded":
            world.end_job(move)
        elif world.jobs:
            world.end_job(move, world.jobs.pop())
    assert faults(evidence_of(world)).keys() <= {"late_success"}
    changes = []
    with Log(evidence_of(world)) as log:
        tally = replay(log, desk_with("// reworded")[1], on_change=changes.append)
    assert (changes, +tally.after) == ([], +tally.before)
