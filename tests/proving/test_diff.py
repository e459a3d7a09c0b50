import pytest

from tests.support.policies import tool
from tests.support.world import START
from tidegate.core.policy import Policy
from tidegate.core.policy.cases import Case, mismatch
from tidegate.proving.changes import Version, changes
from tidegate.proving.diff import differences
from tidegate.settings import Settings

PAY = 'forbid (principal, action == Action::"pay", resource)'
RULES = f"""
@id("staff") permit (principal, action, resource) when {{ principal.roles.contains("staff") }};
@id("ceiling") {PAY} when {{ context.args.n > 1000 }};
@id("large") @ask("boss") @approvals("2") {PAY} when {{ context.totals.spent > 100 }};
@id("model") @ask("boss, staff") {PAY} when {{ context.origin == "model" }};
@id("shut") {PAY} unless {{ context.facts.open }};
"""
N = {"type": "integer", "minimum": 1, "maximum": 5000}


def arguments(**properties):
    return {"properties": {"n": N} | properties, "required": ["n"]}


def version(edit=("", ""), more="", pay=(), tools=(), policy=(), **settings):
    usual = {
        "arguments": arguments(),
        "limits": {"spent": {"sum": "n", "window": "24h"}},
        "reads": {"shop": {"tool": "look"}},
        "facts": {"open": {"type": "boolean", "value": "shop.open"}},
        "amendable": {"n": "lower"},
    }
    desk = Settings(
        tools={"pay": tool(**usual | dict(pay)), "look": tool({}, promise="read_only")}
        | dict(tools),
        policy={"model_roles": ["bot"], "attributes": {"level": "integer"}} | dict(policy),
        **settings,
    )
    assert edit[0] in RULES
    return Version(desk, Policy.of(desk, {"rules.cedar": RULES.replace(*edit) + more}))


def compare(old, new):
    found = [*differences(old.policy, new.policy, 60), *changes(old, new, 60)]
    for case in (Case(**each.case) for each in found if each.case):
        assert mismatch(new.policy, case, START) is None
    return [each for each in found if each.level != "warning"]


def limit(**fields):
    return {"limits": {"spent": {"sum": "n", "window": "24h"} | fields}}


def fact(name, value):
    return {name: {"type": "boolean", "value": value}}


LOOSER, MAYBE, STRICTER, CHANGED = "looser", "may be looser", "stricter", "changed"
# An edit, what it must be called, and what undoing it must be called.
EDITS = {
    "ceiling": ({"edit": ("> 1000", "> 1001")}, LOOSER, STRICTER),
    "forbid to ask": ({"edit": ('@id("ceiling")', '@id("ceiling") @ask("x")')}, LOOSER, STRICTER),
    "observed": ({"edit": ('@id("ceiling")', '@id("ceiling") @observe')}, LOOSER, STRICTER),
    "new observed": ({"more": f'@id("w") @observe {PAY};'}, CHANGED, CHANGED),
    "reworded": ({"edit": ("> 1000", ">= 1001")}, CHANGED, CHANGED),
    "renamed": ({"edit": ('"large"', '"big"')}, CHANGED, CHANGED),
    "role": ({"edit": ('@ask("boss")', '@ask("boss, staff")')}, LOOSER, STRICTER),
    "renamed role": ({"edit": ('"large") @ask("boss"', '"big") @ask("x"')}, LOOSER, LOOSER),
    "count": ({"edit": ('@approvals("2")', "")}, LOOSER, STRICTER),
    "self": ({"edit": ('@id("model")', '@id("model") @self_approval')}, LOOSER, STRICTER),
    "command": (
        {"more": '@id("c") permit (principal, action == Action::"command:approve", resource);'},
        LOOSER,
        STRICTER,
    ),
    "tool": ({"tools": {"wire": tool({})}}, LOOSER, STRICTER),
    "minimum": ({"pay": {"arguments": arguments(n=N | {"minimum": 0})}}, LOOSER, STRICTER),
    "idle maximum": ({"pay": {"arguments": arguments(n=N | {"maximum": 6000})}}, CHANGED, CHANGED),
    "argument": ({"pay": {"arguments": arguments(to={"type": "string"})}}, LOOSER, STRICTER),
    "window": ({"pay": limit(window="1h")}, MAYBE, STRICTER),
    "for ever": ({"pay": limit(window="forever")}, STRICTER, MAYBE),
    "count for sum": ({"pay": limit(sum=None)}, LOOSER, MAYBE),
    "partition": ({"pay": {"partition_by": "tenant"}}, MAYBE, MAYBE),
    "fact": ({"pay": {"facts": fact("open", "true")}}, MAYBE, MAYBE),
    "new fact": (
        {"pay": {"facts": fact("open", "shop.open") | fact("late", "shop.late")}},
        CHANGED,
        MAYBE,
    ),
    "read's target": (
        {"tools": {"look": tool({}, promise="read_only", adapter={"kind": "custom", "name": "b"})}},
        MAYBE,
        MAYBE,
    ),
    "promise": ({"pay": {"promise": "honours_keys"}}, MAYBE, CHANGED),
    "amendable": ({"pay": {"amendable": {"n": "any"}}}, MAYBE, STRICTER),
    "model roles": ({"policy": {"model_roles": ["bot", "agent"]}}, STRICTER, LOOSER),
    "attribute": ({"policy": {"attributes": {"level": "string"}}}, LOOSER, LOOSER),
    "approval_ttl": ({"timing": {"approval_ttl": "48h"}}, MAYBE, STRICTER),
    "identity": ({"identity": {"leeway": "1h"}}, MAYBE, MAYBE),
}


