"""The commands on Apache Kafka, with real workers."""

import asyncio
import json
import threading
from datetime import UTC, datetime

from confluent_kafka import Producer, TopicPartition

from tests.support.bad_headers import publish_bad_header
from tests.support.pipeline import SUPPORT, refund
from tidegate.events import keys
from tidegate.events.codec import Codec
from tidegate.kafka.cluster import Cluster


def test_the_audit_of_a_running_desk(pipeline, audit, tmp_path):
    def run(*arguments):
        return audit(*arguments, "--config", pipeline.config)

    # No model stage runs, so a request with text goes to review.
    pipeline.configure(timing={"queue_timeout": "100ms"})
    worker = pipeline.start()
    text = {"request_id": "text", "principal": SUPPORT, "text": "I will sue"}
    pipeline.send(refund("small", 2500), refund("large", 20_000), text)
    pipeline.command("approve", approval_id=pipeline.pending("large").approval_id)
    pipeline.command("review", approval_id=pipeline.pending("text").approval_id, reply="Call us.")
    pipeline.finals(3)

    heads = tmp_path / "heads.json"
    pipeline.send(*(refund(f"r-{n}", 1, str(2000 + n)) for n in range(40)))
    assert run("verify", "--save-heads", heads).status == 0
    pipeline.finals(43)
    (report,) = run("verify", "--heads", heads, "--json").lines
    assert (report["status"], report["unchecked"]) == ("verified", {})
    assert (report["checked"]["effects"], report["checked"]["approvals"]) == (42, 1)

    assert "approved by sup-1" in run("show", "large").out
    (row,) = run("export", "--training").lines
    assert (row["text"], row["label"]) == ("I will sue", "review")
    summary = run("replay", "--policy", pipeline.config.parent / "policy", "--json").lines[-1]
    assert (summary["replayed"]["verdicts"], summary["changes"]) == (43, {})

    real = pipeline.first("outbox", request_id="small")
    key = keys.dedup_key(None, real.principal_id, "forged", real.tool, real.arguments, None)
    fields = {"request_id": "forged", "dedup_key": key, "at": datetime.now(UTC)}
    forged = real.model_copy(update=fields)
    pipeline.publish("outbox", forged.model_dump_json().encode())
    pipeline.until(
        lambda: any(forged.audit_key in record.entry for record in pipeline.events("audit"))
    )
    pipeline.kill(worker)
    run("export", "--out", tmp_path / "audit.csv")
    ran = audit("verify", "--file", tmp_path / "audit.csv", "--json")
    assert (ran.status, ran.lines[0]["faults"]) == (1, {"forged_effect": 1, "ran_without_allow": 1})


def copy(pipeline, day, topic, first=0, last=None):
    events = list(day.events(topic))[first:last]
    pipeline.publish(topic, *(Codec().encode(e, topic)[0] for e in events), key=b"k", partition=0)


def test_retention_passes_and_foreign_records_do_not(pipeline, audit, day):
    for topic in ("policies", "audit", "outbox"):
        copy(pipeline, day, topic)
    cluster = Cluster(pipeline.settings)
    oldest = TopicPartition(pipeline.topics.name("audit"), 0, 20)
    for answer in cluster.admin.delete_records([oldest]).values():
        answer.result()
    ran = audit("verify", "--config", pipeline.config, "--json")
    assert (ran.status, ran.lines[0]["unchecked"]["chain_start"]) == (0, 3)

    pipeline.publish("outbox", b"nonsense", None)
    last = day.records["audit"][-1].event
    for copied in (last, last.model_copy(update={"task": 4})):
        pipeline.publish("audit", json.dumps(copied.model_dump()).encode())
    ran = audit("verify", "--config", pipeline.config, "--json")
    expected = {"unreadable": 2, "repeated": 1, "misplaced": 1}
    assert expected.items() <= ran.lines[0]["faults"].items()

    groups = cluster.wait(cluster.admin.list_consumer_groups()).valid
    assert not [group for group in groups if group.group_id.startswith(pipeline.topics.prefix)]


def test_a_header_whose_name_is_not_utf8_is_a_finding(pipeline, audit):
    asyncio.run(publish_bad_header(pipeline.settings, pipeline.topics.name("outbox"), b"nonsense"))
    ran = audit("verify", "--config", pipeline.config, "--json")
    assert (ran.status, ran.lines[0]["faults"]) == (1, {"unreadable": 102})
    assert ran.out.count("The name of a header is not UTF-8.") == 1


def test_an_open_transaction_is_waited_out_and_an_aborted_one_ignored(pipeline, audit, day):
    copy(pipeline, day, "policies")
    copy(pipeline, day, "outbox")
    copy(pipeline, day, "audit", last=10)
    producer = Producer(
        {
            "bootstrap.servers": pipeline.settings.bootstrap_servers,
            "transactional.id": pipeline.topics.name("slow"),
        }
    )
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(pipeline.topics.name("audit"), b"aborted", partition=0)
    producer.flush()
    copy(pipeline, day, "audit", first=10)
    abort = threading.Timer(1.5, producer.abort_transaction)
    abort.start()
    (report,) = audit("verify", "--config", pipeline.config, "--json").lines
    abort.join()
    assert (report["faults"], report["checked"]["records"]) == ({}, len(day.records["audit"]))


def test_a_wrong_prefix_is_not_an_empty_log(bootstrap_servers, topic_prefix, audit, monkeypatch):
    monkeypatch.setenv("TIDEGATE_BOOTSTRAP_SERVERS", bootstrap_servers)
    monkeypatch.setenv("TIDEGATE_TOPIC_PREFIX", topic_prefix)
    ran = audit("verify")
    assert (ran.status, "has no topic" in ran.err) == (1, True)
