import numpy as np
import pytest
from scipy.stats import binomtest

from tidegate.decisions.local.calibration import calibrate


def test_the_lowest_margin_that_meets_the_rate_is_chosen():
    answers = [(0.35, False)] * 30 + [(0.55, True)] * 400 + [(0.99, True)] * 400 + [(0.99, False)]
    chosen = calibrate(answers, 0.02, 0.95).chosen
    assert (chosen.margin, chosen.automatic, chosen.wrong) == (0.4, 801, 1)
    exact = binomtest(1, 801, alternative="less").proportion_ci(1 - 0.05 / 10).high
    assert chosen.upper_bound == pytest.approx(exact)


def test_needed_is_exactly_enough():
    needed = calibrate([], 0.02, 0.95).needed
    short = calibrate([(1.0, True)] * (needed - 1), 0.02, 0.95)
    assert (short.chosen, short.too_few) == (None, True)
    assert calibrate([(1.0, True)] * needed, 0.02, 0.95).chosen


def test_a_poor_model_is_not_blamed_on_too_few_labels():
    result = calibrate([(1.0, n % 5 > 0) for n in range(1000)], 0.02, 0.95)
    assert (result.chosen, result.too_few) == (None, False)


def test_the_bound_holds_over_many_samples():
    """Margins are uniform and a route is wrong with chance 0.2 (1 - margin)."""
    random, picked = np.random.default_rng(0), []
    for _ in range(200):
        margins = random.random(1500)
        right = random.random(1500) > 0.2 * (1 - margins)
        answers = list(zip(margins.tolist(), right.tolist(), strict=True))
        if chosen := calibrate(answers, 0.059, 0.95).chosen:
            picked.append(chosen.margin)
    assert len(picked) > 100
    assert sum(0.1 * (1 - margin) > 0.059 for margin in picked) <= 10
