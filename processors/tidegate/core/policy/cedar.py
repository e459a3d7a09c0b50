"""Asking Cedar which rules match, once for all the calls that those rules cannot tell apart."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

import cedarpy
import orjson

from tidegate.core.policy.footprint import Footprint
from tidegate.core.policy.names import Node
from tidegate.events.base import Identity

_MOST_PRINCIPALS = 4096
_MOST_ANSWERS = 1024
_KEPT_CHARACTERS = 512


class Question(NamedTuple):
    """What Cedar is asked."""

    who: Identity
    action: str
    resource: dict[str, str]
    context: dict[str, Any]


class Answer(NamedTuple):
    """The ids of the rules that match, in order, and whether any could not be evaluated."""

    matched: tuple[str, ...]
    broken: bool


class RuleSet:
    """Rules for one action, which also fixes the resource."""

    def __init__(self, rules: dict[str, Node]) -> None:
        # With every rule a permit, one evaluation names all that match.
        permits = {name: rule | {"effect": "permit"} for name, rule in rules.items()}
        self._rules = cedarpy.PolicySet.from_json_str(
            json.dumps({"staticPolicies": permits, "templates": {}, "templateLinks": []})
        )
        self._footprint = Footprint(rules.values())
        self._answers: dict[bytes, Answer] = {}

    def evaluate(self, question: Question) -> Answer:
        footprint = self._footprint.of(_attributes(question.who), question.context)
        if footprint is None or len(footprint) > _KEPT_CHARACTERS:
            return self.ask_cedar(question)
        if (answer := self._answers.get(footprint)) is None:
            answer = self.ask_cedar(question)
            # The fault may lie in a value that no rule reads, and must not deny others' calls.
            if not answer.broken:
                if len(self._answers) >= _MOST_ANSWERS:
                    self._answers.clear()
                self._answers[footprint] = answer
        return answer

    def ask_cedar(self, question: Question) -> Answer:
        who, action, resource, context = question
        user = {"type": "User", "id": who.id}
        entity = {"uid": user, "attrs": _attributes(who), "parents": []}
        try:
            entities, text = orjson.dumps([entity]).decode(), orjson.dumps(context).decode()
        except orjson.JSONEncodeError:  # a running total past 64 bits
            return Answer((), broken=True)
        named = {"type": "Action", "id": action}
        request = {"principal": user, "action": named, "resource": resource, "context": text}
        known = _parsed_entities(entities) if len(entities) <= _KEPT_CHARACTERS else entities
        diagnostics = cedarpy.is_authorized(request, self._rules, known).diagnostics
        return Answer(tuple(sorted(diagnostics.reasons)), bool(diagnostics.errors))


def _attributes(who: Identity) -> dict[str, Any]:
    return {
        "id": who.id,
        "tenant": who.tenant or "",
        "roles": who.roles,
        "attributes": who.attributes,
    }


@lru_cache(_MOST_PRINCIPALS)
def _parsed_entities(text: str) -> cedarpy.Entities | str:
    """Keyed by all that a rule can read of a principal, so a changed role is never missed."""
    try:
        return cedarpy.Entities.from_json_str(text)
    except ValueError:
        return text  # The evaluation then reports the error, which denies.
