"""What rules may read, as a Cedar schema made from the tools' arguments.

Free text is hidden from rules. The audit log can then hold every input of a verdict without
holding what a customer or a model wrote.
"""

from typing import Any, get_args

from tidegate.core.desk import AttributeType
from tidegate.core.desk.tools import Signature
from tidegate.core.policy.bundle import Bundle
from tidegate.events.approvals import CommandType

# `view` is asked by the console, about what a person may see.
COMMAND_ACTIONS = (*get_args(CommandType), "view")

_STRING, _LONG, _BOOLEAN = {"type": "String"}, {"type": "Long"}, {"type": "Boolean"}
_STRINGS = {"type": "Set", "element": _STRING}
_ATTRIBUTE_TYPES: dict[AttributeType, dict[str, Any]] = {
    "string": _STRING,
    "integer": _LONG,
    "boolean": _BOOLEAN,
    "strings": _STRINGS,
}


def has_type(value: Any, kind: AttributeType) -> bool:
    if kind == "strings":
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    return type(value) is {"string": str, "integer": int, "boolean": bool}[kind]


def _record(attributes: dict[str, Any], required: Any = None) -> dict[str, Any]:
    return {
        "type": "Record",
        "attributes": {
            name: kind | {"required": required is None or name in required}
            for name, kind in attributes.items()
        },
    }


def _cedar_type(schema: Any) -> dict[str, Any] | None:
    """None for free text, and for what Cedar lacks: floats, nulls and unions."""
    match schema:
        case {"type": "integer"}:
            return _LONG
        case {"type": "boolean"}:
            return _BOOLEAN
        case {"type": "string"} if schema.keys() & {"pattern", "enum", "const", "format"}:
            return _STRING
        case {"enum": list(values)} if all(isinstance(value, str) for value in values):
            return _STRING
        case {"type": "array", "items": items} if "prefixItems" not in schema:
            element = _cedar_type(items)
            return element and {"type": "Set", "element": element}
        case {"type": "object", "additionalProperties": False, "properties": dict(properties)}:
            fields = {name: _cedar_type(inner) for name, inner in properties.items()}
            if all(fields.values()) and "patternProperties" not in schema:
                return _record(fields, schema.get("required", ()))
    return None


def visible_arguments(tool: Signature) -> dict[str, Any]:
    kinds = {name: _cedar_type(schema) for name, schema in tool.arguments["properties"].items()}
    return {name: kind for name, kind in kinds.items() if kind}


def cedar_schema(bundle: Bundle, *, with_origin: bool) -> dict[str, Any]:
    attributes = {name: _ATTRIBUTE_TYPES[kind] for name, kind in bundle.attributes.items()}
    user = {
        "id": _STRING,
        "tenant": _STRING,
        "roles": _STRINGS,
        "attributes": _record(attributes, required=()),
    }

    def action(resource: str, context: dict[str, Any]) -> dict[str, Any]:
        kinds = {"principalTypes": ["User"], "resourceTypes": [resource]}
        return {"appliesTo": kinds | {"context": _record(context)}}

    tools = {
        name: action(
            "Tool",
            {
                "args": _record(visible_arguments(tool), tool.arguments["required"]),
                "totals": _record(dict.fromkeys(tool.limits, _LONG)),
                "read_only": _BOOLEAN,
            }
            | ({"origin": _STRING} if with_origin else {}),
        )
        for name, tool in bundle.tools.items()
    }
    command = action("Desk", {"kind": _STRING, "tool": _STRING, "own": _BOOLEAN})
    return {
        "": {
            "entityTypes": {"User": {"shape": _record(user)}, "Tool": {}, "Desk": {}},
            "actions": tools | {f"command:{name}": command for name in COMMAND_ACTIONS},
        }
    }
