"""Cedar rules: parsed once, validated, and evaluated with no error overlooked.

A `forbid` with an `@ask` annotation is a risk rule: it holds a call for a person. All others are
access rules, and only risk rules may read the origin. A `forbid` with `@observe` decides nothing,
and is evaluated apart from the others.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import cedarpy

from tidegate.core.policy.arguments import Arguments
from tidegate.core.policy.assuming import assuming
from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.cedar import Question, RuleSet
from tidegate.core.policy.names import Node, may_cover, nodes, survey
from tidegate.core.policy.schema import Vocabulary
from tidegate.errors import InputError
from tidegate.events.approvals import Rule

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|//[^\n]*|\S')
_ANNOTATIONS = {"id", "message", "ask", "self_approval", "approvals", "observe"}
_MOST_APPROVALS = 8
_MOST_ACTIONS = 1024


class Matches(NamedTuple):
    """The ids of the rules that a request satisfied. `broken`: a rule could not be evaluated."""

    permits: list[str]
    forbids: list[str]
    risks: list[str]
    broken: bool

    @property
    def allowed(self) -> bool:
        return bool(self.permits) and not self.forbids and not self.broken


class Rules:
    """`reads` gives, by tool, the arguments that some rule reads, and `decisive_reads` leaves
    out those of `@observe` rules. `parsed` has each rule in Cedar's JSON form.
    """

    def __init__(self, bundle: Bundle, arguments: dict[str, Arguments], *, strict: bool) -> None:
        self.reads: dict[str, set[str]] = {tool: set() for tool in bundle.tools}
        self.decisive_reads: dict[str, set[str]] = {tool: set() for tool in bundle.tools}
        self.risks: dict[str, Rule] = {}
        self.messages: dict[str, str] = {}
        self._forbids: set[str] = set()
        self.observed: set[str] = set()
        self._facts: dict[str, dict[str, set[str]]] = {}
        self._strict = strict
        self._vocabularies = {
            risk: Vocabulary(bundle, arguments, with_origin=risk) for risk in (False, True)
        }
        parsed: dict[str, Any] = {}
        for file, text in bundle.files.items():
            for line, statement in _statements(text):
                try:
                    name, rule = self._parse(statement)
                    if name in parsed:
                        raise ValueError(f'another rule has @id("{name}")')
                except ValueError as error:
                    raise InputError(f"{file}, line {line}: {error}") from None
                parsed[name] = rule
        self.parsed = parsed
        self._deciding = lru_cache(_MOST_ACTIONS)(self._deciding_set)
        self._hopeful = lru_cache(_MOST_ACTIONS)(self._hopeful_set)
        self._certain = lru_cache(_MOST_ACTIONS)(self._certain_set)
        self._watching = lru_cache(_MOST_ACTIONS)(self._watching_sets)
        self.literals = sorted(
            {node["Value"] for node in nodes(parsed) if isinstance(node.get("Value"), str)}
        )

    def _parse(self, statement: str) -> tuple[str, dict[str, Any]]:
        found = json.loads(cedarpy.policies_to_json_str(statement))["staticPolicies"]
        if not found:
            raise ValueError("templates are not supported")
        (rule,) = found.values()
        notes = rule.get("annotations", {})
        if unknown := notes.keys() - _ANNOTATIONS:
            raise ValueError(f"unknown annotation @{min(unknown)}; use {sorted(_ANNOTATIONS)}")
        if not (name := notes.get("id")):
            raise ValueError('the rule needs an @id("name"), by which approvals and audit know it')
        risk = "ask" in notes
        if not risk and _reads_origin(rule):
            raise ValueError("only a rule with @ask may read context.origin")
        vocabulary = self._vocabularies[risk]
        surveyed = survey(rule, vocabulary)
        if self._strict and surveyed.problem:
            raise ValueError(f"rule {name}: {surveyed.problem}")
        self._facts[name] = surveyed.facts
        for tool, names in surveyed.reads.items():
            self.decisive_reads[tool] |= set() if "observe" in notes else names
            self.reads[tool] |= names
        if errors := cedarpy.validate_policies(statement, vocabulary.cedar_schema).errors:
            problem = re.sub(r"^for policy `\w+`, ", "", errors[0].error)
            raise ValueError(f"rule {name}: {problem}")
        if notes.get("message"):
            self.messages[name] = notes["message"]
        if risk:
            self.risks[name] = _risk_rule(name, rule["effect"], notes)
        elif stray := notes.keys() & {"self_approval", "approvals"}:
            raise ValueError(f"@{min(stray)} needs @ask")
        elif rule["effect"] == "forbid":
            self._forbids.add(name)
        if "observe" in notes:
            if rule["effect"] != "forbid" or notes["observe"] is not None:
                raise ValueError("write @observe, with no value, on a forbid")
            if not surveyed.facts:
                raise ValueError("@observe is for rules about tools, and this one covers no tool")
            self.observed.add(name)
        return name, rule

    def facts_read(self, tool: str, rules: Iterable[str]) -> set[str]:
        """The facts of a tool that these rules read. A rule that is not here reads none."""
        return {fact for name in rules for fact in self._facts.get(name, {}).get(tool, ())}

    def match(self, question: Question) -> Matches:
        return self._sorted(*self._deciding(question.action).evaluate(question))

    def must_match(self, question: Question, unknown: frozenset[str]) -> Matches:
        """The rules that match whatever the totals and the `unknown` facts are."""
        return self._sorted(*self._certain(question.action, unknown).evaluate(question))

    def _sorted(self, matched: Iterable[str], broken: bool) -> Matches:
        # Cedar skips a rule that errors, and that rule may be the one that forbids.
        matches = Matches([], [], [], broken)
        for name in matched:
            if name in self.risks:
                matches.risks.append(name)
            else:
                (matches.forbids if name in self._forbids else matches.permits).append(name)
        return matches

    def could_permit(self, question: Question, unknown: frozenset[str]) -> bool:
        """Whether a `permit` could match, whatever the totals and the `unknown` facts are."""
        matched, broken = self._hopeful(question.action, unknown).evaluate(question)
        return bool(matched) or broken

    def observe(self, question: Question) -> tuple[list[str], list[str]]:
        """The `@observe` rules that match, and those that cannot be evaluated."""
        results = {name: one.evaluate(question) for name, one in self._watching(question.action)}
        matched = [name for name, (found, _) in results.items() if found]
        return matched, [name for name, (_, broken) in results.items() if broken]

    def _covering(self, action: str, *, observed: bool = False) -> dict[str, Node]:
        """Cedar pays for every rule in a set, even one whose scope names other actions."""
        return {
            name: rule
            for name, rule in self.parsed.items()
            if may_cover(rule, action) and (name in self.observed) == observed
        }

    def _deciding_set(self, action: str) -> RuleSet:
        return RuleSet(self._covering(action))

    def _hopeful_set(self, action: str, unknown: frozenset[str]) -> RuleSet:
        rules = self._covering(action).items()
        permits = {name: rule for name, rule in rules if rule["effect"] == "permit"}
        return RuleSet({n: assuming(r, unknown, matches=True) for n, r in permits.items()})

    def _certain_set(self, action: str, unknown: frozenset[str]) -> RuleSet:
        rules = self._covering(action).items()
        return RuleSet({name: assuming(rule, unknown, matches=False) for name, rule in rules})

    def _watching_sets(self, action: str) -> list[tuple[str, RuleSet]]:
        """One set each, so that an error is known to be that rule's."""
        rules = sorted(self._covering(action, observed=True).items())
        return [(name, RuleSet({name: rule})) for name, rule in rules]


