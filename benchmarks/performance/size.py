"""Rows about size: large state, restoring it, and a long backlog."""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime

from confluent_kafka import Consumer, TopicPartition

from benchmarks.performance.deployment import Deployment, peak_megabytes, stage_processes
from benchmarks.performance.figures import Figure, WrongResultError, ratios
from benchmarks.performance.rig import Rig
from benchmarks.performance.seeding import SEEDED_AMOUNT, seed
from benchmarks.performance.work import HELD_AMOUNT, refund
from tidegate._support.processes import Child

_MEGABYTES = 400
_BACKLOG_SECONDS = 120
_BACKLOG_PARTS = 5
_PHASE = re.compile(r"^(\S+ \S+) router INFO The router is (restoring|running)", re.MULTILINE)


def state(rig: Rig) -> Iterator[Figure]:
    """The restores and the throughput share a row, because seeding takes longer than either."""
    sizes = small, large = rig.size(100_000), rig.size(1_000_000)
    restores, reads, rates = defaultdict(list), defaultdict(list), defaultdict(list)
    with ExitStack() as exits:
        deployments = {size: exits.enter_context(Deployment(rig)) for size in sizes}
        seeded = {size: list(rig.work.numbers(size)) for size in sizes}
        for size, tidegate in deployments.items():
            seed(tidegate.settings, seeded[size])
        for _ in range(rig.rounds):
            for size, tidegate in deployments.items():
                reads[size].append(_read_and_discard(tidegate))
                restores[size].append(_restore_router(tidegate))
        for size, tidegate in deployments.items():
            # Every stage's peak memory then includes a restore from nothing.
            shutil.rmtree(tidegate.state_dir)
            tidegate.start()
            _check_remembered(tidegate, seeded[size][:: max(1, size // 200)])
            held = rig.work.refunds(size // 100, HELD_AMOUNT)
            tidegate.traffic.burst(held)
            tidegate.check_results(held, "pending_approval")
        local = sum(f.stat().st_size for f in deployments[large].state_dir.rglob("*.sst"))
        for _ in range(rig.rounds):
            for size, tidegate in deployments.items():
                rates[size].append(tidegate.throughput(rig.size(7000)))
        peaks = list(_peaks(deployments[large].workers[0]))

    for size in sizes:
        yield Figure(f"{size:,} remembered and {size // 100:,} pending", "/s", rates[size])
    kept = [100 * ratio for ratio in ratios(rates[large], rates[small])]
    yield Figure("Throughput kept with ten times the state", "%", kept, at_least=80)
    yield from peaks
    yield Figure("Local disk for each remembered request", "bytes", [local / large])
    for size in sizes:
        yield Figure(f"Restoring a router with {size:,} requests", "s", restores[size])
        yield Figure("  reading and discarding its changelog", "s", reads[size])
    slower = ratios(restores[large], reads[large])
    yield Figure(f"Restore over read, with {large:,}", "times", slower, at_most=3)
    growth = ratios(restores[large], restores[small])
    yield Figure("Restore time for ten times the state", "times", growth, at_most=12)


def backlog(rig: Rig) -> Iterator[Figure]:
    """It works off the head of the backlog, or all of it, and reports memory along the way."""
    with Deployment(rig) as tidegate:
        numbers = list(rig.work.numbers(rig.size(1_000_000)))
        tidegate.traffic.pour(map(refund, numbers))
        worker = tidegate.start()
        stages, traffic = stage_processes(worker), tidegate.traffic
        for part in range(1, _BACKLOG_PARTS + 1):
            if rig.whole_backlog:
                traffic.read_until(len(numbers) * part // _BACKLOG_PARTS)
            else:
                until = time.monotonic() + rig.scale * _BACKLOG_SECONDS / _BACKLOG_PARTS
                while time.monotonic() < until:
                    traffic.read(0.2)
            most = max(process.memory_info().rss for process in stages.values()) / 1e6
            done = f"{len(traffic.arrivals):,} of {len(numbers):,}"
            yield Figure(f"The largest stage after {done} results", "MB", [most])
        yield from _peaks(worker)
        tidegate.stop(worker)
        answered = [refund(int(request_id[2:])) for request_id in traffic.arrivals]
        tidegate.check_results(answered)
    made, _ = rig.ledger()
    if any(made[each.order_id, each.amount] != 1 for each in answered) or made.total() != len(made):
        raise WrongResultError("The ledger lacks a refund that was reported, or has one twice.")


def _peaks(worker: Child) -> Iterator[Figure]:
    for name, process in stage_processes(worker).items():
        peak = [peak_megabytes(process)]
        yield Figure(f"Peak memory of the {name}", "MB", peak, at_most=_MEGABYTES)


def _check_remembered(tidegate: Deployment, numbers: list[int]) -> None:
    again = [refund(number, SEEDED_AMOUNT) for number in numbers]
    tidegate.traffic.burst(again)
    tidegate.check_results(again, "duplicate")
    tidegate.rig.check_refunds([])


def _restore_router(tidegate: Deployment) -> float:
    """Seconds from being given the tasks to running them, by the worker's log."""
    shutil.rmtree(tidegate.state_dir, ignore_errors=True)
    worker = tidegate.start("router", "--log-level", "info")
    tidegate.stop(worker)
    at = {phase: datetime.fromisoformat(time) for time, phase in _PHASE.findall(worker.output())}
    return (at["running"] - at["restoring"]).total_seconds()


def _read_and_discard(tidegate: Deployment) -> float:
    topic, unfinished = tidegate.topics.name("state.router"), tidegate.topics.partitions
    properties = {"bootstrap.servers": tidegate.settings.bootstrap_servers, "group.id": "discard"}
    properties |= {"enable.auto.commit": False, "enable.partition.eof": True}
    # With the defaults it would sleep for a second whenever its queue filled.
    properties |= {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 20}
    began = time.monotonic()
    with Consumer(properties) as consumer:
        consumer.list_topics(topic, 10)
        consumer.assign([TopicPartition(topic, number, 0) for number in range(unfinished)])
        while unfinished:
            for message in consumer.consume(2000, 0.01):
                if message.error():
                    unfinished -= 1
        return time.monotonic() - began
