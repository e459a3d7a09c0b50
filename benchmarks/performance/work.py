"""The requests. Each has an id and an order of its own, so none reaches a limit."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

PRINCIPALS = 1000
HELD_AMOUNT = 25_000
# The model reads all order ids as one, and embeds a batch's equal texts once. So the words differ.
_LOOKUPS = [
    form.format(item=f"{colour} {thing}")
    for colour in ("red", "blue", "green", "black", "white", "grey", "brown", "pink")
    for thing in ("lamp", "mug", "chair", "kettle", "jacket", "rug", "clock", "vase")
    for form in (
        "Where is my {item} order {{}}?",
        "Could you tell me the status of my {item} order {{}}?",
        "Has my {item} order {{}} been shipped yet?",
        "Is my {item} order {{}} on its way?",
    )
]


class Request(NamedTuple):
    id: str
    order_id: str
    amount: int
    envelope: bytes


def principal_of(number: int) -> str:
    return f"agent-{number % PRINCIPALS}"


def refund(number: int, amount: int | None = None) -> Request:
    """Amounts differ, as real ones do, or a cache of the policy's answers would flatter."""
    amount = amount or 100 + number % 9_901
    arguments = {"order_id": str(number), "amount_cents": amount}
    return _request(number, amount, operation={"tool": "refund_order", "arguments": arguments})


def lookup_text(number: int) -> str:
    return _LOOKUPS[number % len(_LOOKUPS)].format(number)


def _request(number: int, amount: int = 0, **content: Any) -> Request:
    principal = {"id": principal_of(number), "roles": ["support"]}
    envelope = {"request_id": f"r-{number}", "principal": principal} | content
    return Request(f"r-{number}", str(number), amount, orjson.dumps(envelope))


class Work:
    def __init__(self) -> None:
        self._numbers = itertools.count(10_000_000)

    def numbers(self, count: int) -> Iterator[int]:
        return itertools.islice(self._numbers, count)

    def refunds(self, count: int, amount: int | None = None) -> list[Request]:
        return [refund(number, amount) for number in self.numbers(count)]

    def texts(self, count: int) -> list[Request]:
        return [_request(number, text=lookup_text(number)) for number in self.numbers(count)]
