"""A model's price, as settings and the shipped snapshot state it."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from tidegate.core.desk.base import Section

_Rate = Annotated[Decimal, Field(ge=0)]


class Price(Section):
    """US dollars for a million tokens. `api` and `model` may use `*`.

    A cache rate that is left out is the input rate. A call with more input than `up_to_tokens`
    has no known cost.
    """

    provider: str
    api: str = "*"
    model: str
    input: _Rate
    output: _Rate
    cache_read: _Rate | None = None
    cache_write: _Rate | None = None
    up_to_tokens: int | None = Field(None, gt=0)
