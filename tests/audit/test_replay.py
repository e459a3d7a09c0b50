from datetime import timedelta

import pytest

from tests.support.auditing import NOTE, evidence_of, exported
from tests.support.world import (
    CUSTOMER,
    POLICY_FILES,
    START,
    SUPERVISOR,
    World,
    desk_with,
    refund,
)
from tidegate.audit.exports import read_export
from tidegate.audit.log import Log
from tidegate.audit.replay import replay
from tidegate.core.policy import Policy


def policy_with(old="", new="", rules="", **desk):
    files = {name: text.replace(old, new) for name, text in POLICY_FILES.items()}
    return Policy.of(desk_with(**desk)[0], files | {"extra.cedar": rules})


def threshold(cents):
    return policy_with("refunded_24h > 10000", f"refunded_24h > {cents}")


def replayed(evidence, policy=None, **options):
    """Each change in brief, the differences in the counts, and what could not be known."""
    changes = []
    with Log(evidence) as log:
        tally = replay(log, policy, on_change=changes.append, **options)
    tally.after.subtract(tally.before)
    differences = {name: count for name, count in tally.after.items() if count}
    return [(c.request_id, c.was, c.now) for c in changes], differences, dict(tally.unknown)


def refunds(*amounts, world=None, hours=1, outcome="succeeded"):
    world = world or World()
    for number, amount in enumerate(amounts):
        world.request(f"r-{number}", operation=refund(amount))
        if world.jobs:
            world.end_job(outcome)
        world.wait(hours=hours)
    return world


def test_the_same_policy_and_margin_change_nothing(day, evidence):
    assert replayed(evidence, day.policy, margin=0.2) == ([], {}, {})


def test_a_lower_threshold_adds_approvals_whose_answer_is_unknown(evidence):
    assert replayed(evidence, threshold(5000)) == (
        [("small", "ALLOW", "ASK")],
        {"approvals": 1},
        {"approver": 1},
    )


def test_a_higher_threshold_saves_an_approval(evidence):
    assert replayed(evidence, threshold(12_000)) == (
        [("held", "ASK", "ALLOW")],
        {"approvals": -1},
        {},
    )


def test_a_call_now_denied_leaves_room_for_the_next():
    world = refunds(8000, 3000)
    changes, differences, _ = replayed(evidence_of(world), policy_with("> 100000", "> 5000"))
    assert changes == [("r-0", "ALLOW", "DENY"), ("r-1", "ASK", "ALLOW")]
    assert differences == {"approvals": -1, "denials": 1}


def test_a_call_now_allowed_counts_against_the_next():
    world = refunds(12_000, 4000)
    changes, _, unknown = replayed(evidence_of(world), threshold(15_000))
    assert changes == [("r-0", "ASK", "ALLOW"), ("r-1", "ALLOW", "ASK")]
    assert unknown == {"outcome": 1, "approver": 1}


def test_a_failed_call_gives_its_amount_back():
    world = refunds(3000, 3000, outcome="failed")
    assert replayed(evidence_of(world), threshold(5000)) == ([], {}, {})


@pytest.mark.parametrize("window", ["2h", "24h", "72h"])
def test_replay_agrees_with_really_running_the_other_policy(window):
    """The new rule only denies, so no person's answer is missing."""
    limits = {"capped": {"sum": "amount_cents", "window": window}}
    desk = {"tools": {"refund_order": {"limits": limits}}}
    rule = """@id("cap") forbid (principal, action == Action::"refund_order", resource)
        when { context.totals.capped > 1000 };"""
    amounts = [700, 200, 600, 900, 100, 400, 300, 1000, 50, 800] * 3
    real = refunds(*amounts, world=World(rule, **desk), hours=1.5)
    denied = [e.request_id for e in real.entries("verdict") if e.ruling == "DENY"]
    changes, _, _ = replayed(evidence_of(refunds(*amounts, hours=1.5)), real.policy)
    assert denied
    assert [name for name, _, now in changes if now == "DENY"] == denied


def test_a_new_limit_is_counted_from_the_recorded_calls():
    desk = {"tools": {"refund_order": {"limits": {"often": {"window": "150m"}}}}}
    rule = """@id("cap") forbid (principal, action == Action::"refund_order", resource)
        when { context.totals.often > 2 };"""
    changes, _, _ = replayed(evidence_of(refunds(*[1] * 6)), policy_with(rules=rule, **desk))
    assert changes == [("r-2", "ALLOW", "DENY"), ("r-5", "ALLOW", "DENY")]


