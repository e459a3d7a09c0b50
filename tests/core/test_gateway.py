from datetime import timedelta

import pytest

from tests.support.world import (
    AGENT,
    OTHER_AGENT,
    OTHER_SUPERVISOR,
    START,
    SUPERVISOR,
    World,
    desk_with,
    refund,
    report_of,
)
from tidegate.core.gateway import Gateway
from tidegate.core.memory import Message
from tidegate.core.stage import TaskRefusedError
from tidegate.events import Identity
from tidegate.events.calls import Consent, Outcome

REFUNDS = '(principal, action == Action::"refund_order", resource)'


@pytest.fixture
def held(world):
    world.request(operation=refund(25_000))
    return world


def forge(world, approver=SUPERVISOR, **changes):
    """Send the gateway an approved call that the router never would."""
    record = world.records["tool-calls"][0]
    consent = Consent(approval_id=world.approval().approval_id, approver=Identity(**approver))
    fields = {"consent": consent, "submission": record.event.submission + 10} | changes
    world.deliver(Message("gateway", record.partition, record.event.model_copy(update=fields)))
    return world.entries("verdict")[-1]


def test_an_approval_releases_the_call_once(held):
    card = held.approval()
    assert (card.arguments, card.roles) == (refund(25_000)["arguments"], ["supervisor"])
    assert (held.result().status, list(held.jobs)) == ("pending_approval", [])

    assert held.decide("approve", SUPERVISOR, command_id="first").accepted
    assert held.decide("approve", OTHER_SUPERVISOR).reason.code == "already_decided"
    assert held.decide("approve", SUPERVISOR, command_id="first").accepted
    forge(held, submission=2**60)
    held.end_job()
    assert (held.result().status, held.approval().decided_by) == ("completed", "sup-1")
    assert [effect.approval_id for effect in held.events("outbox")] == [card.approval_id]


@pytest.mark.parametrize(
    ("who", "at_router", "at_gateway"),
    [
        (AGENT | {"roles": ["supervisor"]}, "self_approval", "self_approval"),
        (OTHER_AGENT, "role_required", "role_required"),
        (SUPERVISOR | {"tenant": "acme"}, "unknown_approval", "not_permitted"),
    ],
)
def test_the_wrong_approver_is_refused_by_router_and_gateway_alike(
    held, who, at_router, at_gateway
):
    assert held.decide("approve", who).reason.code == at_router
    assert held.approval().state == "pending"
    assert (forge(held, who).code, held.records["outbox"]) == (at_gateway, [])


def test_an_approval_is_bound_to_the_exact_arguments(held):
    assert forge(held, arguments=refund(99_000)["arguments"]).code == "key_mismatch"
    assert not held.records["outbox"]


def test_an_approval_cannot_be_borrowed_for_another_call(held):
    held.request("other", operation=refund(30_000))
    stolen = Consent(
        approval_id=held.approval("other").approval_id, approver=Identity(**SUPERVISOR)
    )
    assert forge(held, consent=stolen).code == "approval_unknown"


def test_an_approval_expires_at_router_and_gateway(held):
    held.stop("gateway")
    held.wait(hours=24)
    assert (held.result().status, held.approval().state) == ("expired", "expired")
    assert held.decide("approve", SUPERVISOR).reason.code == "approval_expired"
    assert (forge(held).code, held.records["outbox"]) == ("approval_expired", [])


def test_a_rejected_approval_releases_nothing_and_is_forgotten_in_time(held):
    held.decide("reject", SUPERVISOR)
    assert (forge(held).code, held.records["outbox"]) == ("approval_unknown", [])
    held.wait(days=8)
    assert not [key for state in held.states.values() for key in state.values if "call:" in key]


def test_an_approvals_time_starts_when_people_can_see_it(world):
    world.stop("gateway")
    world.request(operation=refund(25_000))
    world.stop("router")
    world.start("gateway")
    world.wait(days=30)
    world.start("router")
    world.wait(hours=23)
    assert world.decide("approve", SUPERVISOR).accepted
    assert len(world.records["outbox"]) == 1


def test_no_approval_outlives_the_deadline(world):
    world.request(operation=refund(25_000), deadline=START + timedelta(minutes=5))
    world.wait(minutes=5)
    assert (world.result().status, world.result().reason.code) == ("expired", "deadline_passed")


def test_a_rule_may_allow_self_approval():
    world = World(f'@id("confirm") @ask("support") @self_approval forbid {REFUNDS};')
    world.request(operation=refund(100))
    assert world.decide("approve", AGENT).accepted
    world.request("large", operation=refund(25_000))
    assert world.decide("approve", AGENT, "large").reason.code == "self_approval"


def test_a_rejection_needs_the_approvers_role_and_ends_the_request(held):
    assert held.decide("reject", OTHER_AGENT).reason.code == "role_required"
    assert held.decide("reject", SUPERVISOR).accepted
    assert (held.result().status, held.records["outbox"]) == ("rejected", [])


def test_a_role_can_be_forced_to_count_as_a_model(world):
    bot = {"id": "bot", "roles": ["support", "agent"]}
    world.request(principal=bot, operation=refund(100) | {"proposed_by": "client"})
    assert [rule.id for rule in world.approval().rules] == ["model-writes"]


def test_a_further_rule_at_release_opens_a_new_approval(world):
    world.request(operation=refund(6000) | {"proposed_by": "model"})
    first = world.approval().approval_id
    world.request("meanwhile", operation=refund(6000))
    assert world.decide("approve", OTHER_AGENT).reason.code == "further_approval"
    assert world.approval().approval_id != first
    assert world.approval().roles == ["supervisor"]
    assert len(world.records["outbox"]) == 1
    assert world.decide("approve", SUPERVISOR).accepted
    assert len(world.records["outbox"]) == 2


