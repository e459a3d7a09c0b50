"""Tidegate under a topic prefix of its own: the example desk, with default settings."""

import re
import shutil
import uuid
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.performance.figures import WrongResultError
from benchmarks.performance.rig import Rig
from benchmarks.performance.traffic import Traffic
from benchmarks.performance.work import Request
from tests.support.pipeline import Pipeline, merged
from tidegate._support.processes import Child
from tidegate.events.codec import Codec
from tidegate.events.requests import Result
from tidegate.kafka.catalogue import STAGES
from tidegate.settings import EXAMPLE_DESK, load_settings
from tidegate.settings.kafka import KafkaSettings

# The tests' pipeline changes these.
_DEFAULTS = {
    "kafka": {"session_timeout": f"{KafkaSettings().session_timeout.seconds}s", "partitions": None},
    "tools": {
        name: {"timeout": f"{tool.timeout.seconds}s"}
        for name, tool in load_settings(EXAMPLE_DESK).tools.items()
    },
}


class Deployment(Pipeline):
    """With `facts` a refund first reads its order, as in the example itself."""

    def __init__(
        self, rig: Rig, *, env: dict[str, str] | None = None, facts: bool = False, **desk: Any
    ) -> None:
        name = f"bench-{uuid.uuid4().hex[:8]}"
        desk = merged(_DEFAULTS, desk)
        servers = rig.broker.bootstrap_servers
        folder = rig.folder / name
        super().__init__(servers, f"{name}.", folder, rig.url, env=env, facts=facts, **desk)
        self.rig, self._facts = rig, facts

    def __enter__(self) -> Self:
        super().__enter__()
        inlet, outlet = self.topics.name("requests"), self.topics.name("results")
        servers, partitions = self.settings.bootstrap_servers, self.topics.partitions
        self.traffic = Traffic(servers, inlet, outlet, partitions, self.check_workers)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            for worker in list(self.workers):
                self.kill(worker)
        self.traffic.close()
        super().__exit__(kind)
        self.delete_topics()
        shutil.rmtree(self.directory, ignore_errors=True)

    def check_workers(self) -> None:
        for worker in self.workers:
            if worker.returncode is not None:
                raise worker.failure()

    def check_results(self, requests: Sequence[Request], status: str = "completed") -> list[Result]:
        """Decoding waits until the clock has stopped, since users do it on their own machines."""
        codec, arrivals = Codec(), self.traffic.arrivals
        results = [codec.decode(Result, arrivals[request.id].value) for request in requests]
        found = Counter((r.status, r.reason and r.reason.code) for r in results)
        if any(seen != status for seen, _ in found):
            raise WrongResultError(f"The results should all be {status}, and are {dict(found)}.")
        return results

    def check_refunds(self, requests: Sequence[Request], *, resends: bool = False) -> Counter[str]:
        self.check_results(requests)
        return self.rig.check_refunds(requests, resends=resends, facts=self._facts)

    def throughput(self, count: int) -> float:
        requests = self.rig.work.refunds(count)
        rate = self.traffic.burst(requests)
        self.check_refunds(requests)
        return rate

    def latencies(self, count: int, rate: float | None = None) -> list[float]:
        """Seconds for each refund, at `rate` a second or else one at a time."""
        requests, traffic = self.rig.work.refunds(count), self.traffic
        latencies = traffic.paced(requests, rate) if rate else traffic.one_at_a_time(requests)
        self.check_refunds(requests)
        return latencies

    def bytes_by_topic(self) -> Counter[str]:
        """The size of each topic's segments on the broker's disk."""
        sizes: Counter[str] = Counter()
        for file in (self.rig.broker.directory / "data").glob(f"{self.topics.prefix}*/*.log"):
            sizes[self.topics.bare(file.parent.name.rpartition("-")[0])] += file.stat().st_size
        return sizes


def stage_processes(worker: Child) -> dict[str, psutil.Process]:
    children = psutil.Process(worker.pid).children()
    return {stage: child for stage in STAGES for child in children if stage in child.cmdline()}


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def peak_megabytes(process: psutil.Process) -> float:
    """The most resident memory that the process has ever had. Linux keeps count of it."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
