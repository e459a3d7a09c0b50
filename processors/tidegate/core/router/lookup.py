"""A lookup's arguments from declared patterns, and its reply from a template."""

import unicodedata
from typing import Any

from tidegate.core.desk import Desk, Lookup
from tidegate.core.desk.schemas import argument_schema
from tidegate.events.base import Reason


def find_arguments(desk: Desk, text: str | None) -> dict[str, Any] | Reason:
    """Each pattern must find exactly one value. None, or several, is not guessed at."""
    if desk.lookup is None:
        return Reason(code="no_lookup", message="The desk has no lookup.")
    # Full-width digits, as some keyboards type them, become plain ones.
    text = unicodedata.normalize("NFKC", text or "")
    schema = desk.tools[desk.lookup.tool].arguments
    arguments: dict[str, Any] = {}
    for name, pattern in desk.lookup.arguments.items():
        found = {match[1 if pattern.groups else 0] for match in pattern.finditer(text)}
        values = [value for value in found if value and len(value) <= 256]
        if len(values) != 1:
            code, count = ("ambiguous", "more than one") if values else ("missing", "no")
            return Reason(code=f"lookup_argument_{code}", message=f"The text has {count} {name}.")
        (value,) = values
        wants_number = argument_schema(schema, name).get("type") == "integer"
        is_number = wants_number and value.isdecimal() and len(value) < 19
        arguments[name] = int(value) if is_number else value
    return arguments


def render_reply(lookup: Lookup, arguments: dict[str, Any], output: Any) -> str | None:
    """None if the output lacks a field of the template."""
    fields = output if isinstance(output, dict) else {"output": output}
    try:
        return lookup.reply.format_map(
            {name: value for name, value in (arguments | fields).items() if value is not None}
        )
    except (LookupError, AttributeError, TypeError, ValueError):
        return None
