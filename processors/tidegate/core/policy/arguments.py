"""Which of a tool's arguments rules can read, and which audit holds in clear.

Free text is hidden from rules. The audit log can then hold every input of a verdict without
holding what a customer or a model wrote.

Verdicts in history are derived again through this module. So a change to what is readable needs
a new format of `Bundle`, and must leave the earlier formats as they are.
"""

import re
from dataclasses import replace
from functools import reduce
from typing import Any

from tidegate.core.desk.schemas import Schema, alternatives, argument_schema, draft, is_null
from tidegate.core.desk.tools import Signature
from tidegate.core.policy.shapes import BOOLEAN, LONG, STRING, Shape, record

# The validator lets any text pass for a format that it does not know, such as `password`.
_DRAFT_4_FORMATS = {"date-time", "date", "time", "email", "hostname", "ipv4", "ipv6", "uri"}
_FORMATS = _DRAFT_4_FORMATS | {"duration", "uuid"}
_SEVERAL_TYPES = "may have several types: give it one, with or without null"


class _UnreadableError(Exception):
    """Says what a value is and what to do, in words that follow the value's name."""


class Arguments:
    """`shape` is `context.args` for one tool."""

    def __init__(self, tool: Signature, bundle_format: int) -> None:
        root = tool.arguments
        self._key = {tool.partition_by} - {"principal", "tenant"} if bundle_format > 1 else set()
        declared = root["properties"].items() if bundle_format == 1 else ()
        fields = {name: shape for name, schema in declared if (shape := _plain(schema))}
        # Format 1 shows these to rules and to audit, whether or not a verdict depends on them.
        self._plain = set(fields)
        required, unreadable = set(root["required"]), {}
        for name, schema in root["properties"].items() if bundle_format > 1 else ():
            try:
                fields[name], nullable = _read(schema, root, ())
            except _UnreadableError as error:
                unreadable[name] = str(error)
            else:
                required -= {name} if nullable else set()
        as_facts = {name: _as_fact(name, root) for name in unreadable}
        self.shape = replace(record(fields, required), unreadable=unreadable, as_facts=as_facts)

    def recorded(self, needed: set[str]) -> set[str]:
        """The arguments that audit holds in clear, given those that verdicts depend on.

        A pattern or a format still lets personal text through, such as an e-mail address. So such a
        string stays a digest for as long as nothing reads it.
        """
        return {
            name
            for name, shape in self.shape.fields.items()
            if name in self._plain | self._key | needed or not shape.may_hold_text
        }

    def for_rules(self, arguments: dict[str, Any], needed: set[str]) -> dict[str, Any]:
        """Cedar has no null, so one counts as left out, at any depth."""
        plain = {name: value for name, value in arguments.items() if name in self._plain}
        wrapped = (needed - self._plain) & self.shape.fields.keys() & arguments.keys()
        return {**plain, **_without_nulls({name: arguments[name] for name in wrapped})}


def _as_fact(name: str, root: Schema) -> str:
    """A fact to start from, as a line of the desk."""
    schema = argument_schema(root, name)
    kind = schema.get("type")
    value = f"args.{name}" if name.isidentifier() else f'args["{name}"]'
    if name not in root["required"] or any(
        map(is_null, alternatives(root["properties"][name], root))
    ):
        empty = {"number": "0", "string": '""', "array": "[]"}.get(str(kind), "{}")
        value = f'("{name}" in args && {value} != null ? {value} : {empty})'
    stem = re.sub(r"\W", "_", name, flags=re.ASCII)
    if kind == "number":
        return f"{stem}_cents: {{type: integer, value: 'minor_units({value}, 2)'}}"
    if kind == "string":
        return f"{stem}_text: {{type: string, value: '{value}'}}"
    return f"{stem}_count: {{type: integer, value: 'size({value})'}}"


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value


