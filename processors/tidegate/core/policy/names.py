"""What a rule names, and whether it is there.

To Cedar, `has` is simply false for a name that its schema lacks, and so is a comparison with a
value that cannot occur. A `forbid` would then load and never match. So each rule's JSON form is
walked once for each action in its scope, with all that is known before a call arrives.

A name must be there for at least one action that reaches it, and unreadable for none. A condition
on the action or the resource narrows the scope, wherever in the rule it stands.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tidegate.core.policy.mistakes import Place, Use, first_problem
from tidegate.core.policy.schema import Vocabulary
from tidegate.core.policy.shapes import record

Node = dict[str, Any]
_ARGUMENTS = ("context", "args")
_FACTS = ("context", "facts")
_ABOUT_NO_REQUEST = ("command:pause", "command:resume")


class Survey(NamedTuple):
    """`reads` gives, by tool, the arguments that the rule reads, and `facts` its facts."""

    problem: str | None
    reads: dict[str, set[str]]
    facts: dict[str, set[str]]


class _Entity(NamedTuple):
    type: str
    id: str


class _Lacking:
    """False, because a name is not there. Unlike a plain False, it does not narrow the scope."""


_LACKING = _Lacking()
# All that an expression may stand for: places, entities, and literals, among them records (dicts
# of meanings) and sets (lists of meanings). None stands for any value.
Meanings = list[Any]


def survey(rule: Node, vocabulary: Vocabulary) -> Survey:
    uses: list[Use] = []
    reads, facts, may_match = {}, {}, False
    for action in vocabulary.contexts:
        if may_cover(rule, action) and _covers_resource(rule, vocabulary.resource(action)):
            walk = _Walk(vocabulary, action)
            may_match |= walk.conditions(rule["conditions"]) not in ([False], [_LACKING])
            uses += walk.uses
            if action in vocabulary.tools:
                reads[action], facts[action] = walk.reads, walk.facts
    problem = _unknown_entity(rule, vocabulary) or first_problem(uses)
    if not (problem or may_match or _may_be_idle(rule, vocabulary)):
        problem = "no tool or command fits both its scope and its conditions, so it never matches"
    return Survey(problem, reads, facts)


def _may_be_idle(rule: Node, vocabulary: Vocabulary) -> bool:
    """A rule may be switched off by hand, or wait for the desk's first tool or first write."""
    parts = list(nodes(rule["conditions"]))
    comparisons = [node[sign] for node in parts for sign in ("==", "!=") if sign in node]
    # The `true` of `context.own == true` is no switch.
    compared = {id(side) for comparison in comparisons for side in comparison.values()}
    return not vocabulary.tools or any(
        (isinstance(node.get("Value"), bool) and id(node) not in compared)
        or node.get("attr") == "read_only"
        for node in parts
    )


def may_cover(rule: Node, action: str) -> bool:
    """Actions have no parents, so a scope that names some covers no other."""
    scope = rule["action"]
    named = [scope["entity"]] if "entity" in scope else scope.get("entities")
    return named is None or any(each["id"] == action for each in named)


def nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(child)


def _covers_resource(rule: Node, resource: dict[str, str]) -> bool:
    scope = rule["resource"]
    named = scope.get("in", scope).get("entity", resource)
    return bool(named == resource and scope.get("entity_type") in (None, resource["type"]))


def _unknown_entity(rule: Node, vocabulary: Vocabulary) -> str | None:
    known = {"Tool": [*vocabulary.tools], "Desk": ["desk"], "Action": [*vocabulary.contexts]}
    for node in nodes([rule["action"], rule["resource"], rule["conditions"]]):
        match node:
            case {"type": str(kind), "id": str(name)} if name not in known.get(kind, [name]):
                return f'there is no {kind}::"{name}". Use one of: {", ".join(known[kind])}'
    return None


