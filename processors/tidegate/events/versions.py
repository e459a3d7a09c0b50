"""The versions of the users' events, and an event as an earlier version has it.

A version is a folder of Avro schemas under `schemas/`. Those of a release never change. The newest
version is that of the models, and each version only adds optional fields and enum symbols.

To add an optional field, add it to the model and run `python -m tests.events.keep_schemas`.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import fastavro
import orjson
from fastavro.schema import fingerprint, to_parsing_canonical_form

from tidegate.events.avro import UNRECOGNIZED, schema_of
from tidegate.events.base import Event

OLDEST, NEWEST = 1, 2
VERSIONS = range(OLDEST, NEWEST + 1)
KEPT_SCHEMAS = Path(__file__).parent / "schemas"


class Schema(NamedTuple):
    """An event's Avro schema in one version. `named` has its records and enums by full name."""

    document: dict[str, Any]
    parsed: Any
    named: dict[str, Any]
    fingerprint: bytes


@cache
def schema_in(event: type[Event], version: int) -> Schema:
    if version == NEWEST:
        document = schema_of(event)
    else:
        path = KEPT_SCHEMAS / str(version) / f"{event.__name__}.avsc"
        document = orjson.loads(path.read_bytes())
    named: dict[str, Any] = {}
    parsed = fastavro.parse_schema(document, named)
    mark = fingerprint(to_parsing_canonical_form(parsed), "CRC-64-AVRO")
    return Schema(document, parsed, named, bytes.fromhex(mark))


@cache
def schemas_by_fingerprint(event: type[Event]) -> dict[bytes, Schema]:
    schemas = (schema_in(event, version) for version in VERSIONS)
    return {schema.fingerprint: schema for schema in schemas}


@cache
def has_grown(event: type[Event], since: int) -> bool:
    return schema_in(event, since).fingerprint != schema_in(event, NEWEST).fingerprint


def oldest_version_for(event: Event) -> int:
    """The first version in which the event can be written with nothing lost."""
    return next(version for version in VERSIONS if _is_whole_in(event, version))


def _is_whole_in(event: Event, version: int) -> bool:
    schema = schema_in(type(event), version)
    return not has_grown(type(event), version) or _fits(event, schema.parsed, schema)


def _fits(value: Any, kind: Any, schema: Schema) -> bool:
    """It never looks inside a free-form value, which a user may have nested to any depth."""
    match None if value is None else _definition(kind, schema):
        case {"type": "record", "fields": fields}:
            kinds = {field["name"]: field["type"] for field in fields}
            return all(
                _fits(getattr(value, name), kinds[name], schema)
                if name in kinds
                else getattr(value, name) == field.get_default(call_default_factory=True)
                for name, field in type(value).model_fields.items()
            )
        case {"type": "array", "items": inner}:
            return all(_fits(item, inner, schema) for item in value)
        case {"type": "map", "values": inner}:
            return all(_fits(item, inner, schema) for item in value.values())
        case {"type": "enum", "symbols": symbols}:
            return value in symbols
    return True


def narrowed(event: type[Event], fields: dict[str, Any], version: int) -> dict[str, Any]:
    """An event's fields, less those that the version lacks, at any depth.

    An enum symbol that it lacks becomes `unrecognized`, as it would in an Avro reader.
    """
    schema = schema_in(event, version)
    kept: dict[str, Any] = _narrowed(fields, schema.parsed, schema)
    return kept


def _narrowed(value: Any, kind: Any, schema: Schema) -> Any:
    match None if value is None else _definition(kind, schema):
        case {"type": "record", "fields": fields}:
            return {f["name"]: _narrowed(value[f["name"]], f["type"], schema) for f in fields}
        case {"type": "array", "items": inner}:
            return [_narrowed(item, inner, schema) for item in value]
        case {"type": "map", "values": inner}:
            return {key: _narrowed(item, inner, schema) for key, item in value.items()}
        case {"type": "enum", "symbols": symbols} if value not in symbols:
            return UNRECOGNIZED
    return value


def _definition(kind: Any, schema: Schema) -> Any:
    """A type spelt out, or None for a primitive. The only unions are of null and one type."""
    kind = kind[1] if isinstance(kind, list) else kind
    return schema.named.get(kind) if isinstance(kind, str) else kind
