"""The report's plots, as geometry that the template draws in SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tidegate.evaluation import wording
from tidegate.evaluation.rates import Rate
from tidegate.evaluation.results import Results

LEFT, RIGHT, TOP, BOTTOM = 76, 456, 12, 252
_MOST_TICKS = 6
_CURVE_POINTS = 60

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Axis:
    """`ticks` run from one end to the other."""

    title: str
    ticks: Sequence[float]
    label: Callable[[float], str]
    scale: Callable[[float], float] = float

    def share(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        clamped = min(max(value, low), high)
        return (self.scale(clamped) - self.scale(low)) / (self.scale(high) - self.scale(low))


@dataclass(frozen=True, slots=True)
class Dot:
    """`whisker` holds the two heights of an interval."""

    at: Point
    title: str
    whisker: Point | None = None
    ringed: bool = False


@dataclass(frozen=True, slots=True)
class Series:
    """`number` is the system's place in the results, which picks its colour."""

    number: int
    name: str
    line: Sequence[Point] = ()
    dots: Sequence[Dot] = ()


@dataclass(frozen=True, slots=True)
class Plot:
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)
    guide: Sequence[Point] = ()

    def across(self, value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * self.x.share(value), 1)

    def up(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * self.y.share(value), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.across(x)},{self.up(y)}" for x, y in points)


def trade_off(results: Results) -> Plot | None:
    """Wrong routes against the automatic share, as the margin moves."""
    series = []
    for number, system in enumerate(results.systems):
        dots = [
            Dot(
                (each.automatic.value, each.wrong.value),
                f"{system.name}, margin {each.margin:g}: {each.automatic.value:.1%} automatic, "
                f"{each.wrong.value:.1%} wrong ({wording.interval(each.wrong)})",
                _whisker(each.wrong) if each.margin == system.setup.margin else None,
                ringed=each.margin == system.setup.margin,
            )
            for each in system.routing.thresholds
            if each.automatic.value is not None and each.wrong.value is not None
        ]
        if dots:
            series.append(Series(number, system.name, [dot.at for dot in dots], dots))
    dots = [dot for each in series for dot in each.dots]
    if not dots:
        return None
    highest = max(max(dot.at[1], *(dot.whisker or (0, 0))) for dot in dots)
    return Plot(
        _shares("Requests routed automatically", max(dot.at[0] for dot in dots)),
        _shares("Wrong, of automatic routes", highest),
        series,
    )


def reliability(results: Results) -> Plot | None:
    series = []
    for number, system in enumerate(results.systems):
        if calibration := system.routing.calibration:
            dots = [
                Dot(
                    (each.probability, each.right.value or 0),
                    f"{system.name}: stated {each.probability:.0%}, "
                    f"right in {wording.interval(each.right)}",
                    _whisker(each.right),
                )
                for each in calibration.bins
            ]
            series.append(Series(number, system.name, [dot.at for dot in dots], dots))
    x, y = _shares("Probability given to the choice"), _shares("Choices that were right")
    return Plot(x, y, series, [(0, 0), (1, 1)]) if series else None


def break_even(results: Results) -> Plot | None:
    """The whole cost against the price of a review, on logarithmic axes."""
    stated = results.provenance.review_usd
    priced = [
        (number, system, models, 1000 * (system.cost.reviewed.value or 0))
        for number, system in enumerate(results.systems)
        if (models := system.cost.models_usd) is not None and (models or system.cost.reviewed.count)
    ]
    if not priced:
        return None
    turns = [
        each.cost.saving and each.cost.saving.break_even_review_usd for each in results.systems
    ]
    marked = [price for price in (*turns, stated) if price] or [1.0]
    x = _decades("Price of one review", min(marked) / 10, max(marked) * 2)
    low, high = x.ticks[0], x.ticks[-1]
    prices = [low * (high / low) ** (step / _CURVE_POINTS) for step in range(_CURVE_POINTS + 1)]
    series = []
    for number, system, models, reviews in priced:
        line = [(price, models + reviews * price) for price in prices]
        dots = []
        if turn := turns[number]:
            title = f"{system.name} breaks even at {wording.usd(turn)}"
            dots.append(Dot((turn, models + reviews * turn), title, ringed=True))
        series.append(Series(number, system.name, line, dots))
    costs = [cost for each in series for _, cost in each.line]
    y = _decades("Cost of 1,000 requests", min(costs), max(costs))
    return Plot(x, y, series, [(stated, y.ticks[0]), (stated, y.ticks[-1])] if stated else ())


def _whisker(rate: Rate) -> Point | None:
    return None if rate.low is None or rate.high is None else (rate.low, rate.high)


def _shares(title: str, highest: float = 1) -> Axis:
    step = next(each for each in (0.01, 0.02, 0.05, 0.1, 0.2) if highest <= 5 * each)
    return Axis(title, [step * count for count in range(6)], "{:.0%}".format)


def _decades(title: str, lowest: float, highest: float) -> Axis:
    first = math.floor(math.log10(lowest))
    span = max(1, math.ceil(math.log10(highest)) - first)
    step = math.ceil(span / _MOST_TICKS)
    powers = range(first, first + span + step, step)

    def label(amount: float) -> str:
        return f"${amount:,.{max(0, -round(math.log10(amount)))}f}"

    return Axis(title, [10.0**power for power in powers], label, math.log10)
