"""Figures as people read them, in the terminal and in the report."""

import math
from collections.abc import Sequence

from tidegate.evaluation.rates import Rate
from tidegate.evaluation.results import Check, SystemResult
from tidegate.settings.evaluation import BASELINE


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def interval(rate: Rate) -> str:
    if rate.low is None or rate.high is None:
        return "nothing to count"
    return f"{rate.count}/{rate.total}, {100 * rate.low:.1f} to {rate.high:.1%}"


def usd(amount: float | None) -> str:
    """Cents, or two significant digits of less than ten."""
    if amount is None:
        return "unknown"
    size = abs(amount)
    places = min(9, 1 - math.floor(math.log10(size))) if 0 < size < 0.1 else 2
    return f"{'-' if amount < 0 else ''}${size:,.{places}f}"


def duration(milliseconds: float) -> str:
    return f"{milliseconds / 1000:.1f} s" if milliseconds >= 1000 else f"{milliseconds:.0f} ms"


def outcome(check: Check) -> str:
    found = "could not be measured" if check.value is None else f"is {check.value:.4g}"
    return f"{check.bound.partition('_')[2]} {found}, and {check.bound} is {check.limit:g}"


def verdict(system: SystemResult) -> str | None:
    """Whether the system saved money against the baseline, and where that would turn."""
    saving = system.cost.saving
    if saving is None:
        return None
    calls = saving.chat_calls_avoided
    words = f"It makes {abs(calls):,} {'fewer' if calls >= 0 else 'more'} chat calls than chat"
    if saving.models_usd is None or saving.total_usd is None:
        return f"{words}. The saving is unknown, since a cost is."
    words += (
        f". For 1,000 requests it spends {_less(saving.models_usd)} on models, "
        f"and {_less(saving.total_usd)} with reviews."
    )
    if saving.break_even_review_usd is not None:
        words += f" It breaks even at {usd(saving.break_even_review_usd)} for a review."
    if saving.break_even_miss_usd is not None:
        words += f" It pays if a missed review costs over {usd(saving.break_even_miss_usd)}."
    return words


def choice(systems: Sequence[SystemResult]) -> str:
    """Which system to deploy: the most accurate of those that pass, or a cheaper one as good.

    Cost does not come first, because a system that never asks a person is always the cheapest.
    """
    passing = [each for each in systems if all(check.passed for check in each.checks)]
    # Beside other systems the baseline is held to no bounds, so it has passed nothing.
    passing = [each for each in passing if each.name != BASELINE or len(systems) == 1]
    if not passing:
        return "Choose none of these: no system that routes passed its checks."
    best = max(passing, key=lambda each: (each.routing.accuracy.count, -_cost(each)))
    accuracy, wrong = best.routing.accuracy, best.routing.wrong
    words = (
        f"Choose {best.name}: its accuracy is {percent(accuracy.value)}, and {wrong.count} of its "
        f"{wrong.total} automatic routes are wrong."
    )
    if len(systems) == 1:
        return f"{words} No other system was run."
    close = [
        each.name
        for each in passing
        if each is not best and (each.routing.accuracy.high or 0) >= (accuracy.value or 0)
    ]
    return words + (f" These rows are too few to rule out {' or '.join(close)}." if close else "")


def _cost(system: SystemResult) -> float:
    total = system.cost.total_usd.value
    return math.inf if total is None else total


def _less(saved: float) -> str:
    return f"{usd(abs(saved))} {'less' if saved >= 0 else 'more'}"
