"""Cedar's values, over variables. A string, an integer or a boolean is a plain Z3 term."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import z3

from tidegate.core.policy.shapes import Shape
from tidegate.proving.data import Data
from tidegate.proving.space import Members, Space
from tidegate.proving.terms import (
    FALSE,
    TRUE,
    Term,
    UntranslatedError,
    all_of,
    any_of,
    both,
    implies,
    negated,
)

Value = Any
KINDS = {"String": "string", "Long": "integer", "Boolean": "boolean"}


@dataclass(frozen=True, eq=False)
class Entity:
    type: str
    id: Term


@dataclass(frozen=True, eq=False)
class Record:
    """Each field has the condition under which it is there, and its value."""

    fields: dict[str, tuple[Term, Value]]


@dataclass(frozen=True, eq=False)
class Set:
    """Each part has the condition under which it counts, and is one value or a set of `Members`."""

    parts: list[tuple[Term, Value]]


class Opaque:
    """A set of records or of sets that a call brings."""


def seen_as(data: Data, shape: Shape) -> Value:
    """JSON as rules see it, given that it has this shape."""
    if shape.kind == "Record":
        fields = ((name, data.field(name), inner) for name, inner in shape.fields.items())
        return Record({name: (f.is_given, seen_as(f, inner)) for name, f, inner in fields})
    if shape.element is None:
        return data.scalar(KINDS[shape.kind])
    if shape.element.kind not in KINDS:
        return Opaque()
    return Set([(TRUE, data.members(KINDS[shape.element.kind]))])


def refuse_opaque(*values: Value) -> None:
    if any(isinstance(value, Opaque) for value in values):
        raise UntranslatedError("an array of objects or of arrays")


def equal(space: Space, a: Value, b: Value) -> Term:
    """Values of two types are unequal, with no error."""
    refuse_opaque(a, b)
    if z3.is_expr(a) and z3.is_expr(b):
        return a == b if a.sort() == b.sort() else FALSE
    match a, b:
        case Entity(), Entity():
            return a.id == b.id if a.type == b.type else FALSE
        case Set(), Set():
            return both(contains_all(space, a, b), contains_all(space, b, a))
        case Record(), Record():
            same = []
            for name in sorted(a.fields.keys() | b.fields.keys()):
                (in_a, x), (in_b, y) = (each.fields.get(name, (FALSE, None)) for each in (a, b))
                same += [in_a == in_b, implies(both(in_a, in_b), equal(space, x, y))]
            return all_of(same)
    return FALSE


def contains(space: Space, whole: Set, value: Value) -> Term:
    refuse_opaque(value)

    def is_in(part: Value) -> Term:
        if not isinstance(part, Members):
            return equal(space, part, value)
        return part.has(value) if z3.is_expr(value) and value.sort() == part.sort else FALSE

    return any_of(both(counts, is_in(part)) for counts, part in whole.parts)


def every(space: Space, whole: Set, holds: Callable[[Value], Term]) -> Term:
    return all_of(
        implies(counts, space.every(part, holds) if isinstance(part, Members) else holds(part))
        for counts, part in whole.parts
    )


def contains_all(space: Space, whole: Set, some: Set) -> Term:
    return every(space, some, lambda value: contains(space, whole, value))


def contains_any(space: Space, a: Set, b: Set) -> Term:
    if any(isinstance(part, Members) for _, part in b.parts):
        a, b = b, a  # Going through a written list needs no witness.
    return negated(every(space, b, lambda value: negated(contains(space, a, value))))


def chosen(condition: Term, a: Value, b: Value) -> Value:
    """`a` if the condition holds, and otherwise `b`. None stands for a branch with no value."""
    if a is None or b is None:
        return b if a is None else a
    if z3.is_expr(a) and z3.is_expr(b) and a.sort() == b.sort():
        return z3.If(condition, a, b)
    match a, b:
        case Entity(), Entity() if a.type == b.type:
            return Entity(a.type, z3.If(condition, a.id, b.id))
        case Set(), Set():
            sides = ((condition, a), (negated(condition), b))
            return Set([(both(on, c), part) for on, side in sides for c, part in side.parts])
        case Record(), Record():
            fields = {}
            for name in sorted(a.fields.keys() | b.fields.keys()):
                (in_a, x), (in_b, y) = (each.fields.get(name, (FALSE, None)) for each in (a, b))
                fields[name] = (z3.If(condition, in_a, in_b), chosen(condition, x, y))
            return Record(fields)
    raise UntranslatedError("an `if` whose branches have different types")
