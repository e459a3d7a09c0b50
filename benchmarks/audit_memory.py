"""Peak memory of `tidegate audit` on a long log. The target is 300 MB for a million records.

    python benchmarks/audit_memory.py --bootstrap-servers 127.0.0.1:9092

The stages run one routed lookup and one refund in memory. Their records are then copied under new
ids, keys and times, chained, and written to topics of this run's own, which it deletes at the end.
Every refund is for another order and inside the limit's window, so no total ever ages out.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import Producer

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.world import PLAIN_DESK
from tidegate.core.memory import Driver
from tidegate.events import keys
from tidegate.events.audit import GENESIS, AuditRecord, chain_partition, link_hash
from tidegate.events.calls import Report
from tidegate.events.codec import Codec
from tidegate.events.models import RouteAnswer
from tidegate.kafka import topics
from tidegate.kafka.cluster import Cluster
from tidegate.settings import load_policy, load_settings

TARGET_MB = 300
ORDER = "987654321"
PARTITIONS = 4


def samples(settings, policy):
    """For each request: its audit records and its effect."""
    refund = {"tool": "refund_order", "arguments": {"order_id": ORDER, "amount_cents": 2500}}
    for content in ({"operation": refund}, {"text": f"Where is order {ORDER}?"}):
        driver = Driver(settings, policy, partitions=1)
        envelope = {"request_id": "sample", "principal": {"id": "agent-4", "roles": ["support"]}}
        driver.publish("requests", json.dumps(envelope | content).encode())
        driver.run()
        for question in driver.questions:
            echo = question.model_dump(include={"request_key", "question_hash", "trace"})
            odds = {"lookup": 0.7, "draft": 0.2, "review": 0.1}
            driver.answer(RouteAnswer(**echo, choice="lookup", probabilities=odds, margin=0.5))
        driver.run()
        (job,) = driver.jobs
        sent = {"dedup_key": job.effect.dedup_key, "action": "send", "attempt": 1}
        driver.report(Report(**sent, status="succeeded", output={"item": "mug", "status": "sent"}))
        driver.run()
        yield list(driver.events("audit")), job.effect


def fill(settings, wanted):
    policy, codec = load_policy(settings), Codec()
    producer = Producer(
        {
            "bootstrap.servers": settings.bootstrap_servers,
            "compression.type": "lz4",
            "enable.idempotence": True,
            "linger.ms": 50,
        }
    )

    def send(topic, partition, event):
        value, _ = codec.encode(event, topic)
        producer.produce(settings.topic_prefix + topic, value, b"key", partition)

    send("policies", 0, policy.record)
    kinds, heads, written, number = list(samples(settings, policy)), {}, 0, 0
    start = kinds[0][1].at
    while written < wanted:
        records, sample = kinds[number % 2]
        number += 1
        request_id, order, task = f"r-{number}", str(100_000 + number), number // 2 % PARTITIONS
        arguments = sample.arguments | {"order_id": order}
        key = keys.dedup_key(None, "agent-4", request_id, sample.tool, arguments, sample.step)
        at = start + timedelta(milliseconds=number)
        fresh = {"request_id": request_id, "arguments": arguments, "dedup_key": key, "at": at}
        effect = sample.model_copy(update=fresh)
        send("outbox", task, effect)
        for record in records:
            entry = (
                record.entry.replace('"sample"', f'"{request_id}"')
                .replace(f'"{ORDER}"', f'"{order}"')
                .replace(sample.audit_key, effect.audit_key)
                .replace(sample.at.isoformat()[:-6], at.isoformat()[:-6])
            )
            sequence, previous = heads.get((record.stage, task), (0, GENESIS))
            link = {"stage": record.stage, "task": task, "sequence": sequence + 1}
            link |= {"previous": previous, "entry": entry}
            digest = link_hash(**link)
            heads[record.stage, task] = sequence + 1, digest
            send("audit", chain_partition(task), AuditRecord(**link, hash=digest))
        written += len(records)
        if number % 5000 == 0:
            producer.flush()
    producer.flush()
    return written


def measure(name, arguments, environment, folder):
    """Run one command in a process of its own, and return its last line and its peak."""
    output = folder / "output"
    began = time.monotonic()
    with output.open("w") as stream:
        command = [sys.executable, "-m", "tidegate", "audit", *map(str, arguments)]
        process = subprocess.Popen(command, env=environment, stdout=stream)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed:\n{output.read_text()[-2000:]}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - began
    print(f"{name:<22} peak {peak:4.0f} MB   CPU {cpu:4.0f} s   wall {wall:4.0f} s", flush=True)
    return peak, output


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--bootstrap-servers", required=True)
    parser.add_argument("--records", type=int, default=1_000_000)
    options = parser.parse_args()
    where = {
        "bootstrap_servers": options.bootstrap_servers,
        "topic_prefix": f"audit-benchmark-{uuid.uuid4().hex[:8]}.",
    }
    settings = load_settings(PLAIN_DESK, **where, kafka={"partitions": PARTITIONS})
    environment = os.environ | {f"TIDEGATE_{name.upper()}": value for name, value in where.items()}
    environment["TIDEGATE_CONFIG"] = str(PLAIN_DESK)
    topics.apply(settings)
    try:
        with TemporaryDirectory() as name:
            folder = Path(name)
            written = fill(settings, options.records)
            print(f"{written:,} audit records", flush=True)
            stricter = shutil.copytree(PLAIN_DESK.parent / "policy", folder / "policy")
            risk = stricter / "risk.cedar"
            risk.write_text(risk.read_text().replace("> 10000", "> 2000"))
            export = folder / "audit.jsonl"
            replay = ["replay", "--policy", stricter, "--margin", "0.6", "--file", export]
            runs = {
                "export, from Kafka": ["export", "--out", export],
                "verify, from Kafka": ["verify", "--json"],
                "replay, from the file": replay,
            }
            peaks = []
            for title, arguments in runs.items():
                peak, output = measure(title, arguments, environment, folder)
                peaks.append(peak)
                if "verify" in arguments:
                    assert json.loads(output.read_text())["checked"]["records"] == written
                elif "replay" in arguments:
                    print(*output.read_text().splitlines()[21:23], sep="\n")
    finally:
        cluster = Cluster(settings)
        for answer in cluster.admin.delete_topics([t.full_name for t in cluster.topics]).values():
            cluster.wait(answer)
    sys.exit(max(peaks) >= TARGET_MB)


if __name__ == "__main__":
    main()
