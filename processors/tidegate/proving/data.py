"""Any JSON value, as variables. Its parts come into being when a schema or a rule names them."""

from functools import cached_property
from typing import Any

import z3

from tidegate.proving.space import Members, Space, Wish
from tidegate.proving.terms import (
    BOOLEAN,
    INTEGER,
    STRING,
    Term,
    all_of,
    any_of,
    both,
    constant,
    either,
    implies,
    negated,
    value_of,
)

SORTS = {"string": STRING, "integer": INTEGER, "boolean": BOOLEAN}
_KINDS = ("absent", "null", *SORTS, "fraction", "array", "object")
_SHORT_TEXT, _LONGEST_EXAMPLE = 48, 65_536
_PLAIN_TEXT = z3.Star(z3.Range("-", "z"))


class Data:
    """With `kind`, the value is known to be of that kind, and `term` is its value."""

    def __init__(self, space: Space, kind: str | None = None, term: Term = None) -> None:
        self.space = space
        self.fields: dict[str, Data] = {}
        self._fixed = kind
        self._scalars: dict[str, Term] = {kind: term} if kind else {}
        self._members: dict[str, Members] = {}
        if kind is None:
            self._kind = space.variable(INTEGER)
            space.know(z3.And(self._kind >= 0, self._kind < len(_KINDS)))
            space.prefer(self.is_a("absent"), Wish.READABLE)
            space.prefer(negated(self.is_a("fraction")), Wish.READABLE)

    def is_a(self, *kinds: str) -> Term:
        if self._fixed:
            return constant(self._fixed in kinds)
        return any_of(self._kind == _KINDS.index(kind) for kind in kinds)

    @property
    def is_given(self) -> Term:
        """To rules, a null is a value that was left out."""
        return negated(self.is_a("absent", "null"))

    def scalar(self, kind: str) -> Term:
        if kind not in self._scalars:
            term = self._scalars[kind] = self.space.variable(SORTS.get(kind, z3.RealSort()))
            if kind == "integer":
                prefer_small(self.space, term)
            elif kind == "string":
                self.space.prefer(term == "text")
                self.space.prefer(z3.InRe(term, _PLAIN_TEXT))
            elif kind == "fraction":
                self.space.prefer(negated(z3.IsInt(term)), Wish.REAL)
        return self._scalars[kind]

    def characters(self, bound: int) -> Term:
        """A string's length, for comparing with `bound`."""
        return z3.Length(self.scalar("string")) if bound < _SHORT_TEXT else self._characters

    @cached_property
    def _characters(self) -> Term:
        """The solver is slow over long strings, so only a short one must be as long as this."""
        count, length = self.space.variable(INTEGER), z3.Length(self.scalar("string"))
        self.space.know(z3.If(length < _SHORT_TEXT, count == length, count >= length))
        self.space.prefer(count < _SHORT_TEXT, Wish.READABLE)
        return count

    def field(self, name: str) -> "Data":
        if name not in self.fields:
            self.fields[name] = Data(self.space)
        return self.fields[name]

    def has_only(self, names: frozenset[str]) -> Term:
        flag, stranger = self.space.variable(BOOLEAN), self._has_unnamed_field

        def meaning() -> Term:
            others = [each.is_a("absent") for n, each in self.fields.items() if n not in names]
            return flag == both(negated(stranger), *others)

        self.space.know_later(meaning)
        return flag

    @cached_property
    def _has_unnamed_field(self) -> Term:
        flag = self.space.variable(BOOLEAN)
        self.space.prefer(negated(flag), Wish.READABLE)
        return flag

    def members(self, kind: str) -> Members:
        """An array's items of one scalar kind."""
        if kind not in self._members:
            self._members[kind] = Members(self.space, SORTS[kind])
        return self._members[kind]

    @cached_property
    def has_null_item(self) -> Term:
        flag = self.space.variable(BOOLEAN)
        self.space.prefer(negated(flag), Wish.READABLE)
        return flag

    @cached_property
    def other_item(self) -> "Data":
        """One of an array's fractions, arrays and objects. It is absent only if there is none."""
        item = Data(self.space)
        self.space.know(item.is_a("absent", "fraction", "array", "object"))
        return item

    @cached_property
    def length(self) -> Term:
        length, sets = self.space.variable(INTEGER), [self.members(kind) for kind in SORTS]
        rest = [self.has_null_item, self.other_item.is_given]
        empty = all_of([*(each.is_empty for each in sets), *map(negated, rest)])
        self.space.know(implies(empty, length == 0))
        repeats = self._repeats

        def meaning() -> Term:
            sizes = [*(each.least_size() for each in sets), *(z3.If(flag, 1, 0) for flag in rest)]
            return length == z3.Sum(sizes) + repeats

        self.space.know_later(meaning)
        return length

    @cached_property
    def _repeats(self) -> Term:
        """How many items an array has besides the different ones that the formulas name."""
        count = self.space.variable(INTEGER)
        self.space.know(count >= 0)
        self.space.prefer(either(count == 0, self.other_item.is_given), Wish.REAL)
        self.space.prefer(count == 0)
        return count

    def value(self, model: z3.ModelRef) -> Any:
        kind = self._fixed or _KINDS[value_of(model, self._kind)]
        named = vars(self)
        if kind == "object":
            given = {
                name: each.value(model)
                for name, each in self.fields.items()
                if not value_of(model, each.is_a("absent"))
            }
            stranger = "_has_unnamed_field" in named and value_of(model, self._has_unnamed_field)
            return given | ({"another_field": 0} if stranger else {})
        if kind == "array":
            items = [item for each in self._members.values() for item in each.value(model)]
            if "has_null_item" in named and value_of(model, self.has_null_item):
                items.append(None)
            if "other_item" in named and value_of(model, self.other_item.is_given):
                items.append(self.other_item.value(model))
            repeats = value_of(model, self._repeats) if "_repeats" in named else 0
            return items + items[-1:] * min(repeats, _LONGEST_EXAMPLE)
        if kind == "string" and "_characters" in named:
            text = value_of(model, self._scalars[kind])
            count = min(value_of(model, self._characters), _LONGEST_EXAMPLE)
            return text.ljust(count, text[-1:] or " ")
        if kind in self._scalars:
            return value_of(model, self._scalars[kind])
        return {"string": "text", "integer": 0, "boolean": False, "fraction": 0.5}.get(kind)


def prefer_small(space: Space, number: Term) -> None:
    space.prefer(z3.And(number >= -(2**63), number < 2**64), Wish.REAL)  # What JSON readers take.
    space.prefer(z3.And(number > -(10**9), number < 10**9), Wish.READABLE)
    space.prefer(z3.And(number >= 0, number <= 100))
