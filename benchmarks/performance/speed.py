"""Rows about allowed refunds: throughput, latency, and what telemetry and idling cost."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

import psutil

from benchmarks.performance.deployment import Deployment, cpu_seconds, stage_processes
from benchmarks.performance.figures import Figure, WrongResultError, percentile, ratios
from benchmarks.performance.hop import bare_hop
from benchmarks.performance.peer import Shape, open_peer
from benchmarks.performance.rig import Rig
from tidegate._support.processes import Child
from tidegate.kafka.catalogue import AUTHORITY_STAGES

_SHAPES = [Shape(*each) for each in [(1, 1), (2, 1), (2, 2), (2, 4), (2, 8), (3, 1), (3, 2)]]
_SHAPES += [Shape(4, 1), Shape(4, 2)]
_LOADS = {"Tidegate": (10, 30, 100, 200, 400, 800, 1200), "DBOS": (10, 30, 100, 200, 400, 600)}
_LOAD_SECONDS = 4
_RECOMMENDED_SAMPLING = {
    "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
    "OTEL_TRACES_SAMPLER_ARG": "0.02",
}
_KEPT_APART = ("audit", "outbox", "state")


def warm_up(rig: Rig) -> None:
    """The broker's JIT needs both large transactions and thousands of small ones."""
    with Deployment(rig) as tidegate:
        tidegate.start()
        tidegate.throughput(rig.size(3000))
        tidegate.latencies(rig.size(2400), rate=40)


def throughput(rig: Rig) -> Iterator[Figure]:
    return _beside_the_peer(rig, facts=False, refunds=12_000, target=2.5)


def facts(rig: Rig) -> Iterator[Figure]:
    return _beside_the_peer(rig, facts=True, refunds=8_000, target=2)


def _beside_the_peer(rig: Rig, *, facts: bool, refunds: int, target: float) -> Iterator[Figure]:
    ours, theirs, costs = [], [], defaultdict(list)
    with (
        open_peer(rig, max(shape.processes for shape in _SHAPES), facts=facts) as peer,
        Deployment(rig, facts=facts) as tidegate,
    ):
        peer.throughput(rig.size(600), _SHAPES[-1])
        tried = {shape: peer.throughput(rig.size(500), shape) for shape in _SHAPES}
        for shape, rate in tried.items():
            yield Figure(f"{peer.name}, trying processes x threads: {shape}", "/s", [rate])
        # One short try may rank them wrongly, so each round takes the better of the best two.
        best = sorted(tried, key=tried.__getitem__)[-2:]
        for _ in range(rig.rounds):
            worker = _start_all(tidegate)
            tidegate.throughput(rig.size(1000))
            count, before = rig.size(refunds), _usage(tidegate, worker)
            ours.append(tidegate.throughput(count))
            for name, total in _usage(tidegate, worker).items():
                costs[name].append((total - before[name]) / count)
            tidegate.stop(worker)
            theirs.append(max(peer.throughput(rig.size(1500), shape) for shape in best))
    yield Figure("Tidegate, plain `tidegate run`", "/s", ours)
    yield Figure(f"{peer.name}, at the better of {best[1]} and {best[0]}", "/s", theirs)
    yield Figure(f"Tidegate over {peer.name}", "times", ratios(ours, theirs), at_least=target)
    for (name, unit), samples in costs.items():
        yield Figure(f"For each request, {name}", unit, samples)


def latency(rig: Rig) -> Iterator[Figure]:
    p50 = defaultdict(list)
    with ExitStack() as exits:
        hop, peer = exits.enter_context(bare_hop(rig)), exits.enter_context(open_peer(rig, 1))
        hop.one_at_a_time(rig.work.refunds(rig.size(100)))
        deployments = {
            count: exits.enter_context(Deployment(rig, kafka={"partitions": count}))
            for count in (4, 1, 12)
        }
        with_read = exits.enter_context(Deployment(rig, facts=True))
        for tidegate in (*deployments.values(), with_read):
            tidegate.start()
            tidegate.latencies(rig.size(200), rate=100)
        # Latency follows the machine's drift most of all, so its rounds are short and many.
        for _ in range(3 * rig.rounds):
            p50["peer"].append(_p50(peer.latencies(rig.size(40), Shape(1, 1))))
            p50["alone"].append(_p50(deployments[4].latencies(rig.size(40))))
            p50["read"].append(_p50(with_read.latencies(rig.size(25))))
            p50["hop"].append(_p50(hop.one_at_a_time(rig.work.refunds(rig.size(100)))))
            for count, tidegate in deployments.items():
                p50[count].append(_p50(tidegate.latencies(rig.size(400), rate=100)))
    yield Figure("A bare hop, p50", "ms", p50["hop"])
    yield Figure(f"{peer.name}, one at a time, p50", "ms", p50["peer"])
    yield Figure("One at a time, p50", "ms", p50["alone"])
    yield Figure("One at a time, in bare hops", "hops", ratios(p50["alone"], p50["hop"]), None, 7)
    yield Figure("One at a time with a read, p50", "ms", p50["read"])
    yield Figure("With a read, in bare hops", "hops", ratios(p50["read"], p50["hop"]), at_most=12)
    for count in sorted(deployments):
        yield Figure(f"At 100 a second, p50, with partitions: {count}", "ms", p50[count])
    yield Figure("At 100 a second, in bare hops", "hops", ratios(p50[4], p50["hop"]), at_most=16)
    yield Figure("12 partitions over 1", "times", ratios(p50[12], p50[1]), at_most=2)


