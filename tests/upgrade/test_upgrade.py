"""From what release 0.1.0 stored to today's workers, by the manual's steps."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from io import BytesIO

import fastavro
import pytest
from confluent_kafka import Consumer
from fastavro.schema import fingerprint, to_parsing_canonical_form
from typer.testing import CliRunner

from tests.support.pipeline import pipeline, refund  # noqa: F401 (a fixture)
from tests.support.topics import recreate
from tests.upgrade.released import CAPTURED_AT, RECORDS, Released
from tidegate.cli import audit, check, topics
from tidegate.core import features
from tidegate.errors import InputError, TidegateError
from tidegate.events.versions import KEPT_SCHEMAS, NEWEST
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.deployment import version_for_worker
from tidegate.kafka.topics import AUTHORITY_STAGES, apply
from tidegate.runtime.wiring import build_loop

EVENT_OF = {
    "results": "Result",
    "approvals": "Approval",
    "command-results": "CommandResult",
    "outbox": "Effect",
    "audit": "AuditRecord",
    "policies": "PolicyRecord",
}


@pytest.fixture
def desk(bootstrap_servers, topic_prefix, tmp_path, shop):
    with Released(bootstrap_servers, topic_prefix, tmp_path, shop.url) as restored:
        yield restored
    restored.delete_topics()


def run(command, desk, *arguments):
    words = [*arguments, "--config", str(desk.config)]
    return CliRunner().invoke(command.app, words, catch_exceptions=False)


def read_as_released(desk, topic):
    """Read a topic as a program does that has only fastavro and the released schema."""
    schema = json.loads((KEPT_SCHEMAS / "1" / f"{EVENT_OF[topic]}.avsc").read_text())
    mark = bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
    desk.settled(topic)
    values = [seen.value for seen in desk.records(topic)]
    assert len(values) > sum(row["topic"] == topic for row in RECORDS)
    assert {value[:10] for value in values} == {b"\xc3\x01" + mark}
    return [fastavro.schemaless_reader(BytesIO(value[10:]), schema, None) for value in values]


def test_todays_workers_carry_on_from_what_the_release_stored(desk, shop):
    assert run(topics, desk, "apply").exit_code == 0
    desk.start(*AUTHORITY_STAGES, "decision")

    # Input that the release's stages had not read.
    assert desk.final("asked").reply == "Order 1842 is shipped."
    assert desk.final("admitted").calls[0].output["status"] == "processing"
    assert desk.final("unread").calls[0].output["status"] == "delivered"
    desk.first("outbox", request_id="approved")

    # Its totals and dedup keys. An open call always counts, and an ended one for ten years at most.
    totals = ["past-open"]
    desk.send(refund("past-open", 3001, "1846"))
    if datetime.now(UTC) < CAPTURED_AT + timedelta(days=3649):
        totals.append("past-settled")
        desk.send(refund("past-settled", 4001, "1842"), refund("done", 6000, "1842"))
        repeat = desk.first("results", request_id="done", status="duplicate")
        assert repeat.original.status == "completed"
    for name in totals:
        assert [rule.id for rule in desk.pending(name).rules] == ["large-refunds"]
        assert desk.command("reject", approval_id=desk.pending(name).approval_id).accepted

    # What waited for a person.
    for name, kind, fields in [
        ("held", "approve", {}),
        ("review", "review", {"reply": "Désolé."}),
        ("unknown", "resolve", {"outcome": "succeeded"}),
    ]:
        assert desk.command(kind, approval_id=desk.pending(name).approval_id, **fields).accepted
    assert desk.final("review").reply == "Désolé."
    assert desk.final("unknown").calls[0].outcome == "succeeded"

    # Its pause has held every refund so far.
    assert shop.ledger() == []
    assert desk.command("resume", tool="refund_order").accepted
    for name in ("queued", "approved", "held"):
        desk.final(name)
    made = sorted((row["kind"], row["order_id"], row["amount_cents"]) for row in shop.ledger())
    assert made == [
        ("refund", "1844", 11_000),
        ("refund", "1845", 20_000),
        ("refund", "1846", 7000),
    ]

    seen = {topic: read_as_released(desk, topic) for topic in EVENT_OF}
    finals = sorted((r["request_id"], r["status"]) for r in seen["results"] if r["final"])
    completed = ["done", "held", "approved", "review", "unknown", "queued"]
    completed += ["asked", "admitted", "unread"]
    expected = dict.fromkeys(completed, "completed") | dict.fromkeys(totals, "rejected")
    assert finals == sorted(expected.items())
    assert desk.settled("dead-letters") == []

    verified = run(audit, desk, "verify", "--json")
    report = json.loads(verified.stdout)
    assert (report["status"], report["findings"], report["unchecked"]) == ("verified", [], {})
    assert report["checked"]["records"] >= len(seen["audit"])
    assert report["checked"]["effects"] == len(seen["outbox"])


@contextmanager
def earlier_worker(desk, stage):
    """A member of the stage's group, under the client id that the release's workers have."""
    properties = Cluster(desk.settings).connection.confluent() | {
        "group.id": desk.topics.group(stage),
        "client.id": f"tidegate-{stage}",
        "group.protocol": "classic",
        "partition.assignment.strategy": "range",
        "enable.auto.commit": False,
    }
    with Consumer(properties) as consumer:
        consumer.subscribe([desk.topics.name(topic) for topic in desk.topics.inputs(stage)])
        desk.until(lambda: (consumer.poll(0), consumer.assignment())[1])
        yield


def test_workers_of_the_two_releases_never_run_together(desk):
    with pytest.raises(TidegateError, match="Stop every worker, then run `tidegate topics apply`"):
        Cluster(desk.settings, "decision").layout("decision")
    earlier = r"earlier release are running \(decision on "
    with earlier_worker(desk, "decision"), pytest.raises(TidegateError, match=earlier):
        apply(desk.settings)
    assert Cluster(desk.settings).recorded().format == 1

    apply(desk.settings)
    with earlier_worker(desk, "decision"), pytest.raises(TidegateError, match=earlier):
        Cluster(desk.settings, "decision").layout("decision")

    intake = desk.start("intake")
    with earlier_worker(desk, "intake"):
        status, output = desk.ended(intake)
    assert status == 1
    assert "error: Workers of an earlier release are running (intake on " in output


def test_a_deployment_stays_at_its_version_until_its_operator_moves_it_on(desk, monkeypatch):
    def finding():
        rows = map(json.loads, run(check, desk, "--json").stdout.splitlines())
        return next((row["level"], row["message"]) for row in rows if row["area"] == "version")

    apply(desk.settings)
    apply(desk.settings)
    assert build_loop(desk.settings, "router")._codec.version == 1
    level, message = finding()
    assert (level, "writes version 1" in message) == ("ok", True)

    lookups = features.Feature(NEWEST, "a lookup", lambda desk, policy: bool(desk.lookup))
    monkeypatch.setattr(features, "DESK_FEATURES", [lookups])
    with pytest.raises(InputError, match=r"uses a lookup.*`tidegate topics upgrade`") as refused:
        build_loop(desk.settings, "gateway")
    assert finding() == ("failed", str(refused.value))

    assert f"from version 1 to {NEWEST}. Restart the workers" in run(topics, desk, "upgrade").stdout
    apply(desk.settings)
    assert build_loop(desk.settings, "gateway")._codec.version == NEWEST
    assert finding() == ("ok", f"The deployment writes version {NEWEST} of the events.")
    assert f"already at version {NEWEST}" in run(topics, desk, "upgrade").stdout


def test_a_new_deployment_starts_at_the_newest_version_unless_it_has_answered(pipeline):  # noqa: F811
    assert version_for_worker(pipeline.settings, "intake") == NEWEST
    pipeline.publish("results", b"written before the layout record was lost")
    recreate(pipeline, "layout")
    assert version_for_worker(pipeline.settings, "intake") == 1
