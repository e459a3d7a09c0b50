"""State of format 1, as today's stages read it.

A task can hold millions of values, so each is migrated when it is first read, and stored in
today's format when it is next written. Values whose shape did not change need nothing.
"""

from collections.abc import Callable
from typing import Any

import orjson

from tidegate.core.migration import dispatcher, router

# By the part of the key before its colon.
_MIGRATIONS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "request": router.request,
    "cancel": router.kept_cancel,
    "effect": dispatcher.effect,
}


def migrated(key: str, value: bytes) -> bytes:
    return orjson.dumps(_MIGRATIONS[key.partition(":")[0]](orjson.loads(value)))