def test_policy_is_checked_again_at_release(held):
    held.deploy(*desk_with(f'@id("freeze") forbid {REFUNDS};', policy={"version": 2}))
    assert held.decide("approve", SUPERVISOR).reason.code == "forbidden"
    assert (held.result().status, held.records["outbox"]) == ("denied", [])


def test_an_approver_whom_only_the_gateway_refuses_leaves_the_approval_open(held):
    rule = """@id("no-sup-1") forbid (principal, action == Action::"command:approve", resource)
        when { principal.id == "sup-1" };"""
    held.install(Gateway(*desk_with(rule, policy={"version": 2})))
    assert held.decide("approve", SUPERVISOR).reason.code == "not_permitted"
    assert held.decide("approve", OTHER_SUPERVISOR).accepted


def test_ten_refunds_of_3000_release_three_and_ask_about_the_rest(world):
    for n in range(10):
        world.request(f"r{n}", {"id": f"agent-{n}", "roles": ["support"]}, operation=refund(3000))
    assert (len(world.records["outbox"]), len(world.records["approvals"])) == (3, 7)


def is_held(world, name, amount):
    world.request(name, operation=refund(amount))
    released = any(effect.request_id == name for effect in world.events("outbox"))
    assert released == (world.approval(name) is None)
    return not released


def test_a_paused_calls_reservation_ages_only_from_its_outcome(world):
    world.command("pause", SUPERVISOR, tool="refund_order")
    world.request(operation=refund(9000))
    world.wait(days=2)
    assert is_held(world, "while-paused", 2000)
    world.command("resume", SUPERVISOR, tool="refund_order")
    world.end_job()
    world.wait(hours=23)
    assert is_held(world, "within-the-window", 2000)
    world.wait(hours=1)
    assert not is_held(world, "after-the-window", 2000)


def test_a_definite_failure_gives_the_reservation_back(world):
    world.request(operation=refund(9000))
    world.end_job("failed")
    assert not is_held(world, "next", 9000)


def test_the_gateway_hears_of_a_failure_ahead_of_any_call_made_on_seeing_the_result(world):
    world.request(operation=refund(9000))
    world.report(report_of(world.jobs.popleft(), "failed", output={"secret": 1}))
    at_router = [world.deliver(world.pending.popleft()) for _ in range(2)][-1]
    sent = {record.topic: record for record in at_router.records}
    assert sent["results"].event.status == sent["tool-calls"].event.status == "failed"
    assert sent["tool-calls"].key == world.records["tool-calls"][0].key
    assert sent["tool-calls"].event.output is None


def test_an_unknown_outcome_keeps_its_reservation_even_if_the_router_passes_it_on(world):
    world.request(operation=refund(9000))
    effect = world.records["outbox"][0]
    doubt = Outcome(request_key="k", dedup_key=effect.event.dedup_key, status="unknown", trace="")
    world.deliver(Message("gateway", effect.partition, doubt))
    world.wait(seconds=1)
    assert is_held(world, "next", 9000)


def test_an_approved_call_counts_towards_the_limit(held):
    held.decide("approve", SUPERVISOR)
    assert is_held(held, "next", 1)


def test_a_tool_partitioned_by_tenant_has_limits_on_several_keys():
    limits = {"refunded_24h": {"per": "order_id"}, "each": {"window": "1h", "per": "principal"}}
    world = World(
        f'@id("two-an-hour") forbid {REFUNDS} when {{ context.totals.each > 2 }};',
        tools={"refund_order": {"partition_by": "tenant", "limits": limits}},
    )
    results = [world.request(f"r{n}", operation=refund(9000, f"100{n}")) for n in range(3)]
    assert [r and r.status for r in results] == [None, None, "denied"]
    assert (
        world.request("x", OTHER_AGENT, operation=refund(9000, "1000")).status == "pending_approval"
    )


def test_a_call_on_the_wrong_partition_cannot_dodge_a_limit(held):
    assert forge(held, consent=None, partition_key="elsewhere").code == "key_mismatch"


def test_a_key_that_a_long_limit_still_remembers_does_not_run_again():
    world = World(tools={"refund_order": {"limits": {"refunded_24h": {"window": "30d"}}}})
    world.request(operation=refund(100))
    world.end_job()
    world.wait(days=8)
    assert world.request(operation=refund(100)).status == "completed"
    assert len(world.records["outbox"]) == 1


class TestRollingDeploys:
    def test_an_older_policy_is_refused(self):
        with pytest.raises(TaskRefusedError, match="policy version 2"):
            World(policy={"version": 2}).deploy(*desk_with())

    def test_a_changed_limit_key_is_refused(self, world):
        with pytest.raises(TaskRefusedError, match="refunded_24h"):
            world.deploy(*desk_with(tools={"refund_order": {"partition_by": "principal"}}))

    def test_a_changed_partition_count_is_refused(self, world):
        state = world.states["gateway", 0]
        state.task = state.task._replace(partitions=3)
        with pytest.raises(TaskRefusedError, match="keyed for 2 partitions"):
            world.deploy(world.desk, world.policy)

    def test_each_policy_in_force_is_published(self, world):
        desk, policy = desk_with(policy={"version": 2})
        world.deploy(desk, policy)
        assert {record.hash for record in world.events("policies")} == {
            world.policy.hash,
            policy.hash,
        }


def test_one_agent_cannot_approve_anothers_write(world):
    first, second = ({"id": name, "roles": ["support", "agent"]} for name in ("bot-1", "bot-2"))
    world.request(principal=first, operation=refund(100))
    assert world.decide("approve", second).reason.code == "not_permitted"
    assert (forge(world, second).code, world.records["outbox"]) == ("not_permitted", [])
