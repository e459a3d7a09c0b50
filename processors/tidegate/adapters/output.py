"""Make a tool's output fit a record. Whatever is wrong with it, the outcome stands."""

from typing import Any

import orjson

from tidegate.events.keys import nests_within

# Records wrap the output in further levels, and their encoders have limits of their own.
_MAX_DEPTH = 32


def too_large(limit: int) -> str:
    return f"the output was over {limit} bytes, and was dropped"


def fit(output: Any, limit: int) -> tuple[Any, str | None]:
    """Plain JSON of at most `limit` bytes, or None and the reason."""
    if output is None:
        return None, None
    try:
        encoded = orjson.dumps(output)
    except orjson.JSONEncodeError:
        return None, "the output was not JSON, and was dropped"
    if len(encoded) > limit:
        return None, too_large(limit)
    plain = orjson.loads(encoded)
    openings = encoded.count(b"[") + encoded.count(b"{")
    if openings > _MAX_DEPTH and not nests_within(plain, _MAX_DEPTH):
        return fit(encoded.decode(), limit)
    return plain, None
