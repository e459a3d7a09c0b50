"""Make a tool's output fit a record. Whatever is wrong with it, the outcome stands."""

from typing import Any

import orjson

from tidegate.events.keys import nests_within

# Records wrap the output in further levels, and their encoders have limits of their own.
_MAX_DEPTH = 32


def fit(output: Any, limit: int) -> Any:
    """Plain JSON of at most `limit` bytes, or None. What is nested too deeply is kept as text."""
    if output is None:
        return None
    try:
        encoded = orjson.dumps(output)
    except orjson.JSONEncodeError:
        return None
    if len(encoded) > limit:
        return None
    plain = orjson.loads(encoded)
    openings = encoded.count(b"[") + encoded.count(b"{")
    if openings > _MAX_DEPTH and not nests_within(plain, _MAX_DEPTH):
        return fit(encoded.decode(), limit)
    return plain
