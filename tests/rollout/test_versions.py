"""One version stands for one set of rules, and an edit names the waiting calls that it fails."""

import asyncio
import json

import pytest

from tests.support.world import SUPERVISOR, World, desk_with, refund
from tidegate.adapters.runner import JobRunner
from tidegate.core.policy import Bundle, Policy
from tidegate.core.router.states import RequestRecord
from tidegate.core.stage import PolicyBehindError, TaskRefusedError
from tidegate.kafka.policies import History
from tidegate.runtime.stranded import why_stranded

SAYS = '@id("m") forbid (principal, action, resource) when {{ principal.id == "{}" }};'


def test_a_task_refuses_other_rules_under_its_version():
    with pytest.raises(TaskRefusedError, match="version 1 already stands for other rules"):
        World(SAYS.format("http://a")).deploy(*desk_with(SAYS.format("http://b")))


def test_a_task_tells_a_worker_which_version_to_wait_for():
    with pytest.raises(PolicyBehindError) as raised:
        World(policy={"version": 7}).deploy(*desk_with())
    assert raised.value.version == 7


def test_an_unchanged_desk_under_a_new_release_is_not_other_rules():
    policy = desk_with()[1]
    earlier = json.loads(policy.record.bundle) | {"format": 1}
    for tool in earlier["tools"].values():
        for field in ("reads", "facts", "amendable"):
            if not tool[field]:
                del tool[field]
    assert Policy(json.dumps(earlier)).bundle.rules_digest() == policy.bundle.rules_digest()


def test_the_digests_recipe_never_changes():
    bundle = Bundle(
        version=1,
        files={"a.cedar": "permit (principal, action, resource);"},
        tools={"t": {"arguments": {}, "limits": {"n": {"window": "1h"}}}},
        attributes={"orders": "strings"},
        model_roles=["agent"],
    )
    assert bundle.rules_digest()[:16] == "ac6068733b1d200e"


PERMIT, FORBID = '@id("all") permit (principal, action, resource);', SAYS.format("eve")


@pytest.mark.parametrize(
    ("files", "is_refused"),
    [
        ({"a.cedar": PERMIT}, True),
        ({"a.cedar": PERMIT, "b.cedar": ""}, True),
        ({"a.cedar": PERMIT, "b.cedar": "// Dropped."}, False),
        ({"a.cedar": PERMIT + FORBID}, False),
        ({"other.cedar": PERMIT}, False),
    ],
    ids=["missing", "empty", "dropped", "moved", "another desk"],
)
def test_a_starting_worker_refuses_a_version_that_lacks_a_file(files, is_refused):
    in_force = Policy.of(desk_with()[0], {"a.cedar": PERMIT, "b.cedar": FORBID})
    new = Policy.of(desk_with(policy={"version": 2})[0], files)
    problem = History({}, [in_force.bundle]).problem(new)
    assert problem.startswith("b.cedar is missing") if is_refused else problem is None


def stranded(world, policy):
    records = (
        RequestRecord.model_validate_json(change.value)
        for (stage, _), state in world.states.items()
        for key, change in state.values.items()
        if stage == "router" and key.startswith("request:")
    )
    return sorted(filter(None, (why_stranded(record, policy) for record in records)))


@pytest.fixture
def waiting():
    world = World()
    world.request("done", operation=refund(900))
    world.end_job()
    world.command("pause", SUPERVISOR, tool="refund_order")
    world.request("queued", operation=refund(500))
    world.request("held", operation=refund(20_000))
    return world


def test_a_tighter_schema_names_only_the_waiting_calls_that_break_it(waiting):
    schema = {"properties": {"amount_cents": {"maximum": 600}}}
    policy = desk_with(tools={"refund_order": {"arguments": schema}})[1]
    (sentence,) = stranded(waiting, policy)
    assert "'held' of 'agent-4'" in sentence
    assert "invalid_arguments" in sentence
    assert stranded(waiting, waiting.policy) == []


def test_a_renamed_tool_names_held_and_queued_calls(waiting):
    renamed = Policy(waiting.policy.record.bundle.replace("refund_order", "pay_back"))
    held, queued = stranded(waiting, renamed)
    assert ("'held'" in held, "'queued'" in queued, "unknown_tool" in queued) == (True,) * 3


def test_a_changed_partition_names_the_calls_that_were_placed_by_the_old_one(waiting):
    policy = desk_with(tools={"refund_order": {"partition_by": "tenant"}})[1]
    assert ["key_mismatch" in sentence for sentence in stranded(waiting, policy)] == [True, True]


def test_a_queued_call_that_no_longer_fits_is_not_said_to_be_refused_by_its_target(waiting):
    tool = {
        "arguments": {"properties": {"till": {"type": "string"}}},
        "adapter": {"url": "http://127.0.0.1:8400/tills/{till}"},
    }
    tool["arguments"]["required"] = ["order_id", "amount_cents", "till"]
    desk, policy = desk_with(tools={"refund_order": tool}, policy={"version": 2})
    waiting.deploy(desk, policy)
    waiting.command("resume", SUPERVISOR, tool="refund_order")

    async def run(job):
        runner = JobRunner(desk.tools, output_bytes=1000)
        try:
            return await runner.run(job)
        finally:
            await runner.aclose()

    waiting.report(asyncio.run(run(waiting.next_job())))
    waiting.run()
    result = waiting.result("queued")
    assert (result.status, result.reason.message) == (
        "failed",
        "The call could not be made, so its target never saw it: "
        "the URL needs till, which is empty.",
    )
