import pytest

from tests.support.world import AGENT, CUSTOMER, START, SUPERVISOR, World, desk_with, refund
from tidegate.core.policy import Policy
from tidegate.errors import InputError
from tidegate.events import Identity
from tidegate.events.calls import ToolCall

REFUNDS = '(principal, action == Action::"refund_order", resource)'


def judge(operation, who=AGENT, origin="client", rules="", **overrides):
    _, policy = desk_with(rules, **overrides)
    facts = policy.input_of("key", requester=Identity(**who), origin=origin, **operation)
    return policy.judge(facts, START)


@pytest.mark.parametrize(
    ("amount", "who", "origin", "ruling"),
    [
        (10_000, AGENT, "client", "ALLOW"),
        (10_001, AGENT, "client", "ASK"),
        (100_000, SUPERVISOR, "client", "ASK"),
        (100_001, SUPERVISOR, "client", "DENY"),
        (1, AGENT, "model", "ASK"),
        (1, CUSTOMER, "client", "DENY"),
        (1, CUSTOMER, "model", "DENY"),
    ],
)
def test_the_example_policy_rules_on_refunds(amount, who, origin, ruling):
    assert judge(refund(amount), who, origin).ruling == ruling


@pytest.mark.parametrize("amount", ["500000", None, -1, 0, 1.5, True, [1]])
def test_an_amount_of_the_wrong_kind_is_denied_before_cedar_can_skip_a_rule(amount):
    assert judge(refund(amount)).reason.code == "invalid_arguments"


@pytest.mark.parametrize("order_id", ["01842", "1842\n", " 1842", "１８４２", 1842])
def test_a_limit_key_has_one_spelling(order_id):
    assert judge(refund(1, order_id)).reason.code == "invalid_arguments"


@pytest.mark.parametrize("amount", [1e30, 2**63])
def test_a_number_that_cedar_cannot_hold_is_denied(amount):
    assert judge(refund(amount)).reason.code == "policy_error"


def test_a_rule_that_errors_denies():
    overflow = f'@id("x") forbid {REFUNDS} when {{ context.args.amount_cents * {2**62} < 0 }};'
    assert judge(refund(1), rules=overflow).ruling == "ALLOW"
    assert judge(refund(4), rules=overflow).reason.code == "policy_error"


def test_an_attribute_of_the_wrong_type_denies_rather_than_slip_past_a_forbid():
    frozen = """@id("frozen") forbid (principal, action, resource)
        when { principal.attributes has frozen && principal.attributes.frozen == true };"""
    who = AGENT | {"attributes": {"frozen": "true"}}
    verdict = judge(refund(1), who, rules=frozen, policy={"attributes": {"frozen": "boolean"}})
    assert verdict.reason.code == "invalid_principal"


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (f'@id("x") permit {REFUNDS} when {{ context.origin == "client" }};', "only a rule with"),
        (f'@id("x") permit {REFUNDS} when {{ context has origin }};', "only a rule with @ask"),
        (f'@id("x") forbid {REFUNDS} when {{ context.args.amount > 1 }};', "amount"),
        (f'@id("x") @aks("supervisor") forbid {REFUNDS};', "unknown annotation @aks"),
        (f'@id("x") @ask("supervisor") permit {REFUNDS};', "write a risk rule as"),
        (f'@id("x") @ask("a") @self_approval("false") forbid {REFUNDS};', "takes no value"),
        (f'@id("large-refunds") permit {REFUNDS};', "another rule has"),
        (f"permit {REFUNDS};", "needs an @id"),
        (f'@id("x") permit {REFUNDS}', "unexpected end"),
        ('@id("x") permit (principal, action == Action::"refund", resource);', "refund"),
        (
            '@id("x") forbid (principal, action == Action::"add_note", resource) '
            'when { context.args.note like "*a*" };',
            "cannot read free text",
        ),
    ],
)
def test_a_bad_rule_is_refused_with_its_file_line_and_cause(rule, cause):
    with pytest.raises(InputError, match=rf"\.cedar, line \d+: .*{cause}") as error:
        desk_with(f'// A comment; with "marks"\n\n{rule}')
    assert "extra.cedar, line 3" in str(error.value) or cause == "another rule has"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"arguments": {"properties": {"amount_cents": {"minimum": -5}}}}, "minimum of 0"),
        ({"arguments": {"properties": {"order_id": {"pattern": "[0-9]+"}}}}, "one spelling"),
        ({"arguments": {"properties": {"order_id": {"pattern": "1", "enum": [1]}}}}, "spelling"),
        ({"arguments": {"additionalProperties": True}}, "no additional properties"),
        ({"limits": {"each": {"window": "1h", "per": "principal"}}}, "no one task would see"),
        ({"timeout": 5}, "with its unit"),
    ],
)
def test_a_tool_whose_limits_could_be_dodged_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        desk_with(tools={"refund_order": change})


def test_a_policy_is_rebuilt_whole_from_its_record():
    _, policy = desk_with()
    rebuilt = Policy(policy.record.bundle)
    assert (rebuilt.hash, rebuilt.bundle) == (policy.hash, policy.bundle)


def test_the_gateways_input_has_no_place_for_a_models_opinion():
    assert set(ToolCall.model_fields) == {
        *("request_id", "requester", "proposer", "tool", "arguments", "dedup_key", "step"),
        *("partition_key", "submission", "deadline", "origin", "consent", "trace"),
        *("reading", "read_for", "amendment", "salt"),
    }


def test_audit_holds_no_free_text():
    world, secret = World(), "my-secret-words"
    who = AGENT | {"attributes": {"undeclared": secret}}
    note = {"tool": "add_note", "arguments": {"order_id": "1842", "note": secret}}
    world.request("a", who, text=secret, operation=note, metadata={"m": secret})
    world.end_job(output={"echo": secret})
    world.request("b", operation={"tool": "add_note", "arguments": {secret: secret}})
    world.request("c", operation=refund(secret))
    world.request("e", operation={"tool": secret})
    world.request("d", text=secret)
    world.route("review")
    world.decide("review", who, "d", reply=secret, note=secret)

    statuses = [world.result(name).status for name in "abcd"]
    assert statuses == ["completed", "refused", "refused", "completed"]
    assert not [record for record in world.events("audit") if secret in record.entry]
    assert world.entries("verdict")[0].facts.arguments["order_id"] == "1842"


@pytest.mark.parametrize(
    ("scope", "ruling"),
    [
        ("action", "DENY"),
        ('action == Action::"refund_order"', "DENY"),
        ('action in Action::"refund_order"', "DENY"),
        ('action in [Action::"get_order", Action::"refund_order"]', "DENY"),
        ('action in [Action::"get_order", Action::"add_note"]', "ALLOW"),
    ],
)
def test_a_rule_applies_however_its_scope_names_the_action(scope, ruling):
    rule = f'@id("never") forbid (principal, {scope}, resource);'
    assert judge(refund(1), rules=rule).ruling == ruling


def test_a_principal_is_judged_by_the_roles_of_each_call():
    _, policy = desk_with("")

    def ruling(*roles):
        who = Identity(id="agent-4", roles=list(roles))
        facts = policy.input_of("key", requester=who, origin="client", **refund(1))
        return policy.judge(facts, START).ruling

    assert [ruling("support"), ruling(), ruling("support")] == ["ALLOW", "DENY", "ALLOW"]
