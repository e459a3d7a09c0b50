"""Reading replies without trusting their shape.

The SDKs' own parsers either validate nothing or fail a whole call for one bad answer, so replies
are read from their bytes. Odd values are passed on as they are, for `checking` to reject.
"""

import json
from collections.abc import Iterable
from typing import Any

from tidegate.decisions.answers import Failure, Usage
from tidegate.decisions.provider import ProviderError
from tidegate.settings.failures import FailureKind

MAX_REPLY_BYTES = 4 * 1024 * 1024
MIN_LABEL_MASS = 0.5
CHECK_URL = "Check that base_url is the address of this provider's API."


class JsonObject(dict[str, Any]):
    """A JSON object that remembers its repeated keys, which a plain `dict` would hide."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def parse_object(text: str) -> JsonObject | None:
    try:
        parsed = json.loads(text, object_pairs_hook=JsonObject)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, JsonObject) else None


def read_body(body: bytes) -> tuple[JsonObject, str]:
    """A reply's JSON object, and its text."""
    if len(body) > MAX_REPLY_BYTES:
        cause = f"The reply is longer than {MAX_REPLY_BYTES:,} bytes."
        raise ProviderError(FailureKind.OVERLONG, cause, CHECK_URL)
    text = body.decode("utf-8-sig", errors="replace")
    parsed = parse_object(text)
    if parsed is None:
        raise unparseable("The reply is not a JSON object.", text)
    return parsed, text


def unparseable(cause: str, content: str) -> ProviderError:
    return ProviderError(FailureKind.UNPARSEABLE, cause, CHECK_URL, content=content)


def at(value: Any, *path: str | int) -> Any:
    """What lies at the path, or None if any step is missing or of another type."""
    for step in path:
        if isinstance(step, str) and isinstance(value, dict):
            value = value.get(step)
        elif isinstance(step, int) and isinstance(value, list) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def count(value: Any, *path: str) -> int | None:
    found = at(value, *path)
    return found if type(found) is int and found >= 0 else None


def text(value: Any, *path: str | int) -> str | None:
    found = at(value, *path)
    return found if isinstance(found, str) else None


def content_of(message: Any) -> str | None:
    """A message's text. Of a list of parts, those with thinking or anything else are left out."""
    parts = at(message, "content")
    if not isinstance(parts, list):
        return text(message, "content")
    return "".join(
        part if isinstance(part, str) else text(part, "text") or ""
        for part in parts
        if isinstance(part, str)
        or (at(part, "type") in ("text", "output_text") and not at(part, "thought"))
    )


def is_refusal(message: Any) -> bool:
    parts = at(message, "content")
    return any(at(each, "refusal") for each in [message, *(parts if type(parts) is list else ())])


def chat_usage(body: JsonObject) -> Usage:
    """The token counts in a reply of the Chat Completions API."""
    return usage(body, "prompt_tokens", "completion_tokens")


def usage(body: JsonObject, read: str = "input_tokens", written: str = "output_tokens") -> Usage:
    """The token counts in a reply, by default under the names of OpenAI's newer APIs."""
    counts = body.get("usage")
    input, output, total = (count(counts, name) for name in (read, written, "total_tokens"))
    if input is not None and total is not None and total > input + (output or 0):
        # Gemini and xAI bill thinking as output, and count it only in the total.
        output = total - input
    details = at(counts, f"{read}_details")
    return Usage(
        input, output, count(details, "cached_tokens"), count(details, "cache_write_tokens")
    )


def model_of(body: JsonObject) -> str | None:
    """The name goes into spans and audit records, so only something like a name is kept."""
    model = body.get("model")
    return model if isinstance(model, str) and len(model) <= 256 and model.isprintable() else None


def yes_no(p_yes: Any) -> dict[str, Any]:
    return {"yes": p_yes, "no": 1 - p_yes if isinstance(p_yes, int | float) else None}


def distribution(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Probabilities by outcome. Empty, and so invalid, if an outcome is repeated or unnamed."""
    listed = list(pairs)
    named = {str(outcome): p for outcome, p in listed if type(outcome) in (str, int)}
    return named if len(named) == len(listed) else {}


def refusal() -> Failure:
    return Failure(
        FailureKind.REFUSED, "The model refused to answer.", "Have a person look at the input."
    )


def low_label_mass(mass: float, kind: FailureKind = FailureKind.INCONCLUSIVE) -> Failure:
    return Failure(
        kind,
        f"The offered answers hold {mass:.2f} of the model's probability, under {MIN_LABEL_MASS}.",
        "Switch off the model's thinking, or use one that follows instructions better.",
    )