def _plain(schema: Any) -> Shape | None:
    """A schema that states one type in place. This is all that a bundle of format 1 reads."""
    match schema:
        case {"type": "integer"}:
            return LONG
        case {"type": "boolean"}:
            return BOOLEAN
        case {"type": "string"} if schema.keys() & {"pattern", "enum", "const", "format"}:
            return STRING
        case {"enum": list(values)} if all(isinstance(value, str) for value in values):
            return STRING
        case {"type": "array", "items": items} if "prefixItems" not in schema:
            element = _plain(items)
            return element and Shape("Set", element=element)
        case {"type": "object", "additionalProperties": False, "properties": dict(properties)}:
            fields = {name: shape for name, each in properties.items() if (shape := _plain(each))}
            if len(fields) == len(properties) and "patternProperties" not in schema:
                return record(fields, schema.get("required", ()))
    return None


def _read(schema: Any, root: Schema, within: tuple[int, ...]) -> tuple[Shape, bool]:
    """A value's shape, and whether it may be null. `within` identifies the schemas around it."""
    if id(schema) in within:
        raise _UnreadableError("contains itself: give the value an argument of its own")
    options = alternatives(schema, root)
    shapes = [_option(each, root, (*within, id(schema))) for each in options if not is_null(each)]
    if not shapes:
        raise _UnreadableError("can have no value but null: give it a type")
    return reduce(_either, shapes), len(shapes) < len(options)


def _option(option: Schema, root: Schema, within: tuple[int, ...]) -> Shape:
    match option:
        case {"type": "integer" | "string" as kind, "enum": values}:
            return Shape("Long" if kind == "integer" else "String", frozenset(values))
        case {"type": "integer"}:
            return LONG
        case {"type": "boolean"}:
            return BOOLEAN
        case {"type": "string"}:
            checked = _FORMATS if draft(root) > 7 else _DRAFT_4_FORMATS
            if "pattern" in option or option.get("format") in checked:
                return STRING
            if "format" in option:
                raise _UnreadableError(
                    f"has the format '{option['format']}', which lets any text pass, and rules "
                    "cannot read free text: give it a pattern or an enum"
                )
            raise _UnreadableError(
                "is a string, and rules cannot read free text: give it a pattern or an enum"
            )
        case {"type": "number"}:
            raise _UnreadableError(
                "is a number, and Cedar has no fractions: make it an integer, such as whole cents"
            )
        case {"type": "array", "items": dict(items)} if "prefixItems" not in option:
            return Shape("Set", element=_inner("has an item that", items, root, within)[0])
        case {"type": "array"}:
            raise _UnreadableError("is an array of mixed items: give it one schema under 'items'")
        case {"type": "object", "additionalProperties": False} if "patternProperties" not in option:
            read = {
                name: _inner(f"has the field {name}, which", each, root, within)
                for name, each in option.get("properties", {}).items()
            }
            never_null = {name for name, (_, nullable) in read.items() if not nullable}
            fields = {name: shape for name, (shape, _) in read.items()}
            return record(fields, never_null.intersection(option.get("required", ())))
        case {"type": "object"}:
            raise _UnreadableError(
                "is an object that allows undeclared fields: give it 'additionalProperties: "
                'false\' (extra="forbid" in pydantic, strictObject in zod)'
            )
    raise _UnreadableError("has no type that rules can tell: give it a 'type'")


def _inner(place: str, schema: Any, root: Schema, within: tuple[int, ...]) -> tuple[Shape, bool]:
    try:
        return _read(schema, root, within)
    except _UnreadableError as error:
        raise _UnreadableError(f"{place} {error}") from None


def _either(a: Shape, b: Shape) -> Shape:
    """The shape of a union. Of records, it has every field, and requires those that both do."""
    if a.kind != b.kind:
        raise _UnreadableError(_SEVERAL_TYPES)
    shared = {name: _either(a.fields[name], b.fields[name]) for name in a.fields.keys() & b.fields}
    return Shape(
        a.kind,
        values=a.values | b.values if a.values and b.values else None,
        element=a.element and b.element and _either(a.element, b.element),
        fields={**a.fields, **b.fields, **shared},
        required=a.required & b.required,
    )
