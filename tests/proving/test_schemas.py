"""Schemas and patterns against the validator that the gateway uses."""

import jsonschema_rs
import pytest

from tests.proving.pinning import data_is
from tidegate.proving.data import Data
from tidegate.proving.schemas import fits
from tidegate.proving.space import Space
from tidegate.proving.terms import both, negated

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
NUMBERS = [-1, 0, 1, 2, 3, 4, 2.5, True, None, "1"]
ARRAYS = [[], [1], [1, 1], [1, 2, 3], ["a", 1], [None], [{"a": 1}], [[1]], 1]
OBJECTS = [{}, {"a": 1}, {"a": "x"}, {"b": 1}, {"a": 1, "b": 1}, {"a": None}, {"a": {"a": 1}}, []]
TEXTS = ["", "a", "ab", "b", "xab", "a\n", "12", "٣", "é", "a b", "a\r", "\x1c", "&", "a@b.co", 1]
PATTERNS = ["a", "^a$", "^a|b$", "^(a|ab)$", "^a{0}b", "^[^a]+$", "^[a-b]{1,2}$", "(^a|b)b?", ""]
LOOSE_PATTERNS = [
    *(r"^\d+$", r"^\D$", r"^\w+$", r"^[^\W]$", r"\s", r"^\S+$", "^a.$", r"\bab", "^(?!b)..$"),
    *("(?i)^A$", r"^\p{L}$", "^[a-z&&[^a]]$", "^[[:alpha:]]$", "a^b|b", "^(a$)?b"),
]
EXACT = [
    ({"type": "integer", "minimum": 1, "exclusiveMaximum": 3}, NUMBERS),
    ({"type": "number", "exclusiveMinimum": 0.5, "maximum": 2.5}, NUMBERS),
    ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, NUMBERS),
    ({"type": "integer", "multipleOf": 2}, NUMBERS),
    ({"enum": [1, 2.0, None, "1"]}, NUMBERS),
    ({"oneOf": [{"minimum": 2}, {"maximum": 3}]}, NUMBERS),
    ({"not": {"const": 1}}, NUMBERS),
    ({"if": {"minimum": 2}, "then": {"maximum": 3}, "else": {"const": 0}}, NUMBERS),
    ({"$ref": "#/$defs/a", "maximum": 2, "$defs": {"a": {"minimum": 1}}}, NUMBERS),
    (
        {"$schema": DRAFT_7, "$ref": "#/definitions/a", "maximum": 2, "definitions": {"a": {}}},
        NUMBERS,
    ),
    ({"items": {"type": "integer"}, "minItems": 1, "maxItems": 2}, ARRAYS),
    ({"properties": {"a": {"type": "integer"}}, "additionalProperties": False}, OBJECTS),
    ({"required": ["a"], "dependentRequired": {"a": ["b"]}}, OBJECTS),
    ({"minLength": 1, "maxLength": 1}, TEXTS),
    *(({"pattern": pattern}, TEXTS) for pattern in PATTERNS),
]
LOOSE = [
    ({"not": {"multipleOf": 0.5}}, NUMBERS),
    ({"$schema": DRAFT_4, "const": 1}, NUMBERS),
    ({"uniqueItems": True}, ARRAYS),
    ({"prefixItems": [{"type": "string"}], "items": {"type": "integer"}}, ARRAYS),
    ({"items": {"required": ["b"]}, "contains": {"const": 1}}, ARRAYS),
    ({"patternProperties": {"^b": {}}, "additionalProperties": False}, OBJECTS),
    ({"additionalProperties": {"type": "integer"}}, OBJECTS),
    ({"type": "object", "properties": {"a": {"$ref": "#"}}}, OBJECTS),
    ({"minLength": 49, "maxLength": 60}, ["a" * n for n in (47, 48, 49, 60, 61)]),
    ({"not": {"format": "email"}}, TEXTS),
    *(({"pattern": pattern}, TEXTS) for pattern in LOOSE_PATTERNS),
]


def answers(schema, values):
    """For each value, the validator's answer and its opposite, as questions for the solver."""
    validator = jsonschema_rs.validator_for(schema, validate_formats=True)
    for value in values:
        space = Space(60)
        formula = fits(data := Data(space), schema)
        right = formula if validator.is_valid(value) else negated(formula)
        this = data_is(data, value)
        yield value, space, both(this, right), both(this, negated(right))


@pytest.mark.parametrize(("schema", "values"), EXACT, ids=str)
def test_a_translated_schema_gives_the_validators_answer_alone(schema, values):
    for value, space, right, wrong in answers(schema, values):
        assert (space.is_impossible(right), space.is_impossible(wrong)) == (False, True), value


@pytest.mark.parametrize(("schema", "values"), LOOSE, ids=str)
def test_any_other_schema_never_rules_the_validators_answer_out(schema, values):
    for value, space, right, _ in answers(schema, values):
        assert not space.is_impossible(right), value
