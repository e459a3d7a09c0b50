"""The dispatcher's state of format 1."""

from typing import Any


def effect(old: dict[str, Any]) -> dict[str, Any]:
    return old
