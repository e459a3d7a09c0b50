"""What is wrong with the settings, in words that name the place and the remedy."""

import os
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from tidegate.errors import InputError
from tidegate.settings.document import Place
from tidegate.settings.model import Settings

PREFIX = "TIDEGATE_"
NESTING = "__"
_OTHER_VARIABLES = [PREFIX + name for name in ("CONFIG", "TOKEN", "CACHE_DIR", "MAVEN_REPOSITORY")]
_PLAIN_WORDS = {
    "missing": "this setting is required",
    "string_type": "this must be text. Put a number, or true or false, in quotes",
    "list_type": "this must be a list, such as [a, b]",
    "model_type": "this must be a section, with `name: value` lines indented under it",
    "dict_type": "this must be a section, with `name: value` lines indented under it",
}


def variable_of(place: Place) -> str:
    return PREFIX + NESTING.join(place).upper()


def place_of(problem: ErrorDetails, values: Any) -> Place:
    """The keys that lead to a problem, less the labels that pydantic gives a union's arms."""
    place = []
    for number, part in enumerate(problem["loc"], 1):
        if (isinstance(values, dict) and part in values) or (
            isinstance(values, list) and isinstance(part, int)
        ):
            values = values[part]  # type: ignore[index]
        elif not (problem["type"] == "missing" and number == len(problem["loc"])):
            continue
        place.append(str(part))
    return tuple(place)


def describe(problem: ErrorDetails, place: Place) -> str:
    if problem["type"] == "extra_forbidden":
        cause = f"there is no such setting. {_advice(place)}"
    elif problem["input"] is None:
        cause = "it has no value"
    else:
        cause = _PLAIN_WORDS.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    name = ".".join(part if part.isprintable() else ascii(part) for part in place)
    return f"{name}: {cause}" if name else cause


def refuse_near_misses(used: set[str], named: str) -> None:
    """Stop at a variable that nothing reads, if it looks like one that something would.

    `used` are the file's `${NAME}`s, and `named` is a repr that holds the names of secrets.
    """
    known = {*map(variable_of, _places(Settings)), *_OTHER_VARIABLES, *used}
    for name, value in os.environ.items():
        spelt = name.upper()
        # Kubernetes sets TIDEGATE_CONSOLE_PORT=tcp://... for a service named tidegate-console.
        if not spelt.startswith(PREFIX) or not value or value.startswith("tcp://"):
            continue
        section = spelt.removeprefix(PREFIX).partition(NESTING)[0].lower()
        if section in Settings.model_fields or name in known or repr(name) in named:
            continue
        unset = known - os.environ.keys()
        if close := get_close_matches(spelt, unset, n=1, cutoff=0.93):
            raise InputError(f"{name} is set, and nothing reads it. Did you mean {close[0]}?")


def _advice(place: Place) -> str:
    *sections, name = place
    models: list[type[BaseModel]] = [Settings]
    for section in sections:
        fields = (model.model_fields.get(section) for model in models)
        models = _models(field.annotation for field in fields if field) or models
    names = list(dict.fromkeys(name for model in models for name in model.model_fields))
    if name != name.lstrip():
        return "It is indented with no-break spaces. Retype them."
    if close := get_close_matches(name.lower(), names, n=1, cutoff=0.75):
        return f"Did you mean {close[0]}?"
    if elsewhere := [".".join(other) for other in _places(Settings) if other[-1] == name]:
        return f"Check the indentation: there is {' and '.join(elsewhere[:3])}."
    return f"There are: {', '.join(names)}."


def _models(annotations: Iterable[Any]) -> list[type[BaseModel]]:
    found: list[type[BaseModel]] = []
    for kind in annotations:
        is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        found += [kind] if is_model else _models(get_args(kind))
    return found


def _places(
    model: type[BaseModel], place: Place = (), seen: tuple[Any, ...] = ()
) -> Iterator[Place]:
    """Every setting whose name is fixed: not those inside a list, or under a tool's name."""
    for name, field in model.model_fields.items():
        yield (*place, name)
        kind = field.annotation
        for inner in _models([kind]):
            is_section = inner is kind or (inner in get_args(kind) and type(None) in get_args(kind))
            if is_section and inner not in seen:
                yield from _places(inner, (*place, name), (*seen, model))
