"""The long fault run: every fault of tests/faults, on three brokers, under steady traffic.

    python benchmarks/faults.py            # starts no fault after 15 minutes
    python benchmarks/faults.py --small    # each kind of fault once

It starts Kafka, a shop and eight workers of its own, and prints the manual's tables.
It exits 1 on a violation, or if too few faults struck, and then keeps its logs.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.faults import faults, outages
from tests.faults.brokers import three_brokers
from tests.faults.judge import Evidence, judge, stopped_at_the_total
from tests.faults.trial import Trial, rig, unsettle
from tidegate.kafka.catalogue import AUTHORITY_STAGES

Plan = dict[str, list[faults.Fault]]


class Scale(NamedTuple):
    requests: int
    rate: float
    least_faults: int
    broker_rest: float


FULL = Scale(requests=30_000, rate=42, least_faults=200, broker_rest=8)
SMALL = Scale(requests=1_000, rate=6, least_faults=0, broker_rest=4)


def full_plan(seed: int) -> Plan:
    """Two rounds, so that a run that is cut short has still met every kind."""

    def shuffled(lane: list[faults.Fault]) -> list[faults.Fault]:
        return random.sample(lane, len(lane))

    random = Random(seed)
    lanes = {stage: faults.every_fault(stage) for stage in AUTHORITY_STAGES}
    plan = {stage: shuffled(lane) + shuffled(lane) for stage, lane in lanes.items()}
    first = shuffled(outages.of_brokers() + outages.of_every_worker())
    return plan | {"broker": first + shuffled(outages.of_brokers())}


def small_plan(seed: int) -> Plan:
    plan: Plan = {}
    seen = set()
    for name, lane in reversed(full_plan(seed).items()):
        share = len(lane) if name in ("broker", "router") else 4
        fresh = {fault.kind: fault for fault in lane if fault.kind not in seen}
        # The dispatcher chooses first, and most often commits with no new input.
        plan[name] = sorted(fresh.values(), key=lambda f: "no new input" not in f.kind)[:share]
        seen |= {fault.kind for fault in plan[name]}
    return plan


def table(title: str, counts: dict[str, int]) -> None:
    print(f"\n| {title} | Count |\n|---|--:|")
    for name, count in counts.items():
        print(f"| {name if name.startswith('kill') else name[0].upper() + name[1:]} | {count:,} |")


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def traffic_counts(trial: Trial, evidence: Evidence, dropped: int) -> dict[str, int]:
    latest = {card.approval_id: card for card in evidence.approvals}.values()
    accepted = {answer.command_id for answer in evidence.answers if answer.accepted}
    in_outages = set(trial.approved_in_outages)
    return {
        "requests": len(evidence.requests),
        "duplicates of them": trial.traffic.duplicates,
        "commands": len(evidence.commands),
        "effects in the shop's ledger": len(evidence.ledger),
        "of them `cancel_shipment`": sum(row["kind"] != "refund" for row in evidence.ledger),
        "refunds denied for passing the order's total": len(stopped_at_the_total(evidence)),
        "replies that the shop dropped": dropped,
        "approvals asked for": sum(card.kind == "tool_call" for card in latest),
        "approvals sent in time while every worker was stopped": len(in_outages),
        "of them accepted (the rest came second, or met a rule)": len(in_outages & accepted),
        "unknown outcomes shown to a person": sum(c.kind == "unknown_outcome" for c in latest),
        "requests open on `approvals` at the end": sum(c.state == "pending" for c in latest),
    }


def run(directory: Path, seed: int, plan: Plan, scale: Scale, seconds: float) -> bool:
    began = time.monotonic()
    # A call starts only if its commit takes less than `send_grace`, and replicas slow a commit.
    desk = {"timing": {"approval_ttl": "20s", "send_grace": "3s"}, "kafka": {"replication": 3}}
    with (
        rig(directory, three_brokers) as running,
        Trial(running, directory, seed, patience=30, log=progress, **desk) as trial,
    ):
        dropped = unsettle(trial.shop)
        pace = {"rate": scale.rate, "broker_rest": scale.broker_rest}
        trial.storm(plan, requests=scale.requests, seconds=seconds, **pace)
        progress("Waiting for the last answers.")
        trial.come_to_rest()
        progress("Verifying the audit log.")
        evidence = trial.evidence()

    found = judge(evidence)
    planned = [fault.kind for lane in plan.values() for fault in lane]
    struck = Counter(fault.kind for _, fault in trial.fired)
    print(f"Seed {seed} took {time.monotonic() - began:.0f} s.")
    table("Traffic", traffic_counts(trial, evidence, sum(fault.hits for fault in dropped)))
    kinds = {kind: struck[kind] for kind in sorted(planned, key=str.lower)}
    table("Faults that struck", kinds | {f"all, of {len(planned)} planned": struck.total()})
    table("Violations", {check: len(each) for check, each in found.items()})
    print(f"\n`tidegate audit verify` checked: {trial.audit['checked']}")
    for target, fault in trial.missed:
        print(f"Did not strike, and is not counted: {target}: {fault}")
    failures = [f"{check}: {violation}" for check, each in found.items() for violation in each[:10]]
    failures += [f"Never struck: {kind}" for kind, count in kinds.items() if not count]
    if struck.total() < scale.least_faults:
        failures.append(f"Fewer than {scale.least_faults} faults struck.")
    print("\n".join(failures) or "Passed.")
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the authority stages through every fault.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--small", action="store_true", help="each kind of fault once")
    parser.add_argument("--seconds", type=float, default=900, help="start no fault after this")
    arguments = parser.parse_args()
    plan, scale = (small_plan, SMALL) if arguments.small else (full_plan, FULL)
    directory = Path(tempfile.mkdtemp(prefix="tidegate-faults-"))
    progress(f"Logs and state are in {directory}, which is deleted if the run passes.")
    if not run(directory, arguments.seed, plan(arguments.seed), scale, arguments.seconds):
        return 1
    shutil.rmtree(directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
