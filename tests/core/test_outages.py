"""An outage of Tidegate delays work and changes no answer.

Each seeded script is played twice, with outages and without. Two kinds of request may differ: one
with a deadline, and one whose question no model took within `timing.queue_timeout`.
"""

from functools import cache

import pytest

from tests.support import invariants
from tests.support.invariants import TimersFirst
from tests.support.script import Play, outages_of

SEEDS = range(80)


@cache
def calm(seed):
    return Play(seed)


def changed_answers(play):
    usual = calm(play.seed)
    compared = sorted(set(play.world.requests) - play.excused - usual.excused)
    pairs = {order: (usual.answers(order), play.answers(order)) for order in compared}
    return {order: pair for order, pair in pairs.items() if pair[0] != pair[1]}


@pytest.mark.parametrize("seed", SEEDS)
def test_an_outage_changes_no_answer(seed):
    play = Play(seed, outages_of(seed))
    for usual, disturbed in changed_answers(play).values():
        assert disturbed == usual, play.outages
    invariants.check_at_rest(calm(seed).world)
    invariants.check_at_rest(play.world)


def test_the_checks_fail_if_timers_wait_for_no_watermark():
    def breaks(check):
        for play in map(timers_first, SEEDS):
            try:
                check(play.world)
            except AssertionError:
                return True
        return False

    @cache
    def timers_first(seed):
        return Play(seed, outages_of(seed), TimersFirst)

    assert any(changed_answers(timers_first(seed)) for seed in SEEDS)
    assert breaks(invariants.append_time_decides)
    assert breaks(invariants.kept_cancels_are_honoured)
    assert breaks(invariants.no_effect_twice)
