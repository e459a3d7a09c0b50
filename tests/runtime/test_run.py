"""`tidegate run`, with the real stages and the shop."""

import os
import signal
import threading
from contextlib import suppress

import psutil
import yaml
from confluent_kafka import Producer

from tests.support.pipeline import PATIENCE, Pipeline, operation, refund
from tests.support.topics import EAGER_COMPACTION, alter, raw_keys
from tidegate.client import Client
from tidegate.events import Approval
from tidegate.events.codec import Codec
from tidegate.kafka.connection import Connection


def test_two_workers_keep_a_limit_and_approvals_outlive_every_worker_and_disk(pipeline, shop):
    workers = [pipeline.start(wait=False), pipeline.start("gateway", wait=False)]
    for worker in workers:
        pipeline.until_ready(worker)
    agents = [{"id": f"agent-{n}", "roles": ["support"]} for n in range(10)]
    pipeline.send(*(refund(f"r-{n}", 3000, principal=agent) for n, agent in enumerate(agents)))
    pipeline.finals(3)
    pipeline.until(lambda: len(pipeline.events("approvals", state="pending")) == 7)
    assert [row["amount_cents"] for row in shop.ledger()] == [3000] * 3

    # A stage that dies takes its worker down, with the cause.
    os.kill(pipeline.process_of(workers[0], "intake").pid, signal.SIGKILL)
    status, output = pipeline.ended(workers[0])
    assert status == 1
    assert "The intake stage was killed by SIGKILL" in output
    pipeline.kill(workers[1])
    pipeline.wipe_state()

    pipeline.start()
    waiting = pipeline.events("approvals", state="pending")[0]
    assert pipeline.command("approve", approval_id=waiting.approval_id).accepted
    assert pipeline.final(waiting.request_id).status == "completed"
    assert [row["received"] for row in shop.ledger()] == [1] * 4

    # Copies of a real effect and a real envelope, in a transaction that is aborted.
    forger = Producer(
        Connection(pipeline.settings).confluent() | {"transactional.id": pipeline.topics.name("t")}
    )
    forger.init_transactions(PATIENCE)
    forger.begin_transaction()
    effect = pipeline.first("outbox").model_copy(update={"dedup_key": "f" * 64})
    for number in (0, 1):
        value, _ = Codec().encode(effect, "outbox")
        forger.produce(pipeline.topics.name("outbox"), value, partition=number)
        envelope = b'{"request_id": "aborted", "text": "Hello"}'
        forger.produce(pipeline.topics.name("requests"), envelope, partition=number)
    forger.flush()
    forger.abort_transaction()
    for n in range(8):
        pipeline.publish("requests", refund(f"after-{n}", 1, str(100_000 + n)), partition=n % 2)
    pipeline.finals(12)
    assert {seen.partition for seen in pipeline.records("outbox")[-8:]} == {0, 1}
    assert len(shop.ledger()) == 12
    assert not pipeline.settled("results", request_id="aborted")


def test_sigterm_reports_the_calls_in_flight_and_starts_none_that_wait(pipeline, shop):
    tool = {"concurrency": 1, "timeout": "60s"}
    pipeline.configure(tools={"cancel_shipment": tool}, kafka={"drain_timeout": "60s"})
    others = pipeline.start("intake", "router", "gateway", wait=False)
    dispatcher = pipeline.start("dispatcher", "--log-level", "info")
    pipeline.until_ready(others)
    release = threading.Event()
    shop.fail("/shipments/cancel", until=release)
    pipeline.send(*(operation(f"r-{n}", "cancel_shipment", order_id="1842") for n in range(3)))
    pipeline.until(lambda: len(pipeline.events("outbox")) == 3 and shop.ledger())
    pipeline.until(
        lambda: sum(s.key.startswith(b"queue:") for s in pipeline.records("state.dispatcher")) == 2
    )

    dispatcher.send_signal(signal.SIGTERM)
    pipeline.until(lambda: "draining" in dispatcher.output())
    release.set()
    assert pipeline.ended(dispatcher)[0] == 0
    assert [result.status for result in pipeline.finals(1)] == ["completed"]
    assert len(shop.ledger()) == 1

    pipeline.start("dispatcher")
    assert [result.status for result in pipeline.finals(3)] == ["completed"] * 3
    assert len(shop.ledger()) == 3
    assert pipeline.stop(others) == 0


