"""One policy's verdict on any call, as a formula. It follows `core/policy/judge.py`."""

import json
from collections.abc import Collection, Mapping

import z3

from tidegate.core.desk.tools import Signature
from tidegate.core.policy import Policy
from tidegate.core.policy.arguments import Arguments
from tidegate.core.policy.names import Node, may_cover
from tidegate.core.policy.people import FOR_PEOPLE
from tidegate.core.policy.schema import COMMAND_ACTIONS, SHAPES
from tidegate.core.policy.shapes import Shape
from tidegate.events.approvals import Rule
from tidegate.events.base import Ruling
from tidegate.proving.calls import Call, schema_of
from tidegate.proving.expressions import Evaluator, Result
from tidegate.proving.schemas import fits
from tidegate.proving.terms import (
    FALSE,
    TRUE,
    Term,
    all_of,
    any_of,
    both,
    constant,
    either,
    implies,
    in_64_bits,
    negated,
)
from tidegate.proving.values import Entity, Record, Set, Value, seen_as

STRICTEST_FIRST: tuple[Ruling, ...] = ("DENY", "ASK", "ALLOW")
# Cedar's JSON reader takes an object with such a field for something else than a record.
_ESCAPES = {"__entity", "__extn", "__expr"}


def actions_of(*policies: Policy) -> list[str]:
    tools = dict.fromkeys(tool for policy in policies for tool in policy.bundle.tools)
    return [*tools, *(f"command:{name}" for name in COMMAND_ACTIONS)]


def demands_as_much(rule: Rule, other: Rule) -> bool:
    """Whether people who satisfy `rule` satisfy `other` too."""
    return (
        set(rule.roles) <= set(other.roles)
        and rule.approvals >= other.approvals
        and rule.self_approval <= other.self_approval
    )


