"""Rules and limits read arguments as pydantic and zod declare them."""

import datetime
import enum
import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

from tests.support.policies import facts_of, forbid, policy_for, tool, verdict
from tidegate.console import views
from tidegate.core.desk import Desk
from tidegate.core.desk.schemas import argument_schema
from tidegate.core.policy import Policy
from tidegate.errors import InputError

PAYING = 'action == Action::"pay", resource'
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INTEGER, NULL = {"type": "integer"}, {"type": "null"}
DEFINED = {
    "$defs": {"n": INTEGER | {"minimum": 0}, "m": {"$ref": "#/$defs/n"}, "a/b c": INTEGER},
    "definitions": {"id": {"type": "string", "pattern": "^[a-z]+$"}},
}


class Currency(enum.StrEnum):
    EUR = "EUR"
    USD = "USD"


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Card(Closed):
    kind: Literal["card"]
    tier: int | None


class Cash(Closed):
    kind: Literal["cash"]


class Payment(BaseModel):
    currency: Currency
    tip: int | None = None
    method: Annotated[Card | Cash, Field(discriminator="kind")] | None = None
    cards: list[Card] = []
    parts: list[int | None] = []
    due: datetime.date | None = None
    contact: Annotated[str, Field(pattern="@")] | None = None
    memo: str | None = None
    password: SecretStr | None = None
    later: "Payment | None" = None


def paying(condition, arguments, **settings):
    return policy_for(forbid(condition, PAYING), pay=tool(arguments, **settings))


def with_x(schema):
    return DEFINED | {"properties": {"x": schema}, "required": ["x"]}


@pytest.mark.parametrize(
    ("condition", "allowed", "forbidden"),
    [
        ('context.args.currency == "USD"', {}, {"currency": "USD"}),
        ("context.args has tip", {"tip": None}, {"tip": 0}),
        ("context.args has tip && context.args.tip > 9", {"tip": 9}, {"tip": 10}),
        ('context.args has due && context.args.due like "2031*"', {}, {"due": "2031-01-01"}),
        (
            "context.args has parts && context.args.parts.contains(1)",
            {"parts": [None]},
            {"parts": [None, 1]},
        ),
        (
            "context.args has method.tier && context.args.method.tier > 1",
            {"method": {"kind": "card", "tier": None}},
            {"method": {"kind": "card", "tier": 2}},
        ),
        (
            "context.args has cards && !context.args.cards.isEmpty()",
            {"cards": []},
            {"cards": [{"kind": "card", "tier": None}]},
        ),
    ],
)
def test_rules_read_a_pydantic_model(condition, allowed, forbidden):
    policy = paying(condition, Payment.model_json_schema())
    calls = [{"currency": "EUR"} | arguments for arguments in (allowed, forbidden)]
    assert [verdict(policy, **call) for call in calls] == [None, "forbidden"]


@pytest.mark.parametrize("name", ["memo", "password", "later"])
def test_free_text_stays_unreadable_however_it_is_wrapped(name):
    with pytest.raises(InputError, match=f"In the tool pay, {name} "):
        paying(f"context.args has {name}", Payment.model_json_schema())


def test_audit_holds_wrapped_text_only_if_a_rule_reads_it():
    call = {"currency": "EUR", "tip": 5, "contact": "a@b", "memo": "hi", "password": "x"}

    def in_clear(condition):
        shown = facts_of(paying(condition, Payment.model_json_schema()), **call).arguments
        return {name for name, value in shown.items() if value == call[name]}

    assert in_clear("true") == {"currency", "tip"}
    assert in_clear("context.args has contact") == {"currency", "tip", "contact"}
    assert in_clear("context.args == context.args") == {"currency", "tip", "contact"}


@pytest.mark.parametrize(
    ("schema", "nullable"),
    [
        ({"anyOf": [INTEGER, NULL]}, True),
        ({"oneOf": [NULL, {"$ref": "#/$defs/n"}]}, True),
        ({"type": ["integer", "null"]}, True),
        ({"anyOf": [{"anyOf": [{"not": {}}, INTEGER]}, NULL]}, True),
        ({"enum": [1, 101, None]}, True),
        ({"anyOf": [{"type": "number", "const": 1}, {"type": "number", "const": 101}]}, False),
        ({"$ref": "#/$defs/m", "description": "Cents."}, False),
        ({"$ref": "#/$defs/a~1b%20c"}, False),
        ({"allOf": [{"$ref": "#/$defs/n"}], "default": 1}, False),
    ],
)
@pytest.mark.parametrize("draft", [{}, DRAFT_7])
def test_an_integer_is_read_however_it_is_spelt(schema, nullable, draft):
    arguments = with_x(schema) | draft
    policy = paying("context.args has x && context.args.x > 100", arguments)
    expected = [None, "forbidden", None if nullable else "invalid_arguments"]
    assert [verdict(policy, x=x) for x in (1, 101, None)] == expected
    assert argument_schema(arguments, "x")["type"] == "integer"


def test_a_wrapped_integer_past_64_bits_matters_only_if_a_rule_reads_it():
    arguments = with_x({"type": ["integer", "null"]})
    assert verdict(paying("false", arguments), x=2**63) is None
    assert verdict(paying("context.args has x", arguments), x=2**63) == "policy_error"


