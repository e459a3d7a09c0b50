import pytest

from tidegate.core.desk import Routing
from tidegate.evaluation.rates import Estimate, Rate, percentile
from tidegate.evaluation.routing import score_routing
from tidegate.evaluation.trial import Trial


@pytest.mark.parametrize(
    ("count", "total", "low", "high"),
    [(0, 10, 0, 0.3085), (5, 10, 0.1871, 0.8129), (10, 10, 0.6915, 1)],
)
def test_a_rate_has_the_exact_interval(count, total, low, high):
    rate = Rate.of(number < count for number in range(total))
    assert (rate.low, rate.high) == pytest.approx((low, high), abs=1e-4)


def test_a_rate_of_nothing_is_not_zero():
    assert Rate.of([]).value is None


def test_a_mean_and_percentiles():
    assert Estimate.mean([9, 10, 11]).high == pytest.approx(12.484, abs=1e-3)
    assert [percentile(range(100, 0, -1), percent) for percent in (50, 95)] == [50, 95]


def test_repeats_measure_agreement_and_narrow_no_interval():
    same = {"system": "s", "label": "draft", "stratum": "s", "status": "completed"}
    routes = {"steady": ["draft", "draft"], "wavering": ["draft", "review"]}
    trials = [
        Trial(row=row, repeat=repeat, route=route, **same)
        for row, taken in routes.items()
        for repeat, route in enumerate(taken)
    ]
    score = score_routing(trials, Routing())
    assert (score.agreement.value, score.accuracy.total) == (0.5, 2)
