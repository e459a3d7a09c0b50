"""Any call of one action, as variables. Two policies that judge it see the same call."""

from typing import Any, get_args

import z3

from tidegate.core.desk.base import ValueType
from tidegate.core.desk.schemas import Schema
from tidegate.core.policy import Policy
from tidegate.core.policy.schema import SHAPES, command_context
from tidegate.core.policy.shapes import Shape
from tidegate.events.base import Origin
from tidegate.proving.data import Data, prefer_small
from tidegate.proving.schemas import fits
from tidegate.proving.space import Members, Space, Wish
from tidegate.proving.terms import (
    BOOLEAN,
    INTEGER,
    LARGEST,
    SMALLEST,
    STRING,
    Term,
    any_of,
    value_of,
)
from tidegate.proving.values import KINDS


def schema_of(shape: Shape, *, nulls: bool = False, bounded: bool = False) -> Schema:
    """The JSON that has this shape. With `bounded`, its integers are those that Cedar takes."""
    schema: Schema = {}
    if shape.kind == "Record":
        fields = {n: schema_of(f, nulls=nulls, bounded=bounded) for n, f in shape.fields.items()}
        schema = {"properties": fields, "additionalProperties": False}
    elif shape.element and (bounded or shape.element.kind in KINDS):
        schema = {"items": schema_of(shape.element, nulls=nulls, bounded=bounded)}
    elif shape.kind == "Long" and bounded:
        schema = {"minimum": SMALLEST, "maximum": LARGEST}
    kind = (KINDS | {"Record": "object", "Set": "array"})[shape.kind]
    return {"type": [kind, "null"] if nulls else [kind]} | schema


class Call:
    """`command` is unset for a tool's call. `seconds` is what the solver gets for each question."""

    def __init__(self, action: str, seconds: float) -> None:
        self.action = action
        self.command = action.removeprefix("command:") if ":" in action else None
        space = self.space = Space(seconds)
        self.id, self.tenant = space.variable(STRING), space.variable(STRING)
        space.prefer(self.id == "someone")
        space.prefer(self.id != "", Wish.READABLE)
        space.prefer(self.tenant == "", Wish.READABLE)
        self.origin = space.variable(STRING)
        space.know(any_of(self.origin == each for each in get_args(Origin)))
        space.prefer(self.origin == "client", Wish.READABLE)
        space.prefer(z3.Or(self.origin == "client", self.origin == "model"), Wish.READABLE)
        self.roles = Members(space, STRING)
        self.attributes, self.arguments = Data(space, "object"), Data(space, "object")
        self.kind, self.tool = space.variable(STRING), space.variable(STRING)
        self.own = space.variable(BOOLEAN)
        space.prefer(z3.Not(self.own))

    def total_before(self, stored: str) -> Term:
        """By the name that it is stored under, which a renamed limit keeps."""

        def make() -> Term:
            total = self.space.variable(INTEGER)
            self.space.know(total >= 0)
            prefer_small(self.space, total)
            self.space.prefer(total == 0)
            return total

        return self.space.shared(("total", stored), make)

    def fact(self, name: str, kind: ValueType) -> Data:
        """A fact is any value of its type. One that has no value denies the call."""

        def make() -> Data:
            fact = Data(self.space)
            self.space.know(fits(fact, schema_of(SHAPES[kind], bounded=True)))
            return fact

        fact: Data = self.space.shared(("fact", name, kind), make)
        return fact

    def bound_command(self, policy: Policy) -> None:
        """A command may name a tool that the desk no longer has, so the tool stays free."""
        context = command_context(self.command or "", policy.bundle).fields
        kinds, tools = (sorted(context[name].values or ()) for name in ("kind", "tool"))
        self.space.know(any_of(self.kind == each for each in kinds))
        self.space.prefer(self.kind != "", Wish.READABLE)
        self.space.prefer(any_of(self.tool == each for each in tools), Wish.REAL)
        if policy.bundle.tools and tools == [""]:
            self.space.know(self.tool == "")

    def fields(self, model: z3.ModelRef, policy: Policy) -> dict[str, Any]:
        """A solution, as the fields of a test case for this policy."""
        principal = {
            "tenant": value_of(model, self.tenant),
            "roles": self.roles.value(model),
            "attributes": self.attributes.value(model),
        }
        who = {"principal": {"id": value_of(model, self.id)} | _not_empty(principal)}
        if self.command:
            about = {name: value_of(model, getattr(self, name)) for name in ("kind", "tool", "own")}
            return who | {"command": self.command} | _not_empty(about)
        call = {
            "tool": self.action,
            "arguments": self.arguments.value(model),
            "origin": value_of(model, self.origin),
        }
        if tool := policy.bundle.tools.get(self.action):
            limits = tool.stored_limits(self.action)
            call["totals"] = {n: value_of(model, self.total_before(kept)) for n, kept, _ in limits}
            call["facts"] = {n: self.fact(n, f.type).value(model) for n, f in tool.facts.items()}
        return who | _not_empty(call)


def _not_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
