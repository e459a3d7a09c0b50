import pytest

from tests.support.policies import PERMIT_ALL, forbid, policy_for, tool
from tests.support.world import START
from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.policy.cases import Case, mismatch
from tidegate.core.policy.claims import Claim, probe
from tidegate.errors import InputError
from tidegate.proving.claims import prove
from tidegate.proving.idle import idle_rules

INTEGER = {"type": "integer"}
PAY = 'action == Action::"pay", resource'


def policy_with(rules="", required=None, **properties):
    arguments = {"properties": properties, "required": [*properties] if required is None else []}
    return policy_for(rules, pay=tool(arguments))


def proof(policy, when, never="ALLOW", seconds=60, **about):
    finding = prove(policy, Claim(name="it", when=when, never=never, **about), seconds)
    if finding.case:
        assert mismatch(policy, Case(**finding.case), START) is None
        assert finding.case["expect"] in never
    return finding


def test_the_one_call_that_slips_through_is_found():
    policy = policy_with(forbid("context.args.n > 1000", PAY), n=INTEGER)
    assert proof(policy, "context.args.n > 1000").level == "proved"
    assert proof(policy, "context.args.n >= 1000").case["arguments"] == {"n": 1000}


def test_a_rule_that_overflows_denies():
    policy = policy_with(forbid("context.args.n * 4 < 0", PAY), n=INTEGER)
    case = proof(policy, "context.args.n > 0", "DENY").case
    assert (case["reason"], case["arguments"]["n"] >= 2**61) == ("policy_error", True)
    assert proof(policy, f"context.args.n >= {2**61}").level == "proved"


def test_a_when_that_overflows_is_met():
    policy = policy_with(forbid("context.args.n > 10", PAY), n=INTEGER)
    assert proof(policy, "context.args.n * 2 > 20").case["arguments"]["n"] < -(2**62)


def test_a_null_passes_a_rule_that_tests_with_has():
    rule = forbid("context.args has n && context.args.n >= 0", PAY)
    policy = policy_with(rule, n={"type": ["integer", "null"], "minimum": 0})
    assert proof(policy, "true").case["arguments"] == {"n": None}


def test_a_set_may_have_any_size():
    roles = [f"r{n}" for n in range(12)]
    when = f"principal.roles.containsAll({roles})".replace("'", '"')
    assert set(proof(policy_with(), when).case["principal"]["roles"]) >= set(roles)


def test_a_schema_is_a_bound():
    policy = policy_with(
        n=INTEGER | {"maximum": 9}, id={"type": "string", "pattern": r"^[1-9]\d*$"}
    )
    assert proof(policy, "context.args.n > 9").level == "error"
    assert proof(policy, 'context.args.id like "0*"').level == "error"
    assert proof(policy, 'context.args.id like "*07"').level == "failed"


def test_an_example_fills_in_what_rules_cannot_read():
    line = {"type": "object", "properties": {"price": {"type": "number"}}, "required": ["price"]}
    policy = policy_with(
        to={"type": "string", "format": "email"},
        day={"type": "string", "format": "date"},
        id={"type": "string", "format": "uuid"},
        note={"type": "string", "minLength": 500, "maxLength": 20_000},
        rate={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        lines={"type": "array", "items": line, "minItems": 2},
        tags={"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 2, "uniqueItems": True},
    )
    case = proof(policy, 'context.args.to like "*@evil.com"').case
    assert case["arguments"]["to"].endswith("@evil.com")


def test_what_is_not_translated_is_never_proved():
    rule = forbid('ip("10.0.0.1").isLoopback()', PAY)
    assert proof(policy_with(rule), "true").level in ("failed", "cannot tell")
    finding = proof(policy_with(rule), "true", "DENY")
    assert finding.level == "cannot tell"
    assert "the function isLoopback" in finding.message


def test_what_is_not_translated_does_not_spoil_a_proof_that_needs_none_of_it():
    rules = forbid('context.args.n > 5 || ip("10.0.0.1").isLoopback()', PAY)
    assert proof(policy_with(rules, n=INTEGER), "context.args.n > 5").level == "proved"


def test_a_call_that_the_gateway_refuses_is_no_counterexample():
    policy = policy_with(tags={"type": "array", "contains": False})
    assert proof(policy, "true").level == "cannot tell"


def test_a_value_that_escapes_its_type_reaches_no_rule():
    """In draft 7 the `type` beside a $ref binds nothing, so a proof could not rely on it."""
    arguments = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"n": INTEGER | {"$ref": "#/definitions/any"}},
        "required": ["n"],
        "definitions": {"any": {}},
    }
    with pytest.raises(InputError, match="no type that rules can tell"):
        policy_for(forbid("context.args.n * 0 != 0", PAY), pay=tool(arguments))