class _Walk:
    """One rule's conditions, for one action."""

    def __init__(self, vocabulary: Vocabulary, action: str) -> None:
        self.uses: list[Use] = []
        self.reads: set[str] = set()
        self.facts: set[str] = set()
        self._action, self._tool = action, vocabulary.tools.get(action)
        self._context = vocabulary.contexts[action]
        self._principal = Place(("principal",), vocabulary.principal)
        self._variables = {
            "principal": self._principal,
            "action": _Entity("Action", action),
            "resource": _Entity(**vocabulary.resource(action)),
            "context": Place(("context",), self._context),
        }

    def conditions(self, conditions: list[Node]) -> Meanings:
        tests = [
            c["body"] if c["kind"] == "when" else {"!": {"arg": c["body"]}} for c in conditions
        ]
        return self._chain("&&", tests)

    def _meanings(self, node: Node) -> Meanings:
        ((operator, body),) = node.items()
        match operator:
            case "Value":
                return [_Entity(**body["__entity"]) if isinstance(body, dict) else body]
            case "Var":
                return [self._variables[body]]
            case "Record":
                return [{name: self._operand(each) for name, each in body.items()}]
            case "Set":
                return [[meaning for each in body for meaning in self._operand(each)]]
            case "." | "has":
                return self._attribute(operator, body)
            case "&&" | "||":
                return self._chain(operator, _terms(operator, node))
            case "!":
                truth = _truth(self._meanings(body["arg"]))
                return [None if truth is None else not truth]
            case "if-then-else":
                truth = _truth(self._meanings(body["if"]))
                taken = ["then", "else"] if truth is None else ["then" if truth else "else"]
                return [meaning for branch in taken for meaning in self._meanings(body[branch])]
            case "hasTag" | "getTag":
                self.uses.append(Use(id(body), self._action, "tag", self._principal, "", False))
                return [None]
        if isinstance(body, list):  # an extension function, such as ip("10.0.0.1")
            body = {str(index): each for index, each in enumerate(body)}
        operands = {key: self._operand(v) for key, v in body.items() if isinstance(v, dict)}
        self._compare(operator, body, operands.get("left", []), operands.get("right", []))
        truths = [_truth(each) for each in operands.values()]
        if operator in ("==", "!=") and None not in truths:
            return [(truths[0] == truths[1]) == (operator == "==")]
        return [_about_entities(operator, body, operands)]

    def _operand(self, node: Node) -> Meanings:
        """A value that is used whole. If it holds the arguments, the rule may read them all."""
        meanings = self._meanings(node)
        whole = {each.path for each in meanings if isinstance(each, Place)}
        if self._tool and whole & {("context",), _ARGUMENTS}:
            self.reads |= self._context.fields["args"].fields.keys()
        if self._tool and whole & {("context",), _FACTS}:
            self.facts |= self._tool.facts.keys()
        return meanings

    def _chain(self, operator: str, terms: list[Node]) -> Meanings:
        decisive, start, results = operator == "||", len(self.uses), []
        for term in terms:
            results.append(self._meanings(term))
            if _truth(results[-1]) is decisive:
                del self.uses[start:]  # For this action, the other terms do not matter.
                return [decisive]
        if all(_truth(result) is not None for result in results):
            return [not decisive]
        false = [result in ([False], [_LACKING]) for result in results]
        return [_LACKING if (all(false) if decisive else any(false)) else None]

    def _attribute(self, operator: str, body: Node) -> Meanings:
        found = self._meanings(body["left"])
        path = body["attr"] if isinstance(body["attr"], list) else [body["attr"]]
        for name in path:
            found = [each for owner in found for each in self._field(id(body), owner, name)]
        return found if operator == "." else [None if found else _LACKING]

    def _field(self, node: int, owner: Any, name: str) -> Meanings:
        if isinstance(owner, dict):
            if name in owner:
                return list(owner[name])
            owner = Place(("a record in the rule",), record({}))
        elif isinstance(owner, _Entity):
            nothing = Place((f"the {owner.type.lower()}",), record({}))
            owner = self._principal if owner.type == "User" else nothing
        if not isinstance(owner, Place):
            return [None]
        shape = owner.shape.fields.get(name)
        self.uses.append(Use(node, self._action, "name", owner, name, shape is not None))
        if shape is None:
            return []
        if owner.path == _ARGUMENTS:
            self.reads.add(name)
        if owner.path == _FACTS:
            self.facts.add(name)
        if self._tool and (*owner.path, name) == ("context", "read_only"):
            return [self._tool.read_only]
        if self._action in _ABOUT_NO_REQUEST and (*owner.path, name) == ("context", "own"):
            return [False]
        return [Place((*owner.path, name), shape)]

    def _compare(self, operator: str, body: Node, left: Meanings, right: Meanings) -> None:
        """Note where a value from a fixed list is compared with literals."""
        if operator == "like":
            parts = (".*" if p == "Wildcard" else re.escape(p["Literal"]) for p in body["pattern"])
            pattern = re.compile("".join(parts), re.DOTALL)
            text = "".join("*" if p == "Wildcard" else p["Literal"] for p in body["pattern"])
            for place in _listed(left):
                fits = any(pattern.fullmatch(str(value)) for value in place.shape.values or ())
                self.uses.append(Use(id(body), self._action, "value", place, text, fits))
        elif operator in ("==", "!=", "contains", "containsAny", "containsAll"):
            for one, other in ((left, right), (right, left)):
                literals = _members(other)
                if all(type(each) in (str, int) for each in literals):
                    needs_all = operator in ("==", "!=") or (
                        operator == "containsAll" and one is left
                    )
                    for place in _listed(one):
                        self._compare_with(id(body), place, literals, needs_all=needs_all)

    def _compare_with(
        self, node: int, place: Place, literals: Meanings, *, needs_all: bool
    ) -> None:
        values = place.shape.values or frozenset()
        # A list of choices may name more than one tool's enum has. Tidegate's own lists are whole.
        enough = not needs_all and place.path[:2] == _ARGUMENTS and not values.isdisjoint(literals)
        for each in literals:
            self.uses.append(
                Use(node, self._action, "value", place, each, enough or each in values)
            )


