"""Finding items and requests by the words in them."""

import unicodedata
from collections.abc import Iterator
from typing import Any

from tidegate.events import Approval, Result


def fold(*values: Any) -> str:
    """Text to search, in which case and the way that an accent was typed make no difference."""
    return unicodedata.normalize("NFKC", " ".join(_texts(values))).casefold()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | frozenset):
        for item in value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)


def terms(query: str) -> list[str]:
    """People paste an order as #500270 or "500270", and often with the comma that followed it."""
    return [term for word in fold(query).split() if (term := word.strip("#\"'“”,.;"))]


def matches(wanted: list[str], words: str) -> bool:
    return all(term in words for term in wanted)


def of_approval(item: Approval) -> str:
    people = (item.principal_id, item.proposer_id, item.decided_by, item.approved_by)
    why = (item.reason.message, [(rule.id, rule.message) for rule in item.rules])
    said = (item.text, item.note, item.reply, item.metadata)
    calls = [(item.tool, item.arguments), *((call.tool, call.arguments) for call in item.calls)]
    return fold(item.request_id, calls, people, why, said)


def of_result(result: Result) -> str:
    calls = [(call.tool, call.arguments) for call in result.calls]
    return fold(calls, result.reply, result.reason and result.reason.message, result.metadata)
