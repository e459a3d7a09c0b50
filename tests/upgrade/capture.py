"""Runs release 0.1.0 (commit feebeb1) on a real broker, and saves all that it stored in Kafka.

    git worktree add ../released feebeb1
    python tests/upgrade/capture.py ../released > tests/upgrade/released.jsonl

Everything that it imports from `tidegate` and `tests` is the release's own. The first line of the
output describes the topics and groups, and each further line is a committed record.
"""

import base64
import json
import os
import shutil
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

DESK = Path(__file__).parent / "desk"
STAGES = ("intake", "router", "gateway", "dispatcher", "decision")
# Settings allow ten years at most. With a thousand, what waits in the capture waits on any date.
PATIENT_WORKER = """
import sys
from datetime import timedelta
from tidegate.app import run_stage
from tidegate.settings import load_settings

settings = load_settings(None)
waits = ("dedup_window", "approval_ttl", "review_ttl", "decision_timeout")
timing = settings.timing.model_copy(update=dict.fromkeys(waits, timedelta(days=365_000)))
settings = settings.model_copy(update={"timing": timing})
run_stage(settings, sys.argv[1], ready=lambda: print("ready", flush=True))
"""


def play(desk, shop):
    """Leave a request in each place where one can wait."""
    from tests.support.pipeline import SUPERVISOR, SUPPORT, operation, refund

    def text(request_id, words):
        return {"request_id": request_id, "principal": SUPPORT, "text": words}

    workers = {stage: desk.start(stage, program=("-c", PATIENT_WORKER)) for stage in STAGES}
    shop.fail("/shipments/cancel", drop_reply=True)
    desk.send(refund("done", 6000, "1842"))
    assert desk.final("done").status == "completed"
    desk.send(
        refund("held", 20_000, "1845"),
        refund("approved", 11_000, "1844"),
        operation("unknown", "cancel_shipment", order_id="1843"),
        text("review", "Mon café est arrivé cassé."),
    )
    for name in ("held", "approved", "unknown", "review"):
        desk.pending(name)

    assert desk.command("pause", tool="refund_order").accepted
    desk.send(refund("queued", 7000, "1846"))
    desk.first("outbox", request_id="queued")

    # Each stage that stops leaves input unread for its successor.
    assert desk.stop(workers["decision"]) == 0
    desk.send(text("asked", "Where is order 1842?"))
    desk.first("routed.decision", text="Where is order 1842?")
    assert desk.stop(workers["dispatcher"]) == desk.stop(workers["gateway"]) == 0
    approval_id = desk.pending("approved").approval_id
    approve = {"type": "approve", "principal": SUPERVISOR, "approval_id": approval_id}
    desk.publish("commands", {"command_id": "approved"} | approve)
    desk.until(lambda: any(getattr(call, "consent", None) for call in desk.events("tool-calls")))
    assert desk.stop(workers["router"]) == 0
    before = len(desk.settled("admitted"))
    desk.send(operation("admitted", "get_order", order_id="1843"))
    desk.until(lambda: len(desk.events("admitted")) > before)
    assert desk.stop(workers["intake"]) == 0
    desk.send(operation("unread", "get_order", order_id="1844"))
    assert [row["amount_cents"] for row in shop.ledger("refund")] == [6000]


def stored(desk):
    from confluent_kafka import Consumer, TopicPartition

    from tidegate.kafka.cluster import Cluster

    cluster, topics = Cluster(desk.settings), desk.topics
    described = cluster.describe(topic.name for topic in topics)
    groups = {}
    for stage in STAGES:
        places = [(topic, n) for topic in topics.inputs(stage) for n in desk.numbers(topic)]
        offsets = cluster.committed(stage, places, 30).items()
        groups[stage] = [[*place, offset] for place, offset in offsets if offset >= 0]
    made = {
        t.name: {"partitions": len(described[t.name].partitions), "config": t.config}
        for t in topics
    }
    yield {"at": datetime.now(UTC).isoformat(), "topics": made, "groups": groups}

    properties = {"group.id": "capture", "enable.partition.eof": True}
    properties |= {"isolation.level": "read_committed", "fetch.wait.max.ms": 10}
    with Consumer(cluster.connection.confluent() | properties) as consumer:
        for topic in topics:
            for number in desk.numbers(topic.name):
                consumer.assign([TopicPartition(topic.full_name, number, 0)])
                while (message := consumer.poll(30)).error() is None:
                    yield {
                        "topic": topic.name,
                        "partition": number,
                        "offset": message.offset(),
                        "key": in_json(message.key()),
                        "value": in_json(message.value()),
                        "headers": {name: in_json(v) for name, v in message.headers() or ()},
                    }
                assert message.error().name() == "_PARTITION_EOF"


def in_json(data):
    """Text as it is, and other bytes in base64."""
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def main(checkout):
    sys.path[:0] = [str(checkout / "processors"), str(checkout)]
    os.environ["PYTHONPATH"] = str(checkout / "processors")
    import tidegate
    from tests.support.broker import quick_broker
    from tests.support.pipeline import Pipeline
    from tests.support.shop import FaultyShop

    assert Path(tidegate.__file__).is_relative_to(checkout), "This is not the release's code."
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with quick_broker(folder / "broker") as broker, FaultyShop(folder / "shop") as shop:
            desk = Pipeline(broker.bootstrap_servers, "tidegate.", folder)
            shutil.rmtree(desk.config.parent)
            shutil.copytree(DESK, desk.config.parent)
            desk.config.write_text(desk.config.read_text().replace("SHOP", shop.url))
            desk.configure(
                bootstrap_servers=broker.bootstrap_servers,
                state_dir=str(desk.state_dir),
                kafka={"partitions": 2},
            )
            with desk:
                play(desk, shop)
                for row in stored(desk):
                    print(json.dumps(row))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