def test_a_required_argument_that_may_be_null_must_be_tested_first():
    with pytest.raises(InputError, match="optional attribute"):
        paying("context.args.x > 100", with_x({"type": ["integer", "null"]}))


def test_a_named_zod_schema_is_read_through_its_top_and_its_inner_pointers():
    fields = {"a": INTEGER, "b": {"$ref": "#/definitions/Args/properties/a"}}
    named = {"type": "object", "properties": fields, "required": ["b"]}
    arguments = DRAFT_7 | {"$ref": "#/definitions/Args", "definitions": {"Args": named}}
    policy = paying("context.args.b > 1", arguments)
    assert [verdict(policy, b=1), verdict(policy, b=2)] == [None, "forbidden"]
    assert verdict(policy, b=1, c=1) == "invalid_arguments"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": ["integer", "boolean"]}, "several types"),
        ({"anyOf": [{"enum": ["a"]}, {"type": "string"}]}, "free text"),
        ({"type": "array", "items": {"$ref": "#/properties/x"}}, "contains itself"),
        ({"$ref": "#/properties/x"}, "no type"),
        # Draft 7 checks neither this format nor what stands beside a $ref.
        ({"type": ["string", "null"], "format": "uuid"}, "free text"),
        ({"$ref": "#/definitions/text", "pattern": "^a$"}, "free text"),
    ],
)
def test_what_cannot_be_read_is_explained(schema, cause):
    arguments = with_x(schema) | DRAFT_7 | {"definitions": {"text": {"type": "string"}}}
    with pytest.raises(InputError, match=cause):
        paying("context.args has x", arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (with_x({"$ref": "#/$defs/gone"}), "'#/.defs/gone', which leads to no schema"),
        ({"$ref": "#/$defs/gone"}, "leads to no schema"),
        ({"$ref": "#"}, "leads to no schema"),
        (with_x({"$ref": "money.json#/cents"}), "fetches no schema"),
        (with_x({"$ref": "https://schemas.invalid/a"}), "fetches no schema"),
        (with_x({"type": "string", "pattern": "("}), "is not a JSON Schema"),
    ],
)
def test_a_schema_that_cannot_be_applied_gets_a_message(arguments, message):
    with pytest.raises(ValidationError, match=message):
        paying("true", arguments)


@pytest.mark.parametrize(
    "settings",
    [
        {"partition_by": "who", "limits": {"paid": {"window": "1d", "sum": "x"}}},
        {"partition_by": "tenant", "limits": {"paid": {"window": "1d", "sum": "x", "per": "who"}}},
    ],
)
def test_limits_follow_references(settings):
    fields = {"x": {"$ref": "#/$defs/m"}, "who": {"allOf": [{"$ref": "#/definitions/id"}]}}
    arguments = DEFINED | {"properties": fields, "required": ["x", "who"]}
    policy = paying("context.totals.paid > 5", arguments, **settings)
    assert [verdict(policy, x=x, who="a") for x in (5, 6)] == [None, "forbidden"]
    a, b, c = (policy.counters(facts_of(policy, x=1, who=who))[0].key for who in "aab")
    assert a == b != c
    assert facts_of(policy, x=1, who="a").arguments == {"x": 1, "who": "a"}


@pytest.mark.parametrize(
    ("schema", "settings", "cause"),
    [
        ({"anyOf": [{"$ref": "#/$defs/n"}, NULL]}, {"sum": "x"}, "may be null"),
        ({"anyOf": [{"$ref": "#/$defs/n"}, INTEGER]}, {"sum": "x"}, "minimum of 0"),
        ({"type": ["integer", "null"]}, {"per": "x"}, "may be null"),
        ({"enum": [1, "1"]}, {"per": "x"}, "one spelling"),
    ],
)
def test_a_union_that_could_dodge_a_limit_is_refused(schema, settings, cause):
    limits = {"paid": {"window": "1d"} | settings}
    with pytest.raises(ValidationError, match=cause):
        paying("true", with_x(schema), partition_by="tenant", limits=limits)


def test_the_consoles_template_follows_references():
    (shown,) = views.tools(Desk(tools={"pay": tool(with_x({"$ref": "#/$defs/m"}))}))
    assert json.loads(shown["template"]) == {"x": 0}


def test_audit_holds_in_clear_only_what_is_used_or_cannot_be_text():
    word = {"type": "string", "pattern": "^[a-z]+$"}
    properties = dict.fromkeys(("read", "key", "unused"), word) | {
        "email": {"type": "string", "format": "email"},
        "password": {"type": "string", "format": "password"},
        "size": {"enum": ["small", "large"]},
        "n": INTEGER,
    }
    pay = tool({"properties": properties, "required": list(properties)}, partition_by="key")
    policy = policy_for(forbid('context.args.read == "no"', PAYING), pay=pay)
    given = dict.fromkeys(properties, "small") | {"email": "kim@example.com", "n": 1}
    recorded = facts_of(policy, **given).arguments
    assert {name for name in given if recorded[name] == given[name]} == {"read", "key", "size", "n"}
    assert (verdict(policy, **given), verdict(policy, **given | {"read": "no"})) == (
        None,
        "forbidden",
    )

    first = Policy(policy.bundle.model_copy(update={"format": 1}).model_dump_json())
    assert facts_of(first, **given).arguments == given
    with pytest.raises(InputError, match="format 'password', which lets any text pass"):
        policy_for(forbid('context.args.password == "no"', PAYING), pay=pay)
