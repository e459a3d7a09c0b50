"""Figures with 95% intervals."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Self

from scipy.special import betaincinv, stdtrit

from tidegate.events.base import Event

_TAIL = 0.025


class Estimate(Event):
    """`value` is null where nothing was measured, and the ends where too little was."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def mean(cls, values: Sequence[float]) -> Self:
        """Of amounts that cannot be negative, with Student's interval."""
        mean, count = statistics.fmean(values), len(values)
        if count < 2:
            return cls(value=mean)
        reach = float(stdtrit(count - 1, 1 - _TAIL)) * statistics.stdev(values) / math.sqrt(count)
        return cls(value=mean, low=max(0.0, mean - reach), high=mean + reach)


class Rate(Estimate):
    """`count` of `total`, with the exact (Clopper-Pearson) interval."""

    count: int
    total: int

    @classmethod
    def of(cls, outcomes: Iterable[bool]) -> Self:
        found = list(outcomes)
        count, total = sum(found), len(found)
        if not total:
            return cls(count=0, total=0)
        rest = total - count
        return cls(
            count=count,
            total=total,
            value=count / total,
            low=float(betaincinv(count, rest + 1, _TAIL)) if count else 0.0,
            high=float(betaincinv(count + 1, rest, 1 - _TAIL)) if rest else 1.0,
        )


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is a value that was seen."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