class Verdicts:
    """`rules` has the result of each rule that can decide a call of this action.

    A call is `admitted` if its arguments and attributes fit the desk, and Cedar can hold its
    numbers. The gateway denies any other, whatever the rules say.

    `origin` stands in for the call's, and `more` is added to the totals of these limits.
    """

    def __init__(
        self,
        call: Call,
        policy: Policy,
        *,
        origin: Term = None,
        more: Mapping[str, Term] | None = None,
    ) -> None:
        self.call, self.policy = call, policy
        self._origin, self._more = call.origin if origin is None else origin, more or {}
        self._needs: list[Term] = []
        self._refusals: list[Term] = []
        self._has_its_shape = TRUE
        user, tool = self._user(), policy.bundle.tools.get(call.action)
        if call.command:
            resource, context = Entity("Desk", constant("desk")), self._command()
        else:
            resource = Entity("Tool", constant(call.action))
            context = self._tool_call(tool) if tool else {}
        self.admitted = all_of(self._needs) if tool or call.command else FALSE
        variables = {
            "principal": Entity("User", call.id),
            "action": Entity("Action", constant(call.action)),
            "resource": resource,
            "context": _record(context),
        }
        self._inputs = self._describe_inputs(tool)
        self._evaluator = Evaluator(call.space, variables, user, self._inputs)
        self.rules = {
            name: self.evaluate(rule)
            for name, rule in policy.rules.parsed.items()
            if may_cover(rule, call.action) and name not in policy.rules.observed
        }

    def evaluate(self, rule: Node) -> Result:
        result = self._evaluator.rule(rule)
        if self._has_its_shape is TRUE:
            return result
        space, gap = self.call.space, "an argument that need not have the type that rules expect"
        unknown = space.shared(
            (self._inputs, json.dumps(rule)), lambda: (space.unknown(gap), space.unknown(gap))
        )
        return Result(*(z3.If(self._has_its_shape, result[n], unknown[n]) for n in (0, 1)))

    def gives(self, without: Collection[str] = ()) -> dict[Ruling, Term]:
        """When the verdict is each of the three, if the rules in `without` are taken away."""
        matches: dict[str, list[Term]] = {"permit": [], "forbid": [], "ask": []}
        failures = []
        for name, (matched, fails) in self.rules.items():
            if name not in without:
                effect = self.policy.rules.parsed[name]["effect"]
                matches["ask" if name in self.policy.rules.risks else effect].append(matched)
                failures.append(fails)
        stopped = either(*self._refusals, *failures, *matches["forbid"])
        passes = both(self.admitted, any_of(matches["permit"]), negated(stopped))
        held = any_of(matches["ask"])
        allowed = both(passes, negated(held))
        asked = FALSE if self.call.command else both(passes, held)
        return {"DENY": negated(either(allowed, asked)), "ASK": asked, "ALLOW": allowed}

    def holds(self, without: Collection[str] = ()) -> list[tuple[Rule, Term]]:
        """Each risk rule, and when it matches."""
        risks = self.policy.rules.risks
        names = [name for name in self.rules if name in risks and name not in without]
        return [(risks[name], self.rules[name].value) for name in names]

    def _user(self) -> Record:
        call, attributes = self.call, {}
        for name, kind in self.policy.bundle.attributes.items():
            data, shape = call.attributes.field(name), SHAPES[kind]
            self._needs.append(implies(data.is_given, fits(data, schema_of(shape, bounded=True))))
            attributes[name] = (data.is_given, seen_as(data, shape))
        roles = Set([(TRUE, call.roles)])
        return _record(
            {"id": call.id, "tenant": call.tenant, "roles": roles, "attributes": Record(attributes)}
        )

    def _command(self) -> dict[str, Value]:
        call = self.call
        call.bound_command(self.policy)
        if call.command in FOR_PEOPLE:
            self._refusals += map(call.roles.has, map(constant, self.policy.bundle.model_roles))
        return {"kind": call.kind, "tool": call.tool, "own": call.own}

    def _tool_call(self, tool: Signature) -> dict[str, Value]:
        call = self.call
        facts = {
            name: seen_as(call.fact(name, fact.type), SHAPES[fact.type])
            for name, fact in tool.facts.items()
        }
        arguments, totals = self._arguments(tool), {}
        for name, stored, limit in tool.stored_limits(call.action):
            if limit.sum is None:
                amount = constant(1)
            elif limit.sum in facts:
                amount = facts[limit.sum]
                self._refusals.append(amount < 0)
            else:
                amount = call.arguments.field(limit.sum).scalar("integer")
            totals[name] = call.total_before(stored) + self._more.get(name, 0) + amount
            self._needs.append(in_64_bits(totals[name]))
        return {
            "args": arguments,
            "totals": _record(totals),
            "facts": _record(facts),
            "read_only": constant(tool.read_only),
            "origin": self._origin,
        }

    def _arguments(self, tool: Signature) -> Value:
        given, reader = self.call.arguments, Arguments(tool, self.policy.bundle.format)
        valid = fits(given, tool.arguments)
        needed = self.policy.rules.decisive_reads[self.call.action]
        self._needs.append(valid)
        typed = [constant(not _has_escape(reader.shape))]
        for name, shape in reader.shape.fields.items():
            data, nulls = given.field(name), not reader.for_rules({name: None}, needed)
            has_type = fits(data, schema_of(shape, nulls=nulls))
            typed.append(either(data.is_a("absent"), has_type))
            if reader.for_rules({name: 0}, needed) and _has_integer(shape):
                bounded = schema_of(shape, nulls=nulls, bounded=True)
                self._needs.append(implies(has_type, fits(data, bounded)))
        # The types come from the schema, so only an odd one lets a value of another type through.
        space, odd = self.call.space, both(valid, negated(all_of(typed)))
        if not space.shared(("typed", odd.sexpr()), lambda: space.is_impossible(odd)):
            self._has_its_shape = all_of(typed)
        return seen_as(given, reader.shape)

    def _describe_inputs(self, tool: Signature | None) -> str:
        """Equal for two policies only if their rules see the same in every call."""
        seen = tool and (
            Arguments(tool, self.policy.bundle.format).shape.cedar(),
            {name: limit.sum for name, limit in tool.limits.items()},
            {name: fact.type for name, fact in tool.facts.items()},
            tool.read_only,
        )
        return repr((self.policy.bundle.attributes, seen, self._origin, self._more))


def needs_less(holds: list[tuple[Rule, Term]], before: list[tuple[Rule, Term]]) -> Term:
    """When a rule of `before` matches, and no rule of `holds` that matches demands as much."""
    return any_of(
        both(matched, negated(any_of(m for other, m in holds if demands_as_much(other, rule))))
        for rule, matched in before
    )


def is_looser(new: dict[Ruling, Term], old: dict[Ruling, Term]) -> Term:
    return either(both(old["DENY"], negated(new["DENY"])), both(old["ASK"], new["ALLOW"]))


def _record(fields: dict[str, Value]) -> Record:
    return Record({name: (TRUE, value) for name, value in fields.items()})


def _parts(shape: Shape) -> list[Shape]:
    inner = [shape.element] if shape.element else shape.fields.values()
    return [shape, *(part for each in inner for part in _parts(each))]


def _has_integer(shape: Shape) -> bool:
    return any(part.kind == "Long" for part in _parts(shape))


def _has_escape(shape: Shape) -> bool:
    return any(part.fields.keys() & _ESCAPES for part in _parts(shape))
