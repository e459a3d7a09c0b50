"""A call as rules and the audit log may see it: checked, with its facts, and free text hidden."""

import re
from datetime import datetime
from typing import Any

import jsonschema_rs

from tidegate.core.desk.base import IDENTIFIER
from tidegate.core.desk.schemas import alternatives, is_null
from tidegate.core.policy.arguments import Arguments
from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.facts import FactPlan, scope_of
from tidegate.core.policy.people import People
from tidegate.core.policy.rules import Rules
from tidegate.events import keys
from tidegate.events.audit import VerdictInput
from tidegate.events.base import Identity, Origin, Reason


class Inputs:
    def __init__(
        self, bundle: Bundle, rules: Rules, arguments: dict[str, Arguments], people: People
    ) -> None:
        self._bundle, self._rules, self._people = bundle, rules, people
        tools = bundle.tools
        # By tool: the arguments that a verdict depends on, and those that audit holds in clear.
        self.needed = {name: rules.reads[name] | tools[name].counted_by for name in tools}
        self.recorded = {name: arguments[name].recorded(self.needed[name]) for name in tools}
        self.plans = {
            name: self._plan(name) for name, tool in tools.items() if tool.reads or tool.facts
        }
        self.recorded_facts = {
            name: rules.facts_read(name, rules.parsed)
            | {fact for fact, its in tool.facts.items() if its.type in ("integer", "boolean")}
            for name, tool in tools.items()
        }
        self._validators = {
            name: jsonschema_rs.validator_for(
                tool.arguments, mask="the value", validate_formats=True, offline=True
            )
            for name, tool in tools.items()
        }

    def _plan(self, name: str) -> FactPlan:
        tool, rules = self._bundle.tools[name], self._rules
        decisive = rules.facts_read(name, rules.parsed.keys() - rules.observed) | tool.summed_facts
        return FactPlan(tool, rules.facts_read(name, rules.observed) - decisive)

    def input_of(
        self,
        salt: str,
        *,
        requester: Identity,
        proposer: Identity | None = None,
        tool: str,
        arguments: dict[str, Any],
        origin: Origin,
        deadline: datetime | None = None,
        facts: dict[str, Any] | None = None,
        facts_salt: str | None = None,
    ) -> VerdictInput:
        """`salt` goes to the outbox with the arguments. The facts do not, so they have another."""
        if invalid := self._check_arguments(tool, arguments):
            shown, facts = {"*": keys.text_digest(salt, arguments)}, None
        else:
            recorded = self.recorded[tool]
            shown = {
                name: value if name in recorded else keys.text_digest(salt, value)
                for name, value in arguments.items()
            }
        if facts:
            clear = self.recorded_facts[tool]
            facts = {
                n: v if n in clear else keys.text_digest(facts_salt or salt, v)
                for n, v in facts.items()
            }
        return VerdictInput(
            requester=self._people.visible(requester),
            proposer=proposer and self._people.visible(proposer),
            # A model can write anything in the place of a tool's name.
            tool=tool if re.fullmatch(IDENTIFIER, tool) else keys.text_digest(salt, tool),
            arguments=shown,
            invalid=invalid,
            origin=origin,
            deadline=deadline,
            facts=facts,
        )

    def without_stray_nulls(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Leave out a null that was given for an optional argument whose schema takes none."""
        if None not in arguments.values() or tool not in self._bundle.tools:
            return arguments
        root = self._bundle.tools[tool].arguments

        def is_stray(name: str) -> bool:
            optional = name in root["properties"] and name not in root["required"]
            return optional and not any(map(is_null, alternatives(root["properties"][name], root)))

        return {n: value for n, value in arguments.items() if value is not None or not is_stray(n)}

    def facts_without_reads(
        self, tool: str, arguments: dict[str, Any], who: Identity, now: datetime
    ) -> dict[str, Any] | None:
        """None if the tool has no facts, or needs reads for them."""
        plan = self.plans.get(tool)
        if plan is None or plan.needs_reads or self._check_arguments(tool, arguments):
            return None
        return plan.compute(scope_of(arguments, who, now))

    def _check_arguments(self, tool: str, arguments: dict[str, Any]) -> Reason | None:
        if tool not in self._validators:
            return Reason(code="unknown_tool", message="The desk has no such tool.")
        if self._validators[tool].is_valid(arguments):
            return None
        error = next(self._validators[tool].iter_errors(arguments))
        # The message reaches the audit log, so it may quote the schema and never the call.
        declared = self._bundle.tools[tool].arguments["properties"]
        place = next((str(part) for part in error.instance_path[:1]), "arguments")
        problem = error.message[:300]
        if error.schema_path == ["additionalProperties"]:
            problem = f"the tool takes only {', '.join(declared) or 'an empty object'}"
        elif {"additionalProperties", "propertyNames", "unevaluatedProperties"} & {
            *error.schema_path
        }:
            problem = "it has a field that the schema does not allow"
        return Reason(code="invalid_arguments", message=f"{place}: {problem}")