def load(rig: Rig) -> Iterator[Figure]:
    """Latency against load, for the plot. Each point is one run."""

    def point(system: str, rate: int, latencies: list[float]) -> Iterator[Figure]:
        for name, share in (("p50", 0.5), ("p99", 0.99)):
            milliseconds = 1000 * percentile(latencies, share)
            yield Figure(f"{system} at {rate} a second, {name}", "ms", [milliseconds])

    with Deployment(rig) as tidegate:
        tidegate.start()
        tidegate.throughput(rig.size(1000))
        for rate in _LOADS["Tidegate"]:
            latencies = tidegate.latencies(rig.size(rate * _LOAD_SECONDS), rate)
            yield from point("Tidegate", rate, latencies)
    with open_peer(rig, 2) as peer:
        peer.throughput(rig.size(400), Shape(2, 1))
        for rate in _LOADS["DBOS"]:
            latencies = peer.latencies(rig.size(rate * _LOAD_SECONDS), Shape(2, 1), rate)
            yield from point(peer.name, rate, latencies)


def telemetry(rig: Rig) -> Iterator[Figure]:
    variables = _RECOMMENDED_SAMPLING | {"OTEL_EXPORTER_OTLP_ENDPOINT": rig.url}
    off, on, exports = [], [], 0
    with Deployment(rig) as plain, Deployment(rig, env=variables) as traced:
        for tidegate in (plain, traced):
            tidegate.start()
            tidegate.throughput(rig.size(1000))
        for _ in range(rig.rounds):
            off.append(plain.throughput(rig.size(7000)))
            requests = rig.work.refunds(rig.size(7000))
            on.append(traced.traffic.burst(requests))
            exports += traced.check_refunds(requests)["traces"]
        traced.stop(traced.workers[0])
    if not exports + rig.ledger()[1]["traces"]:
        raise WrongResultError("Telemetry was on, and no trace was exported.")
    yield Figure("Telemetry off", "/s", off)
    yield Figure("Metrics on, and 2% of traces", "/s", on)
    yield Figure("Cost", "%", [100 * (1 - ratio) for ratio in ratios(on, off)], at_most=15)


def idle(rig: Rig) -> Iterator[Figure]:
    shares = []
    with Deployment(rig) as tidegate:
        parent = psutil.Process(_start_all(tidegate).pid)
        processes = [parent, *parent.children(recursive=True)]
        tidegate.throughput(rig.size(1000))
        time.sleep(6)  # The stages then have committed their last positions.
        for _ in range(rig.rounds):
            began, before = time.monotonic(), sum(map(cpu_seconds, processes))
            time.sleep(max(1, 6 * rig.scale))
            used = sum(map(cpu_seconds, processes)) - before
            shares.append(100 * used / (time.monotonic() - began))
        tidegate.check_workers()
    yield Figure("All six stages and their supervisor, of one core", "%", shares, at_most=5)


def _start_all(tidegate: Deployment) -> Child:
    return tidegate.start("--log-level", "warning")  # With no stage named, all six start.


def _p50(latencies: list[float]) -> float:
    return 1000 * median(latencies)


def _usage(tidegate: Deployment, worker: Child) -> dict[tuple[str, str], float]:
    """Running totals of CPU time and of the broker's disk, by name and unit."""
    rig, stages = tidegate.rig, stage_processes(worker)
    processes = {name: stages[name] for name in AUTHORITY_STAGES}
    processes["broker"] = psutil.Process(rig.broker.process.pid)
    processes["shop"] = psutil.Process(rig.services.pid)
    usage = {(f"CPU of the {name}", "µs"): 1e6 * cpu_seconds(p) for name, p in processes.items()}
    sizes = dict.fromkeys([*_KEPT_APART, "all other topics"], 0)
    for topic, size in tidegate.bytes_by_topic().items():
        kind = topic.partition(".")[0]
        sizes[kind if kind in sizes else "all other topics"] += size
    return usage | {(f"disk for {kind}", "bytes"): size for kind, size in sizes.items()}
