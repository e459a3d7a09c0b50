"""JSON Schemas as generators write them, reduced to plain alternatives.

pydantic and zod spell one type in many ways: `$ref`, `allOf`, `anyOf`, a list of types, `const`.
What this module cannot follow it leaves out, so its answer may allow more values than the schema
does, and never fewer. The validator still gets the schema as it was written.
"""

from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_MOST_ALTERNATIVES = 1024
_FOLDED = {"$ref", "allOf", "anyOf", "oneOf", "const", "type", "enum"}
_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
# Each of these keywords means something only beside the others of its own schema.
_GROUPS = ({"properties", "additionalProperties", "patternProperties"}, {"items", "prefixItems"})


def argument_schema(arguments: Schema, name: str) -> Schema:
    """An argument's schema with references followed and null left out.

    `arguments` is the tool's whole schema. The result has what all alternatives share, so its
    `type` is one name, or is missing if the argument is undeclared or may have several types.
    """
    declared = arguments["properties"].get(name, {})
    options = [each for each in alternatives(declared, arguments) if not is_null(each)]
    if not options:
        return {}
    shared = {k: v for k, v in options[0].items() if all(each.get(k) == v for each in options)}
    if all("enum" in each for each in options):
        shared["enum"] = [value for each in options for value in each["enum"]]
    return shared


def is_null(option: Schema) -> bool:
    return option.get("type") == "null"


def alternatives(schema: Any, root: Schema, following: tuple[str, ...] = ()) -> list[Schema]:
    """Schemas of which a valid value fits at least one. Each has one `type` at most.

    `const` becomes `enum`. The schemas of fields and items stay as they were written.
    """
    if not isinstance(schema, dict):
        return [] if schema is False else [{}]
    # zod writes `undefined` as a schema that nothing fits.
    parts: list[list[Schema]] = [[]] if schema.get("not") == {} else []
    if isinstance(reference := schema.get("$ref"), str):
        target = None if reference in following else target_of(reference, root)
        parts.append(alternatives(target, root, (*following, reference)))
        if draft(root) <= 7:
            return parts[-1]  # These drafts ignore whatever stands beside a $ref.
    parts += [alternatives(part, root, following) for part in schema.get("allOf", ())]
    parts += [
        [each for option in schema[keyword] for each in alternatives(option, root, following)]
        for keyword in ("anyOf", "oneOf")
        if keyword in schema
    ]
    options = _own_alternatives(schema, root)
    for part in parts:
        if len(options) * len(part) <= _MOST_ALTERNATIVES:
            options = [both for a in options for b in part if (both := _both(a, b)) is not None]
    return options


def draft(root: Schema) -> int:
    """The version of JSON Schema that the validator applies."""
    return next((n for n in (4, 6, 7) if f"/draft-0{n}/" in str(root.get("$schema"))), 2020)


def with_top_inlined(schema: Schema) -> Schema:
    """Generators put a named or recursive model under `$defs`, and only point to it at the top."""
    followed: list[str] = []
    while "properties" not in schema:
        match schema:
            case {"$ref": str(reference)}:
                keyword = "$ref"
            case {"allOf": [{"$ref": str(reference)} as only]} if len(only) == 1:
                keyword = "allOf"
            case _:
                break
        target = target_of(reference, schema)
        if reference in followed or not isinstance(target, dict):
            raise ValueError(_leads_nowhere(reference))
        followed.append(reference)
        schema = target | {key: value for key, value in schema.items() if key != keyword}
    return schema


def explain_references(root: Schema) -> str | None:
    """For a schema that the validator refuses: the reference at fault, if there is one."""
    for node in _objects(root):
        reference = node.get("$ref")
        if isinstance(reference, str) and target_of(reference, root) is None:
            return _leads_nowhere(reference)
    return None


def _leads_nowhere(reference: str) -> str:
    if reference.startswith("#"):
        return f"has the $ref '{reference}', which leads to no schema: define it, or correct it"
    return (
        f"has the $ref '{reference}', and Tidegate fetches no schema: "
        "copy it under $defs, and refer to it as '#/$defs/NAME'"
    )


def target_of(reference: str, root: Schema) -> Any:
    """None unless the reference is a pointer to a place in this document."""
    start, *path = unquote(reference).split("/")
    # Below an $id, a pointer starts from there and not from the top.
    own_id = "id" if draft(root) == 4 else "$id"
    rebased = any(
        isinstance(node.get(own_id), str) and not node[own_id].startswith("#")
        for node in _objects(root)
    )
    if start != "#" or rebased:
        return None
    place: Any = root
    for part in path:
        if isinstance(place, list):
            place = {str(index): item for index, item in enumerate(place)}
        if not isinstance(place, dict):
            return None
        place = place.get(part.replace("~1", "/").replace("~0", "~"))
    return place


def _objects(tree: Any) -> list[Schema]:
    if isinstance(tree, dict):
        return [tree, *_objects(list(tree.values()))]
    return [node for item in tree for node in _objects(item)] if isinstance(tree, list) else []


def _own_alternatives(schema: Schema, root: Schema) -> list[Schema]:
    rest = {key: value for key, value in schema.items() if key not in _FOLDED}
    kinds = schema.get("type")
    kinds = [kinds] if isinstance(kinds, str) else kinds
    options = [rest | {"type": kind} for kind in kinds] if kinds else [rest]
    values = [schema["const"]] if "const" in schema and draft(root) > 4 else schema.get("enum")
    if values is None:
        return options
    by_type: dict[str, list[Any]] = {}
    for value in values:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        by_type.setdefault(_TYPES.get(type(whole), "string"), []).append(whole)
    listed = [{"type": kind, "enum": values} for kind, values in by_type.items()]
    return [both for a in options for b in listed if (both := _both(a, b)) is not None]


def _both(first: Schema, second: Schema) -> Schema | None:
    """What a value that fits both schemas is known to fit. None if there is no such value."""
    taken = {key for group in _GROUPS if group & first.keys() for key in group}
    both = {key: value for key, value in second.items() if key not in taken} | first
    kinds = {each["type"] for each in (first, second) if "type" in each}
    if kinds == {"integer", "number"}:
        both["type"] = "integer"
    elif len(kinds) > 1:
        return None
    for bound in ("minimum", "exclusiveMinimum"):
        if bound in first and bound in second:
            both[bound] = max(first[bound], second[bound])
    if "enum" in first and "enum" in second:
        both["enum"] = [value for value in first["enum"] if value in second["enum"]]
    return None if both.get("enum") == [] else both