def test_the_stages_drain_when_run_alone_is_killed_and_die_with_its_whole_group(pipeline, shop):
    pipeline.configure(
        tools={"cancel_shipment": {"timeout": "60s"}}, kafka={"drain_timeout": "60s"}
    )
    others = pipeline.start("intake", "router", wait=False)
    run = pipeline.start("gateway", "dispatcher", "--log-level", "info")
    release = threading.Event()
    shop.fail("/shipments/cancel", until=release)
    pipeline.send(operation("r", "cancel_shipment", order_id="1842"))
    pipeline.until(shop.ledger)

    left = psutil.Process(run.pid).children(recursive=True)
    pipeline.workers.remove(run)
    run.send_signal(signal.SIGKILL)
    pipeline.until(lambda: "dispatcher is draining" in run.output())
    release.set()
    assert pipeline.final("r").calls[0].outcome == "succeeded"
    pipeline.until(lambda: not any(map(is_alive, left)))
    run.kill()

    left = [pipeline.process_of(others, stage) for stage in ("intake", "router")]
    for stage in left:
        stage.suspend()  # So that only SIGKILL can end it.
    pipeline.kill(others)
    pipeline.until(lambda: not any(map(is_alive, left)), timeout=30)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_desk_with_no_models_runs_only_the_stages_that_it_needs(pipeline):
    desk = yaml.safe_load(pipeline.config.read_text())
    kept = {
        name: desk[name]
        for name in desk
        if name not in ("routing", "decision", "draft", "lookup", "evaluation")
    }
    pipeline.config.write_text(yaml.safe_dump(kept))
    worker = pipeline.start("--log-level", "warning")
    commands = [child.cmdline() for child in psutil.Process(worker.pid).children()]
    stages = [command[command.index("run") + 1] for command in commands if "run" in command]
    assert sorted(stages) == ["dispatcher", "gateway", "intake", "router"]
    pipeline.send(refund("r", 100))
    assert pipeline.final("r").status == "completed"
    status, output = pipeline.ended(pipeline.start("draft", wait=False))
    assert (status, "has no models" in output) == (2, True)


def test_a_worker_creates_no_topic_and_says_what_to_do(bootstrap_servers, topic_prefix, tmp_path):
    pipeline = Pipeline(bootstrap_servers, topic_prefix, tmp_path)
    status, output = pipeline.ended(pipeline.start("intake", "router", wait=False))
    assert status == 1
    assert output.count("run `tidegate topics apply`") == 1
    assert "Traceback" not in output
    assert pipeline.ended(pipeline.start("rooter", wait=False))[0] == 2


def test_the_client_rebuilds_an_inbox_after_compaction_has_emptied_the_markers(bench):
    alter(bench, "approvals", EAGER_COMPACTION | {"delete.retention.ms": "0"})
    name = bench.topics.name("approvals")
    producer = Producer(Connection(bench.settings).confluent() | {"transactional.id": name})
    producer.init_transactions(PATIENCE)

    def snapshot(key, state, *, abort=False):
        fields = {"approval_id": key, "kind": "review", "state": state, "request_id": key}
        fields |= {"principal_id": "p", "reason": {"code": "c", "message": "m"}}
        approval = Approval(**fields, opened_at="2030-01-01T00:00:00Z")
        producer.begin_transaction()
        producer.produce(name, Codec().encode(approval, "approvals")[0], key, 0)
        producer.flush()
        producer.abort_transaction() if abort else producer.commit_transaction()

    snapshot("open", "pending")
    # A marker is emptied only in a pass after the one that took its transaction's last record.
    for round_ in ("first", "second", "third"):
        snapshot(round_, "pending")
        snapshot("ghost", "pending", abort=True)
        snapshot(round_, "resolved")

        def is_compacted(key=round_):
            snapshot("busy", "resolved")
            keys = raw_keys(bench, "approvals")
            return b"ghost" not in keys and keys.count(key.encode()) == 1

        bench.until(is_compacted)
    snapshot("last", "pending")

    with Client(bench.settings) as client, client.follow("approvals", until_end=True) as feed:
        inbox = {record.key: record.event.state for record in feed}
    assert [key for key, state in inbox.items() if state == "pending"] == ["open", "last"]


def test_a_pause_overtakes_the_backlog_of_a_dispatcher_that_was_down(pipeline, shop):
    pipeline.start("intake", "router", "gateway")
    pipeline.send(*(refund(f"r-{n}", 1, str(100_000 + n)) for n in range(50)))
    pipeline.until(lambda: len(pipeline.events("outbox")) == 50)
    assert pipeline.command("pause", tool="refund_order").accepted
    email = {"order_id": "1842", "body": "Another tool goes on."}
    pipeline.send(operation("email", "send_email", **email))
    pipeline.start("dispatcher")
    assert pipeline.final("email").status == "completed"
    assert (len(pipeline.settled("outcomes")), shop.ledger()) == (1, [])
    pipeline.command("resume", tool="refund_order")
    assert len(pipeline.finals(51)) == 51
