"""Avro schemas derived from the events, and the events' form as Avro data."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import fastavro
import orjson
from pydantic import AwareDatetime, BaseModel

from tidegate.events.base import FreeForm

NAMESPACE = "tidegate"
# What an older reader sees for a later release's symbol. No real symbol would be a safe default.
UNRECOGNIZED = "unrecognized"

_FOREIGN_DEPTH = 12
_FOREIGN_TYPES = 2000

_PRIMITIVES: dict[Any, str] = {
    str: "string",
    bytes: "bytes",
    int: "long",
    float: "double",
    bool: "boolean",
    datetime: "string",
    AwareDatetime: "string",
    Decimal: "string",
}


def _bare(annotation: Any) -> tuple[Any, bool]:
    """Strip `Annotated` and `| None`. A free-form value's type is `FreeForm`."""
    nullable = annotation is Any
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = (arm for arm in get_args(annotation) if arm is not NoneType)
        nullable = True
    if get_origin(annotation) is Annotated:
        annotation, *marks = get_args(annotation)
        if FreeForm in marks:
            return FreeForm, nullable or annotation is Any
    return annotation, nullable


@cache
def _fields(model: type[BaseModel]) -> dict[str, tuple[Any, bool]]:
    return {name: _bare(field.rebuild_annotation()) for name, field in model.model_fields.items()}


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return {**_record(model, set()), "namespace": NAMESPACE}


def _record(model: type[BaseModel], defined: set[Any]) -> dict[str, Any]:
    defined.add(model)
    fields = []
    for name, (kind, nullable) in _fields(model).items():
        avro_type = _type(kind, model.__name__ + name.title().replace("_", ""), defined)
        field = {"name": name, "type": avro_type}
        if nullable:
            field |= {"type": ["null", avro_type], "default": None}
        elif not (info := model.model_fields[name]).is_required():
            default = info.get_default(call_default_factory=True)
            if isinstance(default, BaseModel):
                # Avro takes a union's default from its first arm, which is null.
                default = {
                    inner: None if _fields(kind)[inner][1] else value
                    for inner, value in to_avro(default).items()
                }
            field["default"] = _dump(default) if kind is FreeForm else default
        if kind is FreeForm:
            field["doc"] = "JSON text"
        elif kind in (datetime, AwareDatetime):
            field["doc"] = "RFC 3339 time"
        fields.append(field)
    doc = (model.__doc__ or "").partition("\n")[0]
    return {"type": "record", "name": model.__name__, "doc": doc, "fields": fields}


def _type(kind: Any, name: str, defined: set[Any]) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is FreeForm:
        return "string"
    if origin is Literal:
        symbols = [*(symbol for symbol in arguments if symbol != UNRECOGNIZED), UNRECOGNIZED]
        return {"type": "enum", "name": name, "symbols": symbols, "default": UNRECOGNIZED}
    if origin is list:
        return {"type": "array", "items": _type(arguments[0], name, defined)}
    if origin is dict:
        return {"type": "map", "values": _type(arguments[1], name, defined)}
    if _is_record(kind):
        return kind.__name__ if kind in defined else _record(kind, defined)
    return _PRIMITIVES[kind]


def _dump(value: Any) -> str:
    return orjson.dumps(value).decode()


def _time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


@cache
def _writers(model: type[BaseModel]) -> list[tuple[str, Callable[[Any], Any]]]:
    plain: dict[Any, Callable[[Any], Any]] = {
        FreeForm: _dump,
        datetime: _time,
        AwareDatetime: _time,
        Decimal: "{:f}".format,
    }
    writers = []
    for name, (kind, _) in _fields(model).items():
        if kind in plain:
            writers.append((name, plain[kind]))
        elif _is_record(kind):
            writers.append((name, to_avro))
        elif get_origin(kind) is list and _is_record(get_args(kind)[0]):
            writers.append((name, lambda items: [to_avro(item) for item in items]))
    return writers


