"""Checking what a caller hands over, and the headers that go with it."""

import json
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import orjson
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import ValidationError

from tidegate.errors import InputError
from tidegate.events import Command, Envelope, Principal
from tidegate.events.avro import without_unknown_nulls

Token = str | Callable[[], str]
Payload = TypeVar("Payload", Envelope, Command, Principal)


def new_id() -> str:
    return uuid.uuid4().hex


def checked(kind: type[Payload], given: Payload | Mapping[str, Any]) -> Payload:
    what = kind.__name__.lower()
    try:
        payload = kind.model_validate(without_unknown_nulls(kind, given))
    except ValidationError as error:
        problems = "; ".join(
            f"{_place(problem['loc']) or what}: {problem['msg']}"
            for problem in error.errors(include_input=False)[:5]
        )
        raise InputError(f"The {what} is not valid: {problems}") from None
    try:
        # The encoders would turn NaN into null without a word, and so change an argument.
        fields = payload.model_dump(exclude={"deadline"})
        json.dumps(fields, allow_nan=False)
        orjson.dumps(fields)
    except (TypeError, ValueError, RecursionError):
        raise InputError(
            f"The {what} holds a value that JSON cannot carry, such as NaN, an integer past "
            "64 bits, text that is not Unicode, or runaway nesting."
        ) from None
    return payload


def _place(path: tuple[int | str, ...]) -> str:
    # An unknown field's name is the caller's text, and this message may reach a terminal.
    return ".".join(repr(str(part)[:40])[1:-1] for part in path)


def bearer(token: Token) -> str:
    text = (token() if callable(token) else token).strip().removeprefix("Bearer ")
    if not (text.isascii() and text.isprintable() and len(text.split()) == 1):
        raise InputError("The token must be one word of ASCII, as a JWT is.")
    return text


def headers(token: Token | None) -> dict[str, bytes]:
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    if token is not None:
        carrier["authorization"] = f"Bearer {bearer(token)}"
    return {name: value.encode() for name, value in carrier.items()}