def _risk_rule(name: str, effect: str, notes: dict[str, Any]) -> Rule:
    roles = (notes["ask"] or "").replace(",", " ").split()
    if effect != "forbid" or not roles:
        raise ValueError('write a risk rule as @ask("role, other_role") forbid (...)')
    if notes.get("self_approval") is not None:
        raise ValueError("@self_approval takes no value")
    approvals = notes.get("approvals", "1")
    if approvals not in map(str, range(1, _MOST_APPROVALS + 1)):
        raise ValueError(f'write @approvals("2"), with a number from 1 to {_MOST_APPROVALS}')
    return Rule(
        id=name,
        message=notes.get("message") or f"The rule {name} needs a person's approval.",
        roles=roles,
        self_approval="self_approval" in notes,
        approvals=int(approvals),
    )


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each rule with its first line, since Cedar's own errors give no place."""
    start = None
    for token in _TOKEN.finditer(text):
        if start is None and not token[0].startswith("//"):
            start = token.start()
        if start is not None and token[0] == ";":
            yield text.count("\n", 0, start) + 1, text[start : token.end()]
            start = None
    if start is not None:
        yield text.count("\n", 0, start) + 1, text[start:]


def _reads_origin(rule: dict[str, Any]) -> bool:
    """The schema alone would let `context has origin` through, as a test that is never true."""
    return any(
        node.get("left") == {"Var": "context"} and node.get("attr") in ("origin", ["origin"])
        for node in nodes(rule["conditions"])
    )
