"""History from a release whose rules could not read a nullable argument.

That release wrote `first_release.jsonl`. It allowed three refunds, named for their one extra
argument, under two rules that never matched: one on the number `rate`, and one on `tip`.
"""

from pathlib import Path

import pytest

from tests.audit.test_replay import policy_with, replayed
from tests.support.auditing import evidence_of, report_on
from tests.support.policies import forbid
from tests.support.world import SUPERVISOR, World, desk_with, refund
from tidegate.audit.exports import read_export
from tidegate.core.policy import Policy
from tidegate.errors import InputError
from tidegate.events.audit import PolicyRecord

EXPORT = Path(__file__).with_name("first_release.jsonl")
EXTRA = {"tip": {"anyOf": [{"type": "integer"}, {"type": "null"}]}, "rate": {"type": "number"}}
TOOLS = {"refund_order": {"arguments": {"properties": EXTRA}}}
TIPS = forbid("context.args has tip && context.args.tip > 100", "action, resource is Tool")


def test_history_verifies_under_a_policy_that_would_no_longer_load():
    (record,) = (item for item in read_export(EXPORT) if isinstance(item, PolicyRecord))
    with pytest.raises(InputError, match="rate is a number"):
        Policy.of(desk_with(tools=TOOLS)[0], Policy(record.bundle).bundle.files)
    report = report_on(read_export(EXPORT))
    assert (report.findings, report.checked["verdicts"]) == ([], 3)


@pytest.mark.parametrize("policy", [None, policy_with(tools=TOOLS)])
def test_replay_changes_nothing_where_no_rule_reads_a_digest(policy):
    assert replayed(read_export(EXPORT), policy) == ([], {}, {})


def test_replay_says_where_a_rule_needs_what_was_recorded_as_a_digest():
    policy = policy_with(rules=TIPS, tools=TOOLS)
    assert replayed(read_export(EXPORT), policy) == ([("tip", "ALLOW", None)], {}, {"facts": 1})


def test_todays_history_holds_nullable_arguments_and_verifies():
    world = World(tools=TOOLS)
    for name, tip in {"null": None, "large": 500}.items():
        operation = refund(1)
        operation["arguments"]["tip"] = tip
        world.request(name, operation=operation)
        world.end_job()
    assert report_on(evidence_of(world)).findings == []
    changes, _, unknown = replayed(evidence_of(world), policy_with(rules=TIPS, tools=TOOLS))
    assert (changes, unknown) == ([("large", "ALLOW", "DENY")], {})


def test_an_approval_that_waits_through_the_upgrade_is_released_and_verifies():
    world = World(tools=TOOLS)
    earlier = Policy(world.policy.bundle.model_copy(update={"format": 1}).model_dump_json())
    world.deploy(world.desk, earlier)
    operation = refund(20_000)
    operation["arguments"]["tip"] = 5
    world.request(operation=operation)
    world.deploy(*desk_with(tools=TOOLS))
    world.decide("approve", SUPERVISOR)
    world.end_job()

    assert world.result().status == "completed"
    held, released = (entry.facts.arguments["tip"] for entry in world.entries("verdict"))
    assert (held[:7], released) == ("sha256:", 5)
    assert report_on(evidence_of(world)).findings == []
