"""What a call to a model costs. An unknown cost is None, never zero."""

import re
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from typing import Literal

import yaml

from tidegate.core.desk.base import Section
from tidegate.decisions import Call, FailureKind, Usage
from tidegate.settings.prices import Price

__all__ = ["Prices", "cost_at"]

_DATE_SUFFIX = re.compile(r"-(20\d{6}|20\d\d-\d\d-\d\d)$")
# After any other failure, such as a timeout, the model may have run and been paid for.
_TURNED_AWAY = (
    FailureKind.CAPACITY,
    FailureKind.UNAVAILABLE,
    FailureKind.INVALID,
    FailureKind.OVERLONG,
)


def cost_at(price: Price, usage: Usage) -> Decimal | None:
    if not (price.input or price.output or price.cache_read or price.cache_write):
        return Decimal(0)
    if usage.input_tokens is None or (usage.output_tokens is None and price.output):
        return None
    if price.up_to_tokens and usage.input_tokens > price.up_to_tokens:
        return None
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    total = (
        max(0, usage.input_tokens - read - written) * price.input
        + read * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + (usage.output_tokens or 0) * price.output
    )
    return total / 1_000_000


class _Snapshot(Section):
    format: Literal[1]
    date: date
    prices: tuple[Price, ...]


@cache
def _snapshot() -> _Snapshot:
    text = files("tidegate.models").joinpath("prices.yaml").read_text(encoding="utf-8")
    return _Snapshot.model_validate(yaml.safe_load(text))


class Prices:
    """The shipped snapshot, taken on `date`, behind the `overrides` from settings."""

    def __init__(self, overrides: Iterable[Price] = ()) -> None:
        self.overrides = tuple(overrides)
        self.date = _snapshot().date
        self._remembered = lru_cache(maxsize=256)(self._search)

    def find(self, provider: str, api: str, model: str | None) -> Price | None:
        """The first entry that fits. A dated version with no entry has its family's price."""
        return self._remembered(provider, api, model or "")

    def cost(self, call: Call) -> Decimal | None:
        price = self.find(call.provider, call.api, call.model)
        if price is None:
            return None
        if call.failure in _TURNED_AWAY and call.usage.input_tokens is None:
            return Decimal(0)
        return cost_at(price, call.usage)

    def _search(self, provider: str, api: str, model: str) -> Price | None:
        fitting = (
            price
            for table in (self.overrides, _snapshot().prices)
            for name in (model, _DATE_SUFFIX.sub("", model))
            for price in table
            if price.provider == provider
            and fnmatchcase(api, price.api)
            and fnmatchcase(name, price.model)
        )
        return next(fitting, None)
