"""Cedar rules: parsed once, validated, and evaluated with no error overlooked.

A `forbid` with an `@ask` annotation is a risk rule: it holds a call for a person. All others are
access rules, and only risk rules may read the origin.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import cedarpy
import orjson

from tidegate.core.policy.arguments import Arguments
from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.names import may_cover, nodes, survey
from tidegate.core.policy.schema import Vocabulary
from tidegate.errors import InputError
from tidegate.events.approvals import Rule
from tidegate.events.base import Identity

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|//[^\n]*|\S')
_ANNOTATIONS = {"id", "message", "ask", "self_approval"}
_MOST_ACTIONS = 1024
_MOST_PRINCIPALS = 4096
_KEPT_CHARACTERS = 512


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
    """`reads` gives, by tool, the arguments that some rule reads."""

    def __init__(self, bundle: Bundle, arguments: dict[str, Arguments], *, strict: bool) -> None:
        self.reads: dict[str, set[str]] = {tool: set() for tool in bundle.tools}
        self.risks: dict[str, Rule] = {}
        self.messages: dict[str, str] = {}
        self._forbids: set[str] = set()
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
                # With every rule a permit, one evaluation names all that match.
                parsed[name] = rule | {"effect": "permit"}
        self._parsed = parsed
        self._set_for = lru_cache(_MOST_ACTIONS)(self._slice)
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
        for tool, names in surveyed.reads.items():
            self.reads[tool] |= names
        if errors := cedarpy.validate_policies(statement, vocabulary.cedar_schema).errors:
            problem = re.sub(r"^for policy `\w+`, ", "", errors[0].error)
            raise ValueError(f"rule {name}: {problem}")
        if notes.get("message"):
            self.messages[name] = notes["message"]
        if risk:
            self.risks[name] = _risk_rule(name, rule["effect"], notes)
        elif "self_approval" in notes:
            raise ValueError("@self_approval needs @ask")
        elif rule["effect"] == "forbid":
            self._forbids.add(name)
        return name, rule

    def _slice(self, action: str) -> cedarpy.PolicySet:
        """Cedar pays for every rule in a set, even one whose scope names other actions."""
        rules = {name: rule for name, rule in self._parsed.items() if may_cover(rule, action)}
        return cedarpy.PolicySet.from_json_str(
            json.dumps({"staticPolicies": rules, "templates": {}, "templateLinks": []})
        )

    def match(
        self, who: Identity, action: dict[str, str], resource: dict[str, str], context: Any
    ) -> Matches:
        user = {"type": "User", "id": who.id}
        attrs = {
            "id": who.id,
            "tenant": who.tenant or "",
            "roles": who.roles,
            "attributes": who.attributes,
        }
        try:
            entities = orjson.dumps([{"uid": user, "attrs": attrs, "parents": []}]).decode()
            facts = orjson.dumps(context).decode()
        except orjson.JSONEncodeError:  # a running total past 64 bits
            return Matches([], [], [], broken=True)
        request = {"principal": user, "action": action, "resource": resource, "context": facts}
        known = _parsed_entities(entities) if len(entities) <= _KEPT_CHARACTERS else entities
        diagnostics = cedarpy.is_authorized(request, self._set_for(action["id"]), known).diagnostics
        # Cedar skips a rule that errors, and that rule may be the one that forbids.
        matches = Matches([], [], [], broken=bool(diagnostics.errors))
        for name in sorted(diagnostics.reasons):
            if name in self.risks:
                matches.risks.append(name)
            else:
                (matches.forbids if name in self._forbids else matches.permits).append(name)
        return matches


@lru_cache(_MOST_PRINCIPALS)
def _parsed_entities(text: str) -> cedarpy.Entities | str:
    """Keyed by all that a rule can read of a principal, so a changed role is never missed."""
    try:
        return cedarpy.Entities.from_json_str(text)
    except ValueError:
        return text  # The evaluation then reports the error, which denies.


def _risk_rule(name: str, effect: str, notes: dict[str, Any]) -> Rule:
    roles = (notes["ask"] or "").replace(",", " ").split()
    if effect != "forbid" or not roles:
        raise ValueError('write a risk rule as @ask("role, other_role") forbid (...)')
    if notes.get("self_approval") is not None:
        raise ValueError("@self_approval takes no value")
    return Rule(
        id=name,
        message=notes.get("message") or f"The rule {name} needs a person's approval.",
        roles=roles,
        self_approval="self_approval" in notes,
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