def test_a_solver_out_of_time_cannot_tell():
    finding = proof(policy_with(forbid("true", PAY)), "true", seconds=0)
    assert (finding.level, "gave up" in finding.message) == ("cannot tell", True)


def test_totals_include_the_call_and_facts_are_free():
    pay = tool(
        {"properties": {"n": INTEGER | {"minimum": 1}}, "required": ["n"]},
        facts={"paid": {"type": "integer", "value": "100"}},
        limits={"all": {"sum": "n", "window": "forever"}},
    )
    policy = policy_for(forbid("context.totals.all > context.facts.paid", PAY), pay=pay)
    assert proof(policy, "context.args.n > context.facts.paid").level == "proved"
    assert proof(policy, "context.args.n > 100").case["facts"]["paid"] > 100


def test_an_observed_rule_proves_nothing():
    assert proof(policy_with("@observe " + forbid("true", PAY)), "true").level == "failed"


def test_claims_about_commands():
    desk = Desk(policy={"model_roles": ["bot"]})
    policy = Policy.of(desk, {"all.cedar": PERMIT_ALL})
    when = 'principal.roles.contains("bot")'
    assert proof(policy, when, command=["approve", "resolve"]).level == "proved"
    assert proof(policy, when, command=["approve", "reject"]).case["command"] == "reject"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tool": "pya"}, "there is no tool pya"),
        ({"when": "context.args has m"}, "when: it uses context.args.m, which is not declared"),
        ({"when": "context.args.n >"}, "when: "),
        ({"when": "context.args.n"}, "when: "),
        ({"when": "true } when { false"}, "write one Cedar condition"),
        ({"when": "true }; permit (principal, action, resource) when { true"}, "write one Cedar"),
    ],
)
def test_a_mistaken_claim_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        probe(policy_with(n=INTEGER), Claim(name="it", never="ALLOW", **fields))


def test_idle_rules():
    def rule(name, condition, notes=""):
        return notes + forbid(f"context.args.n {condition}", PAY).replace('"x"', f'"{name}"')

    rules = [
        rule("ceiling", "> 100"),
        rule("copy", "> 100"),
        rule("higher", "> 200"),
        rule("below-the-schema", "< 0"),
        rule("only-overflows", "* 9223372036854775807 < 0", '@ask("staff")'),
        rule("watched", "> 300", "@observe"),
    ]
    holds = [
        rule("staff", "> 10", '@ask("staff, boss")'),
        rule("boss", "> 20", '@ask("boss")'),
        rule("two", "> 30", '@ask("boss") @approvals("2")'),
        rule("staff-again", "> 40", '@ask("staff, boss")'),
    ]

    def idle(rules):
        policy = policy_with("\n".join(rules), n=INTEGER | {"minimum": 0})
        return {each.subject: each.message[:15] for each in idle_rules(policy, 60)}

    redundant, never = "It is redundant", "It can never ma"
    assert idle(rules[:4] + holds) == {
        "rule below-the-schema": never,
        "rule higher": redundant,
        "rule copy": redundant,
        "rule staff-again": redundant,
    }
    assert idle(rules[4:]) == {}
