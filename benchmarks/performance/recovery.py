"""The row about kill -9, at Tidegate's default timeouts."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.performance.deployment import Deployment
from benchmarks.performance.figures import Figure
from benchmarks.performance.rig import Rig

_RATE = 100
_SECONDS_BEFORE, _SECONDS_AFTER = 2, 2


def recovery(rig: Rig) -> Iterator[Figure]:
    moved, restarted = [], []
    with Deployment(rig) as tidegate:

        def restart() -> None:
            tidegate.kill(tidegate.workers[0])
            tidegate.start()

        tidegate.start()
        for _ in range(rig.rounds):
            restarted.append(_outage(tidegate, restart))
        for _ in range(rig.rounds):
            tidegate.start()
            tidegate.throughput(rig.size(500))
            moved.append(_outage(tidegate, lambda: tidegate.kill(tidegate.workers[0])))
    yield Figure("From the kill to the last result, on a restart", "s", restarted, at_most=20)
    yield Figure("From the kill to the last result, on another worker", "s", moved, at_most=30)


def _outage(tidegate: Deployment, kill: Callable[[], None]) -> float:
    """Seconds until every request sent around the kill has its result, interrupted calls too."""

    def strike() -> float:
        time.sleep(_SECONDS_BEFORE)
        killed_at = time.monotonic()
        kill()
        return killed_at

    requests = tidegate.rig.work.refunds(_RATE * (_SECONDS_BEFORE + _SECONDS_AFTER))
    with ThreadPoolExecutor(1) as killer:
        killed_at = killer.submit(strike)
        tidegate.traffic.paced(requests, _RATE)
    tidegate.check_refunds(requests, resends=True)
    return max(tidegate.traffic.arrivals[each.id].at for each in requests) - killed_at.result()
