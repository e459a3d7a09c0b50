"""The page of settings. Names, types, bounds and defaults come from the pydantic models.

`settings.yaml` has the meanings, by class and field. A field that a class inherits can have its
meaning under the base class. `_` opens a class's table, and `FIELD (default)` puts words in place
of a default that is long or differs between machines.
"""

import json
import re
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from tests.docs.reference.writing import document, meanings, table
from tidegate.settings import Settings

Model = type[BaseModel]
MEANINGS = meanings("settings.yaml")
_WORDS = {
    str: "text",
    int: "integer",
    float: "number",
    Decimal: "number",
    bool: "boolean",
    Path: "path",
    timedelta: "duration",
    re.Pattern: "regular expression",
}
_BOUNDS = {"ge": "from", "gt": "above", "le": "up to"}
_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}


def key(model: Model) -> str:
    """Two modules have a class named Secret, so a key has the module's name too."""
    return f"{model.__module__.rpartition('.')[2].replace('desk', 'top')}.{model.__name__}"


def fields(model: Model) -> dict[str, FieldInfo]:
    # The loader sets `base_dir` to the folder of the file.
    return {name: field for name, field in model.model_fields.items() if name != "base_dir"}


def words(model: Model, name: str) -> str | None:
    found = (MEANINGS.get(key(base), {}).get(name) for base in model.__mro__)
    return next(filter(None, found), None)


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and not get_origin(kind) and issubclass(kind, BaseModel)


def _below(kind: Any, path: str) -> Iterator[tuple[Model, str]]:
    if _is_model(kind):
        tag = kind.model_fields.get("kind")
        is_one_of_several = tag and path.endswith(("adapter", "providers[]"))
        if is_one_of_several:
            path += f" ({' '.join(get_args(tag.annotation)) or 'your own'})"
        yield kind, path
        return
    suffix = {dict: ".NAME", list: "[]", tuple: "[]"}.get(get_origin(kind), "")
    for argument in get_args(kind):
        yield from _below(argument, path + suffix)


def sections() -> dict[Model, str]:
    """Each model, with the first place in the file at which it can stand."""
    found: dict[Model, str] = {Settings: ""}

    def visit(model: Model) -> None:
        for name, field in fields(model).items():
            for inner, path in _below(field.annotation, f"{found[model]}.{name}".lstrip(".")):
                if inner not in found:
                    found[inner] = path
                    visit(inner)

    visit(Settings)
    return found


def _kind(kind: Any, places: dict[Model, str]) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _kind(arguments[0], places)
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin in (Union, UnionType):
        options = (_kind(each, places) for each in arguments if each is not NoneType)
        return " or ".join(dict.fromkeys(options))
    if origin in (list, tuple):
        return f"list of {_kind(arguments[0], places)}"
    if origin is dict:
        return f"map of {_kind(arguments[1], places)}"
    if _is_model(kind):
        label = re.search(r"\((.*)\)$", places[kind])
        anchor = re.sub(r"[^\w -]", "", places[kind]).lower().replace(" ", "-")
        return f"[{label[1] if label else 'section'}](#{anchor})"
    if isinstance(kind, type) and issubclass(kind, str) and kind is not str:
        return ", ".join(f"`{member}`" for member in kind)
    return _WORDS.get(origin or kind, "any value")


def _value(value: Any) -> str:
    if isinstance(value, timedelta):
        milliseconds = value // timedelta(milliseconds=1)
        unit = next(unit for unit, size in _UNITS.items() if milliseconds % size == 0)
        return f"{milliseconds // _UNITS[unit]}{unit}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value) if isinstance(value, bool | dict) else str(value)


def _default(model: Model, name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if said := words(model, f"{name} (default)"):
        return said
    value = field.get_default(call_default_factory=True)
    if value is None or value in ([], (), {}) or isinstance(value, BaseModel):
        return ""
    return f"`{_value(value)}`"


def _bounds(field: FieldInfo) -> str:
    if field.annotation not in (int, float, int | None, float | None):
        return ""
    limits = [
        f"{word} {getattr(rule, name):,}"
        for name, word in _BOUNDS.items()
        for rule in field.metadata
        if hasattr(rule, name)
    ]
    return ", " + " ".join(limits) if limits else ""


def page() -> str:
    places, parts = sections(), []
    for model, path in places.items():
        rows = [
            (
                f"`{name}`",
                _kind(field.annotation, places) + _bounds(field),
                _default(model, name, field),
                words(model, name),
            )
            for name, field in fields(model).items()
        ]
        heading = f"{'###' if '.' in path.removesuffix('.NAME') else '##'} `{path}`"
        opening = MEANINGS.get(key(model), {}).get("_", "")
        parts += [
            path and heading,
            opening,
            table(("Setting", "Takes", "Default", "Meaning"), rows),
        ]
    return document("Settings", parts)