def test_calls_before_since_stand_and_still_count(tmp_path):
    evidence, since = evidence_of(refunds(6000, 1000)), START + timedelta(minutes=30)
    expected = [("r-1", "ALLOW", "ASK")]
    assert replayed(evidence, threshold(5000), since=since)[0] == expected
    later_only = read_export(exported(evidence, tmp_path / "a.jsonl", since=since))
    assert replayed(later_only, threshold(5000))[0] == expected


def test_a_renamed_limit_starts_from_the_totals_that_were_recorded(tmp_path):
    desk = desk_with()[0]
    tool = desk.tools["refund_order"]
    kept = tool.limits["refunded_24h"].model_copy(update={"continues": "refund_order.refunded_24h"})
    limits = {name: x for name, x in tool.limits.items() if name != "refunded_24h"} | {"day": kept}
    tools = desk.tools | {"refund_order": tool.model_copy(update={"limits": limits})}
    files = {name: text.replace("refunded_24h", "day") for name, text in POLICY_FILES.items()}
    renamed = Policy.of(desk.model_copy(update={"tools": tools}), files)

    evidence, since = evidence_of(refunds(6000, 6000)), START + timedelta(minutes=30)
    later_only = read_export(exported(evidence, tmp_path / "a.jsonl", since=since))
    assert replayed(later_only, renamed) == ([], {}, {})


def test_a_changed_window_on_part_of_the_log_is_said_to_be_uncertain():
    desk = {"tools": {"refund_order": {"limits": {"refunded_24h": {"window": "48h"}}}}}
    evidence = evidence_of(refunds(1000), trimmed=[0])
    assert replayed(evidence, policy_with(**desk)) == ([], {}, {"totals": 1})


def test_an_approver_who_would_lack_the_role_is_reported():
    world = refunds(20_000)
    world.decide("approve", SUPERVISOR, "r-0")
    stricter = policy_with('@ask("supervisor")', '@ask("director")')
    changes, differences, _ = replayed(evidence_of(world), stricter)
    assert (changes, differences) == ([("r-0", "ASK", "ASK"), ("r-0", "ALLOW", "ASK")], {})


def test_a_rule_on_what_was_free_text_cannot_be_known():
    world = World()
    world.request(operation=NOTE)
    schema = {"properties": {"note": {"pattern": "^[a-z ]+$"}}}
    policy = policy_with(tools={"add_note": {"arguments": schema}})
    assert replayed(evidence_of(world), policy) == ([("r", "ALLOW", None)], {}, {"facts": 1})


def test_a_rule_on_an_attribute_that_was_not_recorded_cannot_be_known():
    rule = """@id("trainees") forbid (principal, action, resource)
        when { principal.attributes has trainee };"""
    policy = policy_with(rules=rule, policy={"attributes": {"trainee": "boolean"}})
    assert replayed(evidence_of(refunds(1)), policy)[2] == {"facts": 1}


def test_a_tighter_schema_is_applied_to_recorded_arguments():
    schema = {"properties": {"amount_cents": {"maximum": 50}}}
    policy = policy_with(tools={"refund_order": {"arguments": schema}})
    assert replayed(evidence_of(refunds(50, 51)), policy)[0] == [("r-1", "ALLOW", "DENY")]


def test_a_wider_margin_trades_chat_calls_for_reviews(evidence):
    assert replayed(evidence, margin=0.6) == (
        [("lookup", "lookup", "review"), ("proposed", "draft", "review")],
        {"reviews": 2, "chat_calls": -2, "approvals": -1},
        {"reviewer": 2},
    )


def test_a_review_that_chose_the_models_route_is_simply_saved(evidence):
    assert replayed(evidence, margin=0.05) == ([("unsure", "review", "draft")], {"reviews": -1}, {})


@pytest.mark.parametrize(
    ("text", "answer", "expected"),
    [
        ("Hi", {"choice": "draft"}, ({"reviews": -1, "chat_calls": 1}, {"draft": 1})),
        ("Order 1842?", {"choice": "lookup"}, ({"reviews": -1}, {"lookup": 1})),
        ("Invoice 1842?", {"choice": "lookup"}, ({}, {})),
        ("Hi", {"choice": "review"}, ({}, {})),
        ("Hi", {"choice": "draft", "held": {"code": "injection", "message": ""}}, ({}, {})),
    ],
)
def test_a_narrower_margin_frees_only_what_the_margin_held(text, answer, expected):
    world = World()
    world.request(principal=CUSTOMER, text=text)
    world.route(margin=0.1, **answer)
    assert replayed(evidence_of(world), margin=0)[1:] == expected
