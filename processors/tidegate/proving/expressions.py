"""Cedar's evaluation of a rule in its JSON form, as formulas: whether it matches, and whether it
fails. A failure matters as much as a match, because it denies the call.
"""

import json
import operator
from collections.abc import Hashable
from itertools import groupby
from typing import Any, NamedTuple

import z3

from tidegate.core.policy.names import Node
from tidegate.proving import values
from tidegate.proving.space import Space
from tidegate.proving.terms import (
    ANY_TEXT,
    FALSE,
    TRUE,
    Term,
    UntranslatedError,
    any_of,
    both,
    constant,
    either,
    in_64_bits,
    joined,
    negated,
)
from tidegate.proving.values import Entity, Record, Set, Value

_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "neg": operator.neg,
}
_OF_SETS = {"containsAll": values.contains_all, "containsAny": values.contains_any}


class Result(NamedTuple):
    """`value` means nothing where the expression `fails`. It is None if that is everywhere."""

    value: Value
    fails: Term = FALSE


_FAILURE = Result(None, TRUE)


class Evaluator:
    """`inputs` is equal for two evaluators only if their variables have the same values."""

    def __init__(
        self, space: Space, variables: dict[str, Value], user: Record, inputs: Hashable
    ) -> None:
        self._space, self._variables, self._user, self._inputs = space, variables, user, inputs

    def rule(self, rule: Node) -> Result:
        tests = [_scope(name, rule[name]) for name in ("action", "resource", "principal")]
        for condition in rule["conditions"]:
            body = condition["body"]
            tests.append(body if condition["kind"] == "when" else {"!": {"arg": body}})
        holds, fails = self._chain(tests, until=False)
        return Result(both(holds, negated(fails)), fails)

    def _chain(self, tests: list[Node], *, until: bool) -> Result:
        """Cedar stops at the first test that decides, so a later one cannot fail."""
        goes_on, failures = TRUE, []
        for test in tests:
            if goes_on is FALSE:
                break
            holds, fails = self._test(test)
            failures.append(both(goes_on, fails))
            goes_on = both(goes_on, negated(holds) if until else holds)
        return Result(negated(goes_on) if until else goes_on, any_of(failures))

    def _test(self, node: Node) -> Result:
        ((name, body),) = node.items()
        if name in ("&&", "||"):
            tests = []
            while name in node:  # A chain nests to the left, as deep as it is long.
                tests.append(node[name]["right"])
                node = node[name]["left"]
            return self._chain([node, *reversed(tests)], until=name == "||")
        if name == "!":
            holds, fails = self._test(body["arg"])
            return Result(negated(holds), fails)
        result: Result = self._space.shared(
            (self._inputs, json.dumps(node)), lambda: self._simple_test(node)
        )
        return result

    def _simple_test(self, node: Node) -> Result:
        try:
            value, fails = self._evaluate(node)
        except UntranslatedError as gap:
            return Result(
                self._space.unknown(str(gap)), self._space.unknown(str(gap), likely=False)
            )
        if not z3.is_bool(value):
            return Result(FALSE, TRUE)
        value = z3.simplify(value)
        return Result(TRUE if z3.is_true(value) else FALSE if z3.is_false(value) else value, fails)

    def _evaluate(self, node: Node) -> Result:
        ((name, body),) = node.items()
        match name:
            case "Value":
                return Result(_literal(body))
            case "Var":
                return Result(self._variables[body])
            case "&&" | "||" | "!":
                return self._test(node)
            case "if-then-else":
                holds, fails = self._test(body["if"])
                a = _FAILURE if holds is FALSE else self._evaluate(body["then"])
                b = _FAILURE if holds is TRUE else self._evaluate(body["else"])
                fails = either(fails, both(holds, a.fails), both(negated(holds), b.fails))
                return Result(values.chosen(holds, a.value, b.value), fails)
            case "is" if "in" in body:
                of_type = {"is": {"left": body["left"], "entity_type": body["entity_type"]}}
                inside = {"in": {"left": body["left"], "right": body["in"]}}
                return self._chain([of_type, inside], until=False)
            case "Set":
                operands = body
            case "Record":
                operands = list(body.values())
            case _ if isinstance(body, list):
                raise UntranslatedError(f"the function {name}")
            case _:
                operands = [body[side] for side in ("left", "right", "arg") if side in body]
        results = [self._evaluate(each) for each in operands]
        if any(each.value is None for each in results):
            return _FAILURE
        value, fails = self._apply(name, body, [each.value for each in results])
        return Result(value, either(fails, *(each.fails for each in results)))

    def _apply(self, name: str, body: Any, operands: list[Value]) -> Result:
        space = self._space
        values.refuse_opaque(*operands)
        match name, operands:
            case "Set", _:
                return Result(Set([(TRUE, each) for each in operands]))
            case "Record", _:
                return Result(Record({n: (TRUE, v) for n, v in zip(body, operands, strict=True)}))
            case "." | "has", [Record() | Entity() as owner] if isinstance(body["attr"], str):
                there, value = self._attribute(owner, body["attr"])
                return Result(there) if name == "has" else Result(value, negated(there))
            case "==" | "!=", [a, b]:
                same = values.equal(space, a, b)
                return Result(same if name == "==" else negated(same))
            case "<" | "<=" | ">" | ">=", _ if all(map(z3.is_int, operands)):
                return Result(_ORDER[name](*operands))
            case "+" | "-" | "*" | "neg", _ if all(map(z3.is_int, operands)):
                number = _ARITHMETIC[name](*operands)
                return Result(number, negated(in_64_bits(number)))
            case "like", [text] if z3.is_string(text):
                return Result(z3.InRe(text, _wildcards(body["pattern"])))
            case "is", [Entity() as entity]:
                return Result(constant(entity.type == body["entity_type"]))
            # No entity has parents, so each is only in itself.
            case "in", [Entity() as entity, Entity() as other]:
                return Result(values.equal(space, entity, other))
            case "in", [Entity() as entity, Set(parts) as whole] if all(
                isinstance(part, Entity) for _, part in parts
            ):
                return Result(values.contains(space, whole, entity))
            case "contains", [Set() as whole, value]:
                return Result(values.contains(space, whole, value))
            case "containsAll" | "containsAny", [Set() as a, Set() as b]:
                return Result(_OF_SETS[name](space, a, b))
            case "isEmpty", [Set() as whole]:
                return Result(values.every(space, whole, lambda _: FALSE))
        raise UntranslatedError(f"this use of `{name}`")

    def _attribute(self, owner: Record | Entity, name: str) -> tuple[Term, Value]:
        if isinstance(owner, Record):
            return owner.fields.get(name, (FALSE, None))
        # The principal is the only entity that Cedar is given.
        there, value = self._attribute(self._user, name)
        principal = self._variables["principal"]
        is_known = TRUE if owner is principal else values.equal(self._space, owner, principal)
        return both(is_known, there), value


def _literal(value: Any) -> Value:
    match value:
        case bool() | int() | str():
            return constant(value)
        case {"__entity": {"type": kind, "id": name}}:
            return Entity(kind, constant(name))
    raise UntranslatedError("this kind of literal")


def _scope(variable: str, scope: Node) -> Node:
    """A rule's scope as the condition that it stands for."""

    def entities(holder: Node) -> Node:
        if "entity" in holder:
            return {"Value": {"__entity": holder["entity"]}}
        return {"Set": [{"Value": {"__entity": each}} for each in holder["entities"]]}

    left = {"left": {"Var": variable}}
    if scope["op"] == "All":
        return {"Value": True}
    if scope["op"] == "is":
        inside = {"in": entities(scope["in"])} if "in" in scope else {}
        return {"is": left | {"entity_type": scope["entity_type"]} | inside}
    return {scope["op"]: left | {"right": entities(scope)}}


def _wildcards(pattern: list[Any]) -> Term:
    return joined(
        [
            ANY_TEXT if wild else z3.Re(constant("".join(part["Literal"] for part in parts)))
            for wild, parts in groupby(pattern, lambda part: part == "Wildcard")
        ]
    )
