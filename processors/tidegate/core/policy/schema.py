"""Everything that a desk's rules can name, and the Cedar schema that says so."""

import json
from typing import Any, get_args

from tidegate.core.desk.base import ValueType
from tidegate.core.desk.tools import Signature
from tidegate.core.policy.arguments import Arguments
from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.shapes import BOOLEAN, LONG, STRING, Shape, one_of, record
from tidegate.events.approvals import COMMANDS_TAKEN, CommandType
from tidegate.events.base import Origin

# `view` is asked by the console, about what a person may see.
COMMAND_ACTIONS = (*get_args(CommandType), "view")
_ABOUT_NO_TOOL = ("cancel", "review", "erase")

_STRINGS = Shape("Set", element=STRING)
SHAPES: dict[ValueType, Shape] = {
    "string": STRING,
    "integer": LONG,
    "boolean": BOOLEAN,
    "strings": _STRINGS,
}


def has_type(value: Any, kind: ValueType) -> bool:
    if kind == "strings":
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    return type(value) is {"string": str, "integer": int, "boolean": bool}[kind]


def _facts(tool: Signature) -> Shape:
    return record({name: SHAPES[fact.type] for name, fact in tool.facts.items()})


def command_context(command: str, bundle: Bundle) -> Shape:
    """Only the values that this command can have, so a rule that awaits another is refused."""
    kinds = [kind for kind, taken in COMMANDS_TAKEN.items() if command in (*taken, "view")]
    tools = [] if command in _ABOUT_NO_TOOL else bundle.tools
    return record({"kind": one_of(["", *kinds]), "tool": one_of(["", *tools]), "own": BOOLEAN})


class Vocabulary:
    """`contexts` gives the context of each action: the tools, and then the commands."""

    def __init__(
        self, bundle: Bundle, arguments: dict[str, Arguments], *, with_origin: bool
    ) -> None:
        self.tools = bundle.tools
        attributes = {name: SHAPES[kind] for name, kind in bundle.attributes.items()}
        self.principal = record(
            {
                "id": STRING,
                "tenant": STRING,
                "roles": _STRINGS,
                "attributes": record(attributes, required=()),
            }
        )
        self.contexts = {
            name: record(
                {
                    "args": arguments[name].shape,
                    "totals": record(dict.fromkeys(tool.limits, LONG)),
                    "read_only": BOOLEAN,
                }
                | ({"facts": _facts(tool)} if bundle.format > 1 else {})
                | ({"origin": one_of(get_args(Origin))} if with_origin else {})
            )
            for name, tool in bundle.tools.items()
        }
        self.contexts |= {
            f"command:{name}": command_context(name, bundle) for name in COMMAND_ACTIONS
        }
        self.cedar_schema = json.dumps({"": self._namespace()})

    def resource(self, action: str) -> dict[str, str]:
        if action in self.tools:
            return {"type": "Tool", "id": action}
        return {"type": "Desk", "id": "desk"}

    def _namespace(self) -> dict[str, Any]:
        actions = {
            action: {
                "appliesTo": {
                    "principalTypes": ["User"],
                    "resourceTypes": [self.resource(action)["type"]],
                    "context": context.cedar(),
                }
            }
            for action, context in self.contexts.items()
        }
        entities = {"User": {"shape": self.principal.cedar()}, "Tool": {}, "Desk": {}}
        return {"entityTypes": entities, "actions": actions}