def worst(findings):
    levels = {each.level for each in findings}
    return next(
        each for each in (LOOSER, "cannot tell", MAYBE, STRICTER, CHANGED) if each in levels
    )


@pytest.mark.parametrize(("edit", "forward", "back"), EDITS.values(), ids=EDITS)
def test_an_edit_and_its_undoing(edit, forward, back):
    old, new = version(), version(**edit)
    assert (worst(compare(old, new)), worst(compare(new, old))) == (forward, back)


def test_a_desk_is_the_same_as_itself_even_where_it_is_not_translated():
    odd = {
        "more": f'@id("ip") {PAY} when {{ ip("10.0.0.1").isLoopback() }};',
        "pay": {"arguments": arguments(tags={"type": "array", "uniqueItems": True})},
    }
    assert compare(version(**odd), version(**odd)) == []
    assert worst(compare(version(**odd), version(("> 1000", "> 999"), **odd))) == STRICTER
    assert worst(compare(version(**odd), version(pay=odd["pay"]))) == "cannot tell"


def test_each_of_the_three_verdicts_is_told_apart():
    found = compare(version(), version(("context.totals.spent > 100", "context.args.n < 50")))
    examples = {each.message.split(".")[0]: each for each in found if each.case}
    assert examples["ASK becomes ALLOW"].level == LOOSER
    assert examples["ALLOW becomes ASK"].case["arguments"]["n"] < 50
    assert not any("DENY" in change for change in examples)


def test_a_longer_window_may_be_looser_if_a_high_total_grants_something():
    edit = ("context.totals.spent > 100", "context.totals.spent < 100")
    assert worst(compare(version(edit), version(edit, pay=limit(window="48h")))) == MAYBE


@pytest.mark.parametrize(
    ("fields", "level"),
    [
        ({"continues": "pay.spent"}, CHANGED),
        ({"continues": "pay.spent", "window": "48h"}, STRICTER),
        ({"continues": "pay.spent", "window": "1h"}, MAYBE),
        ({"continues": "pay.other"}, LOOSER),
        ({}, LOOSER),
    ],
)
def test_a_renamed_limit_is_the_same_limit_only_if_it_continues_its_totals(fields, level):
    limits = {"paid": {"sum": "n", "window": "24h"} | fields}
    new = version(("totals.spent", "totals.paid"), pay={"limits": limits})
    assert worst(compare(version(), new)) == level


def test_a_new_model_role_may_be_looser_if_a_rule_holds_only_clients():
    edit = ('== "model"', '== "client"')
    new = version(edit, policy={"model_roles": ["bot", "agent"]})
    assert worst(compare(version(edit), new)) == MAYBE
