"""Copy schemas out of a document, as JSON Schema 2020-12 that stands alone."""

import re
from typing import Any
from urllib.parse import unquote

from tidegate.adapters.importing.printing import SECRET_NAME, UnfitError, identifier, unused
from tidegate.core.desk.schemas import Schema

_MOST_SCHEMAS = 20_000
_MOST_REFERENCES = 32
# No value is this large, and the settings' YAML would read the bound as text.
_NO_BOUND = 1e99
_ONE = {
    *("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
_SEVERAL = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED = {"properties", "patternProperties", "dependentSchemas"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
# Examples are left out, since people paste real tokens and customers into them.
_PLAIN = {
    *("type", "enum", "const", "description", "default", "format", "pattern", "required"),
    *("multipleOf", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    *("minProperties", "maxProperties", "minContains", "maxContains", "dependentRequired"),
}


def followed(node: Any, document: Any) -> Any:
    """What a chain of `$ref`s leads to. Whatever stands beside one wins."""
    for _ in range(_MOST_REFERENCES):
        if not (isinstance(node, dict) and isinstance(node.get("$ref"), str)):
            return node
        target = _target(node["$ref"], document)
        beside = {key: value for key, value in node.items() if key != "$ref"}
        node = target | beside if isinstance(target, dict) else target
    raise UnfitError("a $ref leads back to itself")


def _target(reference: str, document: Any) -> Any:
    start, *path = unquote(reference).split("/")
    if start != "#":
        raise UnfitError("a $ref leads to another file: bundle the document into one")
    for part in path:
        places = dict(enumerate(document)) if isinstance(document, list) else document
        name = part.replace("~1", "/").replace("~0", "~")
        if not isinstance(places, dict):
            raise UnfitError(f"the $ref {reference} leads nowhere")
        document = places.get(name, places.get(int(name)) if name.isdecimal() else None)
    if document is None:
        raise UnfitError(f"the $ref {reference} leads nowhere")
    return document


class Copier:
    """One for each tool. What its schemas refer to gathers under `$defs`."""

    def __init__(self, document: Any) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        self._definitions: Schema = {}
        self._copied = 0

    def arguments(self, properties: Schema, required: list[str]) -> Schema:
        whole = {"properties": properties, "required": required, "$defs": self._definitions}
        return {key: value for key, value in whole.items() if value or key == "properties"}

    def fields(self, schema: Any) -> tuple[Schema, list[str]] | None:
        """An object's properties, not yet copied, and the required ones. None for anything else."""
        self._count()
        schema = followed(schema, self._document)
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            return None
        if schema.keys() & {"anyOf", "oneOf", "patternProperties"}:
            return None
        properties, required = dict(schema.get("properties") or {}), _names_in(schema)
        for part in schema.get("allOf", ()):
            if (inner := self.fields(part)) is None:
                return None
            required += inner[1]
            for name, each in inner[0].items():
                properties[name] = (
                    {"allOf": [properties[name], each]} if name in properties else each
                )
        hidden = self._read_only(properties)
        kept = {str(name): each for name, each in properties.items() if name not in hidden}
        return kept, [name for name in dict.fromkeys(required) if name not in hidden]

    def copy(self, schema: Any, name: str = "") -> Any:
        self._count()
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        schema = _modernised(schema)
        hidden = self._read_only(schema.get("properties") or {})
        copy: Schema = {}
        for key, value in schema.items():
            if key == "$ref":
                copy[key] = self._reference(value)
            elif key in _ONE:
                copy[key] = self.copy(value)
            elif key in _SEVERAL:
                copy[key] = [self.copy(each, name) for each in value]
            elif key in _NAMED:
                copy[key] = {
                    str(n): self.copy(each, str(n)) for n, each in value.items() if n not in hidden
                }
            elif key == "required":
                copy[key] = [each for each in _names_in(schema) if each not in hidden]
            elif key in _PLAIN or (key in _BOUNDS and abs(float(value)) < _NO_BOUND):
                copy[key] = float(value) if key in _BOUNDS and isinstance(value, str) else value
        if SECRET_NAME.search(name) or copy.get("format") == "password":
            copy.pop("default", None)
        if schema.get("nullable") is not True:
            return copy
        described = {"description": copy.pop("description")} if "description" in copy else {}
        return {"anyOf": [copy, {"type": "null"}]} | described

    def _reference(self, reference: str) -> str:
        if reference not in self._names:
            last = identifier(re.split("[/#]", reference)[-1], "schema")
            name = self._names[reference] = unused(last, self._names.values())
            self._definitions[name] = self.copy(_target(reference, self._document), name)
        return f"#/$defs/{self._names[reference]}"

    def _read_only(self, properties: Schema) -> set[str]:
        """The target sets these itself, so a request does not have them."""
        resolved = {name: followed(each, self._document) for name, each in properties.items()}
        return {
            n for n, each in resolved.items() if isinstance(each, dict) and each.get("readOnly")
        }

    def _count(self) -> None:
        self._copied += 1
        if self._copied > _MOST_SCHEMAS:
            raise UnfitError(f"its arguments have more than {_MOST_SCHEMAS:,} schemas")


def _names_in(schema: Schema) -> list[str]:
    required = schema.get("required")
    return [str(name) for name in required] if isinstance(required, list) else []


def _modernised(schema: Schema) -> Schema:
    """OpenAPI 3.0 and the older drafts write exclusive bounds and tuples in other ways."""
    schema = dict(schema)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.get("additionalItems", True)
    return schema
