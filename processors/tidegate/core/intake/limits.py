"""The limits on what users send. Each check gives the reason for a refusal, or None."""

from typing import Any

from pydantic import BaseModel

from tidegate.core.desk import Limits
from tidegate.events.approvals import Command
from tidegate.events.base import Reason
from tidegate.events.keys import json_size, nests_within
from tidegate.events.requests import Envelope

# No record past this is parsed. It is Kafka's default limit, which compression gets round.
RECORD_BYTES = 1_048_576

_LONG = 2**63


def size_of(event: BaseModel) -> int:
    return len(event.__pydantic_serializer__.to_json(event))


def past(limits: Limits, name: str, found: int) -> Reason | None:
    limit = getattr(limits, name)
    if found <= limit:
        return None
    message = f"The record has {found:,} for limits.{name}, which allows {limit:,}."
    return Reason(code="too_large", message=message)


def json_problem(limits: Limits, field: str, value: dict[str, Any]) -> Reason | None:
    """Check a free-form value, before anything recurses into it."""
    if not nests_within(value, limits.nesting):
        message = (
            f"The record nests {field} deeper than limits.nesting, which allows {limits.nesting}."
        )
        return Reason(code="too_deep", message=message)
    containers: list[Any] = [value]
    for container in containers:  # The list grows as it is read.
        for item in container.values() if type(container) is dict else container:
            kind = type(item)
            if kind is dict or kind is list:
                containers.append(item)
            elif kind is int or kind is float:
                # The parser rounds a longer integer to a float, so floats get the same range.
                # NaN fails the comparison too.
                if not (-_LONG < item < _LONG or (kind is int and item == -_LONG)):
                    message = f"A number in {field} is not finite, or does not fit 64 bits."
                    return Reason(code="invalid_value", message=message)
            elif not (kind is str or kind is bool or item is None):
                message = f"A value in {field} has a type that JSON lacks."
                return Reason(code="invalid_value", message=message)
    return None


def envelope_excess(limits: Limits, envelope: Envelope, principal_size: int) -> Reason | None:
    size = size_of(envelope) + principal_size
    operation = envelope.operation
    # No part is larger than the whole, so a small envelope's parts need no measuring.
    return (
        past(limits, "text_characters", len(envelope.text or ""))
        or past(limits, "history_turns", len(envelope.history))
        or (
            past(limits, "arguments_bytes", json_size(operation.arguments))
            if operation and size > limits.arguments_bytes
            else None
        )
        or (metadata_excess(limits, envelope) if size > limits.metadata_bytes else None)
        or past(limits, "envelope_bytes", size)
    )


def metadata_excess(limits: Limits, envelope: Envelope) -> Reason | None:
    return past(limits, "metadata_bytes", json_size(envelope.metadata))


def command_excess(limits: Limits, command: Command) -> Reason | None:
    parts = {
        "note_bytes": command.note,
        "reply_bytes": command.reply,
        "arguments_bytes": command.operation.arguments if command.operation else command.arguments,
    }
    for name, part in parts.items():
        if part and (reason := past(limits, name, json_size(part))):
            return reason
    return None
