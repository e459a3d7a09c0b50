"""Tools in a form that every server takes. The gateway still checks the desk's own schema."""

import json
from collections.abc import Sequence
from typing import Any

from tidegate.chat.model import Message
from tidegate.decisions.providers import wire

Schema = dict[str, Any]

# OpenAI and Anthropic refuse the whole request for one of these at the top of a schema.
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref")


def stand_ins(messages: Sequence[Message]) -> list[Message]:
    """For a turn that offers no tools: Bedrock refuses earlier calls unless some are declared."""
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    closed = {
        "description": "This can no longer be called. Write your reply.",
        "parameters": {"type": "object", "properties": {}},
    }
    names = dict.fromkeys(call["function"]["name"] for call in calls)
    return [{"type": "function", "function": {"name": name, **closed}} for name in names]


def portable(tool: Message) -> Message:
    """One plain object with the arguments of every branch. What is lost is told in words."""
    function = tool["function"]
    schema = function.get("parameters", {})
    rules = {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}
    if not rules:
        return tool
    properties, required = _arguments(schema, schema, ())
    plain = {key: value for key, value in schema.items() if key not in rules}
    plain |= {"type": "object", "properties": properties, "required": required}
    told = f"The arguments must also meet this JSON Schema: {json.dumps(rules)}"
    description = f"{function.get('description', '')}\n{told}".strip()
    return tool | {"function": function | {"description": description, "parameters": plain}}


def _arguments(schema: Any, root: Schema, followed: tuple[str, ...]) -> tuple[Schema, list[str]]:
    """Every argument that the schema names, and those that it needs whichever branch holds."""
    if not isinstance(schema, dict):
        return {}, []
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    groups = [[each] for each in schema.get("allOf", ())]
    groups += [schema[key] for key in ("anyOf", "oneOf") if schema.get(key)]
    if (reference := schema.get("$ref")) and reference not in followed:
        groups.append([wire.at(root, *reference.split("/")[1:])])
        followed += (reference,)
    for group in groups:
        branches = [_arguments(branch, root, followed) for branch in group]
        for name in dict.fromkeys(name for named, _ in branches for name in named):
            forms = {json.dumps(named[name]): named[name] for named, _ in branches if name in named}
            first, *others = forms.values()
            properties.setdefault(name, {"anyOf": [first, *others]} if others else first)
        required += [name for name in branches[0][1] if all(name in each for _, each in branches)]
    return properties, list(dict.fromkeys(required))
