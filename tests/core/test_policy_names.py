"""A rule that names what is not there stops the desk from loading."""

import pytest

from tests.support.policies import forbid, policy_for, tool, verdict
from tidegate.errors import InputError

CARD = {"type": "object", "additionalProperties": False, "properties": {"tier": {"enum": [1, 2]}}}
PAY = {
    "amount": {"type": "integer", "minimum": 0},
    "currency": {"enum": ["EUR", "USD"]},
    "flags": {"type": "array", "items": {"enum": ["rush"]}},
    "card": CARD,
    "memo": {"type": "string"},
    "extra": {"type": "object", "properties": {"n": {"type": "integer"}}},
}
TOOLS = {
    "pay": tool({"properties": PAY}, limits={"daily": {"window": "1d"}}),
    "quote": tool({"properties": {"amount": {"type": "number"}}}, promise="read_only"),
    "ship": tool({"properties": {"boxes": {"type": "integer"}}}),
}
ALL, PAYING = "action, resource", 'action == Action::"pay", resource'
APPROVING = 'action == Action::"command:approve", resource'
CANCELLING = 'action == Action::"command:cancel", resource'
FLAGS = "context.args has flags && context.args.flags"
LARGE = "context.args has amount && context.args.amount > 100"
HAS_ARGS = "context has args && context.args"


@pytest.mark.parametrize(
    ("scope", "condition", "message"),
    [
        ('action == Action::"quote", resource', LARGE, "tool quote, amount is a number.*integer"),
        ("action, resource is Tool", LARGE, "In the tool quote"),
        ('action in [Action::"pay", Action::"quote"], resource', LARGE, "In the tool quote"),
        ('action == Action::"ship", resource', LARGE, r"amount, .* for ship.*declared: boxes"),
        (ALL, f'action == Action::"ship" && {LARGE}', "not declared for ship"),
        (ALL, f'{LARGE} && action == Action::"ship"', "not declared for ship"),
        (ALL, f"{HAS_ARGS} has amuont", "args.amuont, .* for pay, quote, ship.*'arguments'"),
        (PAYING, f"({LARGE}) || context.args has amuont", "amuont"),
        (PAYING, "!(context.args has memo)", "memo is a string.*free text.*pattern"),
        (PAYING, 'context["args"] has "a b"', "context.args.a b"),
        (PAYING, 'context.args["memo"] == ""', "free text"),
        (PAYING, "context has args.card.teir", "context.args.card.teir.*declared: tier"),
        (PAYING, "context.args has extra.n", "undeclared fields.*additionalProperties"),
        (PAYING, "context.totals has dayly", "totals.dayly.*'limits'"),
        (PAYING, "context has arguments", "context.arguments"),
        (PAYING, "context has own", "context.own.* for pay"),
        (PAYING, "{c: context}.c has origin", "in a rule with @ask"),
        (PAYING, "{a: 1} has b", "b of a record"),
        (PAYING, '(if principal.id == "" then context.args else context.args) has y', "args.y"),
        (ALL, "principal.attributes has frozen", "attributes.frozen.*policy.attributes"),
        (ALL, "principal has level", "read it from principal.attributes"),
        (ALL, "resource has owner", "owner of the tool"),
        (ALL, 'principal.hasTag("frozen")', "nothing has tags"),
        (APPROVING, "context has args", "context.args, .* for command:approve"),
        (APPROVING, 'context.kind == "toolcall"', '"toolcall".*"tool_call"'),
        (APPROVING, '["pay", "shipp"].contains(context.tool)', '"shipp"'),
        (PAYING, 'context.args has currency && "eur" == context.args.currency', '"eur".*"EUR"'),
        (PAYING, 'context.args has currency && context.args.currency like "G*"', r'"G\*"'),
        (PAYING, 'context.args has flags && context.args.flags.containsAny(["rsh"])', '"rsh"'),
        (PAYING, "context.args has card.tier && context.args.card.tier == 3", "Use one of: 1, 2"),
        (PAYING, 'context.args has amount && context.args.amount == "1"', "Long and String"),
        (PAYING, "principal.roles.contains(1)", "Long and String"),
        ('action, resource == Tool::"payy"', "true", 'no Tool::"payy"'),
        (ALL, 'resource == Desk::"main"', 'no Desk::"main"'),
        ('action in Action::"writes", resource', "true", 'no Action::"writes"'),
        (PAYING, 'action == Action::"ship"', "never matches"),
        (APPROVING, 'resource == Tool::"pay" && context.own == true', "never matches"),
        ('action == Action::"command:pause", resource', "context.own", "never matches"),
        ('action == Action::"command:resume", resource', "context.own == true", "never matches"),
        (APPROVING, 'context.kind == "review"', "can never be for command:approve"),
        (CANCELLING, 'context.tool == "pay"', "can never be for command:cancel"),
        (CANCELLING, 'context.kind == "tool_call"', "can never be for command:cancel"),
        ('action == Action::"command:review", resource', 'context.tool == "pay"', "can never be"),
        (PAYING, f'{FLAGS}.containsAll(["rush", "rsh"])', '"rsh"'),
        (PAYING, f'{FLAGS} == ["rush", "rsh"]', '"rsh"'),
        (ALL, f"{HAS_ARGS} has boxes && context.args has card", "never matches"),
    ],
)
def test_a_rule_that_cannot_do_what_it_says_is_refused(scope, condition, message):
    with pytest.raises(InputError, match=f"^rules.cedar, line 2: rule x: .*{message}"):
        policy_for("\n" + forbid(condition, scope), **TOOLS)


