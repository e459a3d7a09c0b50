"""From what the page posts to a command or an envelope. A body cannot say who sends it."""

import json
import uuid
from typing import Any, Literal

from pydantic import ValidationError

from tidegate.client.payloads import checked
from tidegate.errors import InputError
from tidegate.events import Command, Envelope, Principal
from tidegate.events.base import Input


class _Operation(Input):
    tool: str
    arguments: str


class _Request(Input):
    text: str | None = None
    operation: _Operation | None = None


class _Command(Input):
    type: Literal["approve", "reject", "review", "resolve", "cancel"]
    approval_id: str | None = None
    note: str | None = None
    reply: str | None = None
    route: str | None = None
    operation: _Operation | None = None
    outcome: str | None = None
    request_id: str | None = None
    requester_id: str | None = None


def read_command(body: bytes, sender: Principal | None) -> Command:
    fields = _fields(_Command, body) | {"command_id": f"console-{uuid.uuid4().hex}"}
    command = checked(Command, fields | {"principal": sender})
    if problem := command.problem():
        raise InputError(f"{problem[0].upper()}{problem[1:]}.")
    return command


def read_request(body: bytes, sender: Principal | None) -> Envelope:
    fields = _fields(_Request, body) | {"request_id": f"console-{uuid.uuid4().hex[:10]}"}
    if not (fields["operation"] or (fields["text"] or "").strip()):
        raise InputError("Write a message first.")
    return checked(Envelope, fields | {"principal": sender})


def _fields(form: type[_Request | _Command], body: bytes) -> dict[str, Any]:
    try:
        fields = form.model_validate_json(body).model_dump()
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise InputError(
            f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}"
        ) from None
    if operation := fields["operation"]:
        operation["arguments"] = _arguments(operation["arguments"])
    return fields


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text, object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        message = f"The arguments are not JSON: {error.msg}, on line {error.lineno}."
        raise InputError(message) from None
    except (RecursionError, ValueError):
        raise InputError("The arguments nest too deeply, or a number is too long.") from None
    if not isinstance(arguments, dict):
        raise InputError("The arguments must be a JSON object, in braces.")
    return arguments


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two amounts, a parser would run the last while the person reads the first."""
    if len(named := dict(pairs)) != len(pairs):
        raise InputError("The arguments name one field twice.")
    return named