def _terms(operator: str, node: Node) -> list[Node]:
    """`a && b && c` nests to the left, as deep as it is long."""
    terms = []
    while operator in node:
        terms.append(node[operator]["right"])
        node = node[operator]["left"]
    return [node, *reversed(terms)]


def _truth(meanings: Meanings) -> bool | None:
    known = meanings and all(isinstance(m, bool) and m == meanings[0] for m in meanings)
    return bool(meanings[0]) if known else None


def _members(meanings: Meanings) -> Meanings:
    """Each meaning, with a set standing for its elements."""
    members: Meanings = []
    for each in meanings:
        if isinstance(each, Place) and each.shape.element:
            members.append(Place(each.path, each.shape.element))
        else:
            members += each if isinstance(each, list) else [each]
    return members


def _listed(meanings: Meanings) -> list[Place]:
    """The places, if each can hold only values from a list."""
    members = _members(meanings)
    return members if all(isinstance(m, Place) and m.shape.values for m in members) else []


def _about_entities(operator: str, body: Node, operands: dict[str, Meanings]) -> bool | None:
    """The answer to a test of the action or the resource. No entity has parents."""
    if any(len(meanings) != 1 for meanings in operands.values()):
        return None
    sides = {key: _members(meanings) for key, meanings in operands.items()}
    if not all(isinstance(each, _Entity) for side in sides.values() for each in side):
        return None
    if operator == "is" and len(sides["left"]) == 1:
        (entity,) = sides["left"]
        return entity.type == body["entity_type"] and entity in sides.get("in", [entity])
    if operator in ("==", "!="):
        return (set(sides["left"]) == set(sides["right"])) == (operator == "==")
    if operator in ("in", "contains", "containsAny"):
        return not set(sides["left"]).isdisjoint(sides["right"])
    return None
