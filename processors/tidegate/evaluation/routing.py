"""Scoring routes against labels. A row counts once: its repeats are not independent evidence."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from tidegate.core.desk import Routing
from tidegate.core.router.routing import choose_route
from tidegate.evaluation.dataset import ROUTES
from tidegate.evaluation.rates import Rate
from tidegate.evaluation.trial import Trial
from tidegate.events.base import Event, Route

_MARGINS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_BINS = 10


class Rates(Event):
    """`wrong` is of the automatic routes, and `missed` of the rows labelled review or refuse."""

    accuracy: Rate
    automatic: Rate
    wrong: Rate
    missed: Rate


class Threshold(Rates):
    margin: float


class Bin(Event):
    probability: float
    right: Rate


class Calibration(Event):
    """Of the probability that the model gave its own choice, before any guard or margin."""

    bins: list[Bin]
    expected_error: float
    brier: float


class RoutingScore(Rates):
    """`confusion` is by label, then by route."""

    confusion: dict[Route, dict[Route, int]]
    strata: dict[str, Rates]
    thresholds: list[Threshold]
    calibration: Calibration | None
    agreement: Rate


def score_routing(trials: Sequence[Trial], routing: Routing) -> RoutingScore:
    first = [trial for trial in trials if trial.repeat == 0]
    pairs = Counter((trial.label, trial.route) for trial in first)
    seen = [route for route in ROUTES if any(route in pair for pair in pairs)]
    strata: dict[str, list[Trial]] = defaultdict(list)
    for trial in first:
        strata[trial.stratum].append(trial)
    routes: dict[str, list[Route]] = defaultdict(list)
    for trial in trials:
        routes[trial.row].append(trial.route)
    return RoutingScore(
        **dict(_rates(first)),
        confusion={label: {route: pairs[label, route] for route in seen} for label in seen},
        strata={name: _rates(rows) for name, rows in strata.items()},
        thresholds=_thresholds(first, routing),
        calibration=_calibration(first, routing),
        agreement=Rate.of(len(set(each)) == 1 for each in routes.values() if len(each) > 1),
    )


def _rates(trials: Sequence[Trial]) -> Rates:
    return Rates(
        accuracy=Rate.of(trial.route == trial.label for trial in trials),
        automatic=Rate.of(trial.is_automatic for trial in trials),
        wrong=Rate.of(trial.route != trial.label for trial in trials if trial.is_automatic),
        missed=Rate.of(trial.is_automatic for trial in trials if trial.should_stop),
    )


def _thresholds(trials: Sequence[Trial], routing: Routing) -> list[Threshold]:
    """The router's own rule, applied again to the recorded answers at each margin."""
    if not any(trial.answer and trial.answer.margin is not None for trial in trials):
        return []
    found = []
    for margin in sorted({*_MARGINS, routing.margin}):
        moved = routing.model_copy(update={"margin": margin})
        rates = _rates([_rerouted(trial, moved) for trial in trials])
        found.append(Threshold(margin=margin, **dict(rates)))
    return found


def _rerouted(trial: Trial, routing: Routing) -> Trial:
    if trial.answer is None:
        return trial
    route, _ = choose_route(trial.answer, routing)
    blocked = route == "lookup" and not trial.lookup_possible
    return trial.model_copy(update={"route": "review" if blocked else route})


def _calibration(trials: Sequence[Trial], routing: Routing) -> Calibration | None:
    bins: dict[int, list[tuple[float, bool]]] = defaultdict(list)
    for trial in trials:
        answer = trial.answer
        if answer and answer.choice and answer.probabilities and trial.label in routing.options:
            stated = answer.probabilities.get(answer.choice, 0.0)
            bins[min(int(stated * _BINS), _BINS - 1)].append((stated, answer.choice == trial.label))
    if not bins:
        return None
    answers = [pair for pairs in bins.values() for pair in pairs]
    gaps = (abs(sum(stated - right for stated, right in pairs)) for pairs in bins.values())
    return Calibration(
        bins=[
            Bin(
                probability=statistics.fmean(stated for stated, _ in pairs),
                right=Rate.of(right for _, right in pairs),
            )
            for _, pairs in sorted(bins.items())
        ],
        expected_error=sum(gaps) / len(answers),
        brier=statistics.fmean((stated - right) ** 2 for stated, right in answers),
    )
