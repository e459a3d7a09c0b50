"""Claims: what a desk's owner says can never happen. Reading one needs no solver."""

import json
import re
from typing import Annotated, Literal, Self

import cedarpy
from pydantic import BeforeValidator, Field, model_validator

from tidegate.core.desk.base import Section
from tidegate.core.policy.judge import Policy
from tidegate.errors import InputError
from tidegate.events.approvals import CommandType
from tidegate.events.base import Ruling

RULE = "claim"
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
# YAML reads a bare `true` as a boolean, and it is Cedar too.
_AsCedar = BeforeValidator(lambda value: json.dumps(value) if isinstance(value, bool) else value)


class Claim(Section):
    """No call of `tool`, or no `command`, that meets `when` gets a verdict under `never`.

    With neither `tool` nor `command`, it is about every tool.
    """

    name: str
    tool: Annotated[list[str], _OneOrMore] = Field([], min_length=1)
    command: Annotated[list[CommandType | Literal["view"]], _OneOrMore] = Field([], min_length=1)
    when: Annotated[str, _AsCedar] = "true"
    never: Annotated[list[Ruling], _OneOrMore, Field(min_length=1)]

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if self.tool and self.command:
            raise ValueError("give a tool or a command, not both")
        if self.command and "ASK" in self.never:
            raise ValueError("a command is allowed or denied, so take ASK out of 'never'")
        return self

    def actions(self, policy: Policy) -> list[str]:
        commands = [f"command:{name}" for name in self.command]
        return commands or self.tool or list(policy.bundle.tools)


def probe(policy: Policy, claim: Claim) -> Policy:
    """The desk with the claim's `when` as its rule, so that Cedar checks and evaluates it.

    For tools the rule is an observed one, and for commands a permit. `ValueError` names a mistake.
    """
    tools = policy.bundle.tools
    if unknown := [name for name in claim.tool if name not in tools]:
        raise ValueError(f"there is no tool {unknown[0]}. Use one of: {', '.join(tools)}")
    if not (actions := claim.actions(policy)):
        raise ValueError("the desk has no tools")
    scope = ", ".join(f'Action::"{action}"' for action in actions)
    # Only a rule with @ask may read the origin.
    effect = "permit" if claim.command else '@ask("anyone") @observe forbid'
    text = f'@id("{RULE}") {effect} (principal, action in [{scope}], resource) when {{\n'
    text += f"{claim.when}\n}};"
    try:
        rules = json.loads(cedarpy.policies_to_json_str(text))["staticPolicies"].values()
        if [len(rule["conditions"]) for rule in rules] != [1]:
            raise ValueError("write one Cedar condition")
        bundle = policy.bundle.model_copy(update={"files": {RULE: text}, "model_roles": []})
        return Policy(bundle.model_dump_json(), strict=True)
    except (ValueError, InputError) as error:
        problem = re.sub(rf"^{RULE}, line 1: (rule {RULE}: )?", "", str(error))
        raise ValueError(f"when: {problem}") from None
