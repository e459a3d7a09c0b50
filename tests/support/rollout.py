"""A stricter rule rolled out to two real workers under steady load."""

import json
import subprocess
import sys
import time
from typing import NamedTuple

from tests.support.pipeline import PATIENCE, refund
from tidegate.events.audit import read_entry

STRICTER = """@id("no-small-refunds") forbid (principal, action == Action::"refund_order", resource)
when { context.args.amount_cents == 1 };"""


class Rolled(NamedTuple):
    """`seconds` run from the edit until every task had published the new policy."""

    seconds: float
    sent: list[str]
    results: list
    later: list
    audit: dict


def publish_stricter(pipeline):
    (pipeline.config.parent / "policy" / "stricter.cedar").write_text(STRICTER)
    pipeline.configure(policy={"version": 2})


def adoptions(pipeline):
    """How many tasks have begun to use version 2."""
    records = (seen for seen in pipeline.records("policies") if b"/" not in seen.key)
    return sum(json.loads(seen.event.bundle)["version"] == 2 for seen in records)


def versions_judged(pipeline):
    entries = map(read_entry, pipeline.settled("audit"))
    return {entry.policy_version for entry in entries if entry.kind == "verdict"}


def roll_out(pipeline, per_second):
    sent = []

    def send(count):
        for number in range(len(sent), len(sent) + count):
            sent.append(f"r-{number}")
            agent = {"id": f"agent-{number % 16}", "roles": ["support"]}
            pipeline.send(refund(sent[-1], 1, ("1842", "1843")[number % 2], agent))
        return sent[-count:]

    for name in send(16):
        pipeline.final(name)
    publish_stricter(pipeline)
    began, before = time.monotonic(), len(sent)
    while adoptions(pipeline) < 2 * pipeline.topics.partitions:
        passed = time.monotonic() - began
        assert passed < PATIENCE, "The policy was not taken up."
        if (due := before + int(passed * per_second) - len(sent)) > 0:
            send(due)
        pipeline.read(0.02)
    seconds = time.monotonic() - began
    later = [pipeline.final(name) for name in send(16)]
    results = pipeline.finals(len(sent))
    command = [sys.executable, "-m", "tidegate", "audit", "verify", "--json", "--config"]
    verified = subprocess.run(
        [*command, pipeline.config], env=pipeline.env, capture_output=True, text=True
    )
    assert verified.returncode == 0, verified.stdout + verified.stderr
    return Rolled(seconds, sent, results, later, json.loads(verified.stdout))
