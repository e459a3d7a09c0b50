"""Whether a value fits a JSON Schema, as a formula.

A keyword that is not translated is an unknown, and never simply true: it may stand under `not`,
and `diff` must also know which calls a schema refuses.
"""

import json
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jsonschema_rs
import z3

from tidegate.core.desk.schemas import Schema, draft, target_of
from tidegate.core.policy.names import nodes
from tidegate.events.keys import canonical
from tidegate.proving import patterns
from tidegate.proving.data import SORTS, Data
from tidegate.proving.space import Wish
from tidegate.proving.terms import (
    FALSE,
    TRUE,
    Term,
    UntranslatedError,
    all_of,
    any_of,
    both,
    constant,
    either,
    implies,
    negated,
)

_DEEPEST = 24
_MOST_ITEMS_NAMED = 6
_NO_BOUND = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$comment", "$schema", "$defs", "definitions", "then", "else"),
}
_APPLIES_TO = {
    **dict.fromkeys(("minLength", "maxLength", "pattern", "format"), "string"),
    **dict.fromkeys(("items", "minItems", "maxItems", "uniqueItems"), "array"),
    **dict.fromkeys(("properties", "required", "additionalProperties"), "object"),
    "dependentRequired": "object",
}
_COMPARISONS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_DAY, _TIME = "20[0-9]{2}-(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])", "1[0-9]:[0-5][0-9]:00Z"
_HOST = r"[a-z]+\.[a-z]+"
# Where to look for an example of a format. The validator has the last word.
_SAMPLES = {
    "date": _DAY,
    "time": _TIME,
    "date-time": f"{_DAY}T{_TIME}",
    "duration": "P[1-9]D",
    "email": f"[a-z]+@{_HOST}",
    "hostname": _HOST,
    "ipv4": r"[1-9][0-9]?(\.[1-9]?[0-9]){3}",
    "ipv6": "::[1-9]",
    "uri": f"https?://{_HOST}(/[a-z]*)*",
    "uuid": "00000000-0000-4000-8000-00000000000[0-9]",
}


def fits(data: Data, schema: Schema) -> Term:
    return _Translation(schema).fits(data, schema, ())


class _Translation:
    def __init__(self, root: Schema) -> None:
        self._root, self._draft = root, draft(root)

    def fits(self, data: Data, schema: Any, within: tuple[int, ...]) -> Term:
        if isinstance(schema, bool):
            return constant(schema)
        return data.space.shared(
            (data, self._meaning(schema)), lambda: self._fits(data, schema, within)
        )

    def _meaning(self, schema: Schema) -> str:
        """All that decides which values fit, so that two desks share what they have in common."""
        parts, followed = [self._root.get("$schema"), schema], set()
        for part in parts:
            for node in nodes(part):
                for keyword in node.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
                    if (reference := f"{keyword} {node[keyword]}") not in followed:
                        followed.add(reference)
                        target = keyword == "$ref" and target_of(str(node[keyword]), self._root)
                        parts.append(target or self._root)
        return json.dumps(parts, default=str)

    def _fits(self, data: Data, schema: Schema, within: tuple[int, ...]) -> Term:
        if id(schema) in within or len(within) > _DEEPEST:
            return data.space.unknown("a schema that contains itself or nests deeply", likely=True)
        if within and "$schema" in schema:
            return data.space.unknown("a schema with a $schema of its own", likely=True)
        inside = (*within, id(schema))
        # These drafts ignore whatever stands beside a $ref.
        keywords = ["$ref"] if "$ref" in schema and self._draft <= 7 else list(schema)
        parts = []
        for keyword in keywords:
            applies = data.is_a(_APPLIES_TO[keyword]) if keyword in _APPLIES_TO else TRUE
            if keyword in _NO_BOUND or applies is FALSE:
                continue
            try:
                part = self._keyword(data, schema, keyword, lambda d, s: self.fits(d, s, inside))
            except UntranslatedError:
                part = data.space.unknown(f"the schema's {keyword}", likely=True)
            parts.append(implies(applies, part))
        return all_of(parts)

    def _keyword(
        self, data: Data, schema: Schema, keyword: str, fits: Callable[[Data, Any], Term]
    ) -> Term:
        value = schema[keyword]
        match keyword:
            case "$ref" if (target := target_of(value, self._root)) is not None:
                return fits(data, target)
            case "allOf":
                return all_of(fits(data, each) for each in value)
            case "anyOf":
                return any_of(fits(data, each) for each in value)
            case "oneOf":
                return z3.Sum([z3.If(fits(data, each), 1, 0) for each in value]) == 1
            case "not":
                return negated(fits(data, value))
            case "if" if self._draft >= 7:
                branches = (fits(data, schema.get(name, True)) for name in ("then", "else"))
                return z3.If(fits(data, value), *branches)
            case "type":
                kinds = [value] if isinstance(value, str) else value
                numbers = ("integer", "fraction") if "number" in kinds else ()
                return data.is_a(*(kind for kind in kinds if kind != "number"), *numbers)
            case "enum":
                return any_of(_equals(data, each) for each in value)
            case "const" if self._draft > 4:
                return _equals(data, value)
            case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum":
                return _within_bound(data, schema, keyword)
            case "multipleOf" if isinstance(value, int) and value <= 2**53:
                return _is_multiple(data, value)
            case "minLength":
                return data.characters(int(value)) >= int(value)
            case "maxLength":
                return data.characters(int(value)) <= int(value)
            case "pattern" | "format":
                return self._text(data, schema, keyword)
            case "items" if "prefixItems" not in schema and not isinstance(value, list):
                return _items(data, lambda item: fits(item, value))
            case "minItems":
                # An example can hold only items that some term names.
                for kind in [*SORTS] * min(int(value) - 1, _MOST_ITEMS_NAMED):
                    data.members(kind).has(data.space.variable(SORTS[kind]))
                return data.length >= int(value)
            case "maxItems":
                return data.length <= int(value)
            case "properties":
                fields = ((data.field(name), each) for name, each in value.items())
                return all_of(either(f.is_a("absent"), fits(f, each)) for f, each in fields)
            case "required":
                return _has_all(data, value)
            case "dependentRequired" if self._draft > 7:
                return all_of(
                    implies(_has_all(data, [name]), _has_all(data, others))
                    for name, others in value.items()
                )
            case "additionalProperties":
                if value in (True, {}):
                    return TRUE
                closed = data.has_only(frozenset(schema.get("properties", ())))
                if value is False and "patternProperties" not in schema:
                    return closed
                return either(closed, data.space.unknown(f"the schema's {keyword}", likely=False))
        raise UntranslatedError(keyword)

    def _text(self, data: Data, schema: Schema, keyword: str) -> Term:
        text, value, space = data.scalar("string"), schema[keyword], data.space
        if keyword == "pattern":
            surely, at_most = patterns.bounds(value)
            if surely.eq(at_most):
                return z3.InRe(text, surely)
            sure, possible = z3.InRe(text, surely), z3.InRe(text, at_most)
            space.prefer(sure, Wish.READABLE)
        else:
            sure, possible = FALSE, TRUE
            if value in _SAMPLES:
                sample = patterns.bounds(f"^{_SAMPLES[value]}$").surely
                space.prefer(z3.InRe(text, sample), Wish.READABLE)
        if examples := [each for each in schema.get("examples", ()) if isinstance(each, str)]:
            space.prefer(any_of(text == constant(each) for each in examples), Wish.READABLE)
        alone = {key: self._root[key] for key in self._root.keys() & {"$schema"}} | {keyword: value}
        validator = jsonschema_rs.validator_for(alone, validate_formats=True, offline=True)
        passes = space.shared(
            (text.get_id(), json.dumps(alone)),
            lambda: space.checked(f"the {keyword} {value}", text, validator.is_valid),
        )
        space.know(both(implies(sure, passes), implies(passes, possible)))
        return passes