def test_a_risk_rule_on_an_origin_that_there_is_not_is_refused():
    with pytest.raises(InputError, match=r'"llm".*"model"'):
        policy_for('@ask("boss") ' + forbid('context.origin == "llm"', PAYING), **TOOLS)


@pytest.mark.parametrize(
    ("scope", "condition"),
    [
        (PAYING, LARGE),
        ('action in [Action::"pay", Action::"ship"], resource', LARGE),
        ('action, resource == Tool::"pay"', LARGE),
        (ALL, f'action == Action::"pay" && {LARGE}'),
        (ALL, f'{HAS_ARGS} has amount && action == Action::"pay" && {LARGE}'),
        (ALL, f'action in [Action::"pay"] && {LARGE}'),
        (ALL, f'if action == Action::"pay" then {LARGE} else false'),
        (ALL, f'!(action != Action::"pay" || !({LARGE}))'),
        (ALL, f"resource is Tool && !context.read_only && {LARGE}"),
        ("action, resource is Tool", f'{LARGE} }} unless {{ action == Action::"quote"'),
        (PAYING, "{a: context.args}.a has amount && {a: context.args}.a.amount > 100"),
    ],
)
def test_a_rule_needs_its_names_only_in_the_tools_that_it_reaches(scope, condition):
    policy = policy_for(forbid(condition, scope), **TOOLS)
    assert [verdict(policy, amount=n) for n in (100, 101)] == [None, "forbidden"]
    assert verdict(policy, "quote", amount=101.5) is None


@pytest.mark.parametrize(
    "condition",
    [
        "false",
        "1 == 2 || true == false",
        "context has own && context.own",
        "context has totals.daily && context.totals.daily > 5",
        'context has kind && context.kind == "review"',
        'context has tool && context.tool == "pay"',
        f'{HAS_ARGS} has flags && ["rush", "slow"].containsAll(context.args.flags)',
        "principal.attributes has level && principal.attributes.level < 2",
        f'{HAS_ARGS} has currency && ["USD", "GBP"].contains(context.args.currency)',
        f'{HAS_ARGS} has currency && context.args.currency like "U*"',
        'principal == User::"mallory" || ip("10.0.0.1").isLoopback()',
    ],
)
def test_a_sound_rule_over_all_actions_loads(condition):
    assert verdict(policy_for(forbid(condition), **TOOLS), currency="EUR") is None


def test_a_rule_about_writes_loads_on_a_desk_that_has_none_yet():
    rule = forbid("!context.read_only", "action, resource is Tool")
    assert verdict(policy_for(rule, quote=TOOLS["quote"]), "quote") is None
