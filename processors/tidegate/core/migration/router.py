"""The router's state of format 1."""

from typing import Any


def request(old: dict[str, Any]) -> dict[str, Any]:
    return old
