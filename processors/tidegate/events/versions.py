"""The versions of the users' events, and an event as an earlier version has it.

A version is a folder of Avro schemas under `schemas/`. Those of a release never change. The newest
version is that of the models, and each version only adds optional fields and enum symbols.

To add an optional field, add it to the model and run `python -m tests.events.keep_schemas`.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import fastavro
import orjson
from fastavro.schema import fingerprint, to_parsing_canonical_form
from pydantic import ValidationError

from tidegate.events.avro import NAMESPACE, UNRECOGNIZED, schema_of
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
    kind = type(event)
    if not has_grown(kind, version):
        return True
    try:
        return kind.model_validate(narrowed(kind, event.model_dump(), version)) == event
    except ValidationError:
        return False


def narrowed(event: type[Event], fields: dict[str, Any], version: int) -> dict[str, Any]:
    """An event's fields, less those that the version lacks, at any depth.

    An enum symbol that it lacks becomes `unrecognized`, as it would in an Avro reader.
    """
    schema = schema_in(event, version)
    kept: dict[str, Any] = _narrowed(fields, f"{NAMESPACE}.{event.__name__}", schema.named.get)
    return kept


def _narrowed(value: Any, kind: Any, look_up: Callable[[str], Any]) -> Any:
    if value is None:
        return None
    if isinstance(kind, list):  # The only unions are of null and one type.
        kind = kind[1]
    match look_up(kind) if isinstance(kind, str) else kind:
        case {"type": "record", "fields": fields}:
            return {f["name"]: _narrowed(value[f["name"]], f["type"], look_up) for f in fields}
        case {"type": "array", "items": inner}:
            return [_narrowed(item, inner, look_up) for item in value]
        case {"type": "map", "values": inner}:
            return {key: _narrowed(item, inner, look_up) for key, item in value.items()}
        case {"type": "enum", "symbols": symbols} if value not in symbols:
            return UNRECOGNIZED
    return value