def to_avro(event: BaseModel) -> dict[str, Any]:
    datum = dict(event.__dict__)
    for name, write in _writers(type(event)):
        if datum[name] is not None:
            datum[name] = write(datum[name])
    return datum


@cache
def _nested(model: type[BaseModel]) -> list[tuple[str, Any]]:
    kinds = (
        (name, get_args(kind)[0] if get_origin(kind) is list else kind)
        for name, (kind, _) in _fields(model).items()
    )
    return [(name, kind) for name, kind in kinds if kind is FreeForm or _is_record(kind)]


def from_avro(model: type[BaseModel], datum: Any) -> Any:
    """Parse the JSON text in a datum, in place. What has another shape is left to validation."""
    if isinstance(datum, list):
        return [from_avro(model, item) for item in datum]
    if isinstance(datum, dict):
        for name, kind in _nested(model):
            value = datum.get(name)
            if kind is FreeForm and isinstance(value, str):
                datum[name] = orjson.loads(value)
            elif kind is not FreeForm and value is not None:
                from_avro(kind, value)
    return datum


def without_unknown_nulls(model: type[BaseModel], document: Any) -> Any:
    """Leave out each field that the model lacks and that is null, at any depth.

    A producer's schema may have an optional field more than ours, and null says nothing. A field
    with a value stays, for validation to refuse. Free-form values and maps are left as they are.
    """
    if not isinstance(document, dict):
        return document
    known = _fields(model)
    kept = {name: value for name, value in document.items() if value is not None or name in known}
    for name, kind in _nested(model):
        if kind is FreeForm or name not in kept:
            continue
        if isinstance(kept[name], list):
            kept[name] = [without_unknown_nulls(kind, item) for item in kept[name]]
        else:
            kept[name] = without_unknown_nulls(kind, kept[name])
    return kept


def parse_foreign(model: type[BaseModel], texts: list[str]) -> Any:
    """Parse another program's schema: the last of `texts`, which may refer to the others.

    Raises `ValueError` if a few bytes under it could stand for endless data. fastavro would
    fill the memory, or overflow the C stack.
    """
    named: dict[str, Any] = {}
    try:
        *_, schema = [fastavro.parse_schema(orjson.loads(text), named) for text in texts]
    except Exception:  # fastavro's own error types cover only some bad schemas
        raise ValueError("is not valid Avro") from None
    if not isinstance(schema, dict) or schema["type"] != "record":
        raise ValueError("is not that of a record")
    # Only Tidegate writes an event that holds its own kind.
    recursive = any(kind is model for kind, _ in _fields(model).values())
    pending: list[tuple[Any, tuple[str, ...]]] = [(schema, ())]
    for _ in range(_FOREIGN_TYPES):
        if not pending:
            return schema
        part, path = pending.pop()
        if len(path) > _FOREIGN_DEPTH:
            raise ValueError(f"is recursive, or nests deeper than {_FOREIGN_DEPTH}")
        if isinstance(part, str) and part in named:
            if recursive and part in path:
                continue
            part = named[part]
        pending += _inner_types(part, path)
    raise ValueError(f"has more than {_FOREIGN_TYPES} types")


def _inner_types(part: Any, path: tuple[str, ...]) -> list[tuple[Any, tuple[str, ...]]]:
    """Also drops the logical types that would turn text or numbers into other objects."""
    if isinstance(part, list):
        return [(arm, path) for arm in part if arm not in ("null", {"type": "null"})]
    details = part if isinstance(part, dict) else {"type": part}
    size = details.get("size") if details["type"] == "fixed" else 1
    if details["type"] == "null" or details.get("fields") == [] or not _is_count(size):
        raise ValueError("has a type that takes no bytes")
    if details.get("logicalType") not in ("timestamp-millis", "timestamp-micros"):
        details.pop("logicalType", None)
    if details["type"] in ("record", "error"):
        return [(field["type"], (*path, details["name"])) for field in details["fields"]]
    inner = {"array": "items", "map": "values"}.get(details["type"])
    return [(details[inner], (*path, inner))] if inner else []


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0
