"""What every row shares: a broker, the shop, a scratch folder and the sizes."""

import os
import sys
import tempfile
import urllib.request
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from benchmarks.performance.figures import WrongResultError
from benchmarks.performance.work import Request, Work
from tidegate._support.processes import LOOPBACK, Child, free_port
from tidegate.local.broker import Broker

ROOT = Path(__file__).parents[2]
# The local broker starts with a small heap, to suit a laptop. A server's does not.
_JAVA_OPTIONS = ("-Xms1g",)


@dataclass
class Rig:
    folder: Path
    broker: Broker
    services: Child
    url: str
    rounds: int
    scale: float
    whole_backlog: bool
    work: Work = field(default_factory=Work)

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def ledger(self) -> tuple[Counter[tuple[str, int]], Counter[str]]:
        """The refunds made, and the calls counted, since the last time."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/ledger", timeout=60) as response:
            ledger = orjson.loads(response.read())
        return Counter(map(tuple, ledger["refunds"])), Counter(ledger["counts"])

    def check_refunds(
        self, requests: Sequence[Request], *, resends: bool = False, facts: bool = False
    ) -> Counter[str]:
        """The shop made each of these refunds once, and no other. Gives its counts."""
        made, counts = self.ledger()
        wanted = Counter((request.order_id, request.amount) for request in requests)
        if made != wanted:
            lost, extra = (wanted - made).total(), (made - wanted).total()
            raise WrongResultError(f"The ledger lacks {lost} refunds, and has {extra} too many.")
        if counts["posts"] != len(requests) and not resends:
            raise WrongResultError(f"{len(requests)} refunds took {counts['posts']} POSTs.")
        if facts and counts["reads"] < len(requests):
            raise WrongResultError(f"{len(requests)} refunds took only {counts['reads']} reads.")
        return counts


def start_module(name: str, folder: Path, *arguments: str) -> Child:
    """Run a module of this package, and wait until it prints `ready`."""
    command = [sys.executable, "-m", f"benchmarks.performance.{name}", *arguments]
    child = Child(name, command, log=folder / f"{name}.log", cwd=ROOT)
    child.wait_until(lambda: "ready" in child.output().splitlines(), 120)
    return child


@contextmanager
def open_rig(rounds: int, scale: float, *, whole_backlog: bool = False) -> Iterator[Rig]:
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    with ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="tidegate-bench-")))
        broker = exits.enter_context(Broker(folder / "broker", java_options=_JAVA_OPTIONS))
        port = free_port()
        services = exits.enter_context(start_module("services", folder, str(port)))
        url = f"http://{LOOPBACK}:{port}"
        yield Rig(folder, broker, services, url, rounds, scale, whole_backlog)