def _has_all(data: Data, names: list[str]) -> Term:
    return all_of(negated(data.field(name).is_a("absent")) for name in names)


def _equals(data: Data, value: Any) -> Term:
    value = canonical(value)
    if value is None:
        return data.is_a("null")
    kind = {str: "string", int: "integer", bool: "boolean"}.get(type(value))
    if kind is None:
        raise UntranslatedError("a listed value that is a fraction, an array or an object")
    if data.is_a(kind) is FALSE:
        return FALSE
    return both(data.is_a(kind), data.scalar(kind) == constant(value))


def _within_bound(data: Data, schema: Schema, keyword: str) -> Term:
    bound = canonical(schema[keyword])
    if isinstance(bound, bool):  # In draft 4 this is a flag, which makes the plain bound exclusive.
        return TRUE
    if not (abs(bound) <= 2**53 or (isinstance(bound, int) and abs(bound) <= 2**63)):
        raise UntranslatedError("a bound that the validator may round")
    exclusive = f"exclusive{keyword.capitalize()}"
    compare = _COMPARISONS[exclusive if schema.get(exclusive) is True else keyword]
    exact = constant(bound) if isinstance(bound, int) else z3.RealVal(Fraction(bound))
    kinds = ("integer", "fraction") if "number" in schema.get("type", "number") else ("integer",)
    return all_of(
        implies(data.is_a(kind), compare(data.scalar(kind), exact))
        for kind in kinds
        if data.is_a(kind) is not FALSE
    )


def _is_multiple(data: Data, step: int) -> Term:
    if data.is_a("integer", "fraction") is FALSE:
        return TRUE
    number = data.scalar("integer")
    # The validator divides floats, which is exact only for small numbers.
    exact = both(data.is_a("integer"), number >= -(2**53), number <= 2**53)
    otherwise = data.space.unknown("multipleOf, for a fraction or a very large number")
    return implies(data.is_a("integer", "fraction"), z3.If(exact, number % step == 0, otherwise))


def _items(array: Data, fits: Callable[[Data], Term]) -> Term:
    space, other = array.space, array.other_item

    def scalars_fit(kind: str) -> Term:
        return space.every(array.members(kind), lambda term: fits(Data(space, kind, term)))

    the_rest_fit = space.variable(z3.BoolSort())
    space.prefer(the_rest_fit, Wish.REAL)
    return both(
        *map(scalars_fit, SORTS),
        implies(array.has_null_item, fits(Data(space, "null"))),
        implies(other.is_given, both(fits(other), the_rest_fit)),
    )
