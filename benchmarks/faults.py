"""The long fault run: every fault of tests/faults on every stage, under steady traffic.

    python benchmarks/faults.py

It starts a broker, a shop and eight workers of its own, and takes about six minutes. It exits 1
on a violation, or if fewer than 50 faults fired, and then keeps its logs.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.faults import faults
from tests.faults.judge import judge
from tests.faults.trial import Trial, rig, unsettle
from tidegate.kafka.catalogue import AUTHORITY_STAGES

LEAST_FAULTS = 50


def plan(seed: int) -> dict[str, list[faults.Fault]]:
    lanes = {stage: faults.every_fault(stage) for stage in AUTHORITY_STAGES}
    for stage, lane in lanes.items():
        Random(f"{seed} {stage}").shuffle(lane)
    return lanes | {"broker": [faults.restart_broker(by) for by in ("kill -9", "SIGTERM")]}


def table(title: str, counts: dict[str, int]) -> None:
    print(f"\n{title}")
    for name, count in counts.items():
        print(f"{count:>9,}  {name}")


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def run(directory: Path, seed: int, requests: int, seconds: float) -> bool:
    began = time.monotonic()
    desk = {"timing": {"approval_ttl": "20s"}}
    with (
        rig(directory) as running,
        Trial(running, directory, seed, patience=30, log=progress, **desk) as trial,
    ):
        dropped = unsettle(trial.shop)
        pace = {"rate": requests / (0.85 * seconds), "broker_rest": seconds / 4}
        trial.storm(plan(seed), requests=requests, seconds=seconds, **pace)
        trial.come_to_rest()
        evidence = trial.evidence()

    finals = Counter(result.status for result in evidence.results if result.final)
    latest = {card.approval_id: card for card in evidence.approvals}.values()
    found = judge(evidence)
    print(f"Seed {seed}, {time.monotonic() - began:.0f} s")
    table(
        "Traffic",
        {
            "requests": len(evidence.requests),
            "duplicates of them": trial.traffic.duplicates,
            "commands": len(evidence.commands),
            "effects in the shop's ledger": len(evidence.ledger),
            "of them cancel_shipment": sum(r["kind"] != "refund" for r in evidence.ledger),
            "replies that the shop dropped": sum(fault.hits for fault in dropped),
            "approvals asked for": sum(card.kind == "tool_call" for card in latest),
            "unknown outcomes shown": sum(card.kind == "unknown_outcome" for card in latest),
        },
    )
    still_open = sum(card.state == "pending" for card in latest)
    table("Requests at the end", dict(finals.most_common()) | {"open": still_open})
    kinds = Counter(fault.kind for _, fault in trial.fired)
    table(f"Faults that fired: {kinds.total()}", dict(sorted(kinds.items())))
    for target, fault in trial.missed:
        print(f"Not fired, and not counted: {target}: {fault}")
    table("Checked by audit verify", trial.audit["checked"])
    table("Violations", {check: len(each) for check, each in found.items()})
    for check, each in found.items():
        for violation in each[:10]:
            print(f"{check}: {violation}")
    if kinds.total() < LEAST_FAULTS:
        print(f"Fewer than {LEAST_FAULTS} faults fired.")
    return kinds.total() >= LEAST_FAULTS and not any(found.values())


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the authority stages through every fault.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--requests", type=int, default=10_000, help="the least to send")
    parser.add_argument("--seconds", type=float, default=360, help="start no fault after this")
    arguments = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="tidegate-faults-"))
    progress(f"Logs and state are in {directory}, which is deleted if the run passes.")
    if not run(directory, arguments.seed, arguments.requests, arguments.seconds):
        return 1
    shutil.rmtree(directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
