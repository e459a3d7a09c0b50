"""The catalogue, `topics apply`, `topics acls` and the cluster check."""

import re
import shlex

import orjson
import pytest
from confluent_kafka import murmur2
from typer.testing import CliRunner

from tests.support.topics import alter
from tidegate.cli.topics import app
from tidegate.client import Client
from tidegate.errors import InputError, TidegateError
from tidegate.kafka.check import problems
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.refusals import weaknesses
from tidegate.kafka.topics import Topics, apply, drift, shipped
from tidegate.settings import EXAMPLE_DESK, load_settings


def acls(*arguments):
    result = CliRunner().invoke(app, ["acls", "--config", str(EXAMPLE_DESK), *arguments])
    assert result.exit_code == 0, result.exception
    return result.stdout.splitlines()


def test_each_event_tool_has_a_topic_and_every_topic_is_documented():
    topics = Topics(load_settings(EXAMPLE_DESK, topic_prefix="a."))
    assert [t.full_name for t in topics if "effects" in t.name] == ["a.effects.send_email"]
    documented = re.findall(r"`([\w.-]+)`", shipped("docs/reference/topics.md").read_text())
    assert {topic.name for topic in topics} - set(documented) == {"effects.send_email"}


def test_a_new_topic_takes_no_cap_on_size_from_the_cluster_and_an_operators_cap_stays():
    settings = load_settings(EXAMPLE_DESK)
    audit = Topics(settings)["audit"]
    assert audit.config["retention.bytes"] == "-1"
    assert drift(settings, audit, audit.config | {"retention.bytes": "1000000"}) == {}


@pytest.mark.parametrize(
    ("lag", "mended"), [("21600000", {}), (str(2**63 - 1), {"max.compaction.lag.ms": "604800000"})]
)
def test_apply_never_makes_erased_content_stay_longer(lag, mended):
    settings = load_settings(EXAMPLE_DESK)
    approvals = Topics(settings)["approvals"]
    assert drift(settings, approvals, approvals.config | {"max.compaction.lag.ms": lag}) == mended


def test_an_erasures_mark_outlasts_the_records_that_it_hides():
    def topics(**retention):
        return Topics(load_settings(EXAMPLE_DESK, kafka={"retention": retention}))

    assert topics()["erasures"].retention.days == 400
    assert topics(results="730d")["erasures"].retention.days == 737
    with pytest.raises(InputError, match="erased content would show again"):
        topics(erasures="7d")


@pytest.mark.parametrize("name", ["audits", "state.router"])
def test_retention_is_set_only_for_a_topic_that_has_one(name):
    with pytest.raises(InputError, match="It takes: requests"):
        Topics(load_settings(EXAMPLE_DESK, kafka={"retention": {name: "1d"}}))


def test_four_tasks_share_an_audit_partition_and_only_audit_may_have_spare_ones():
    topics = Topics(load_settings(EXAMPLE_DESK))
    assert [topics["audit"].partitions(tasks) for tasks in (1, 4, 5, 12)] == [1, 1, 2, 3]
    assert [topics["audit"].fits(count, 12) for count in (2, 3, 12)] == [False, True, True]
    assert [topics["outbox"].fits(count, 12) for count in (3, 12, 13)] == [False, True, False]


def test_keys_fall_where_aiokafka_puts_them():
    from aiokafka.partitioner import DefaultPartitioner

    every = list(range(12))
    for key in (b"%016x" % (n * 7919) for n in range(200)):
        assert murmur2(key, 12) == DefaultPartitioner()(key, every, every)


def test_only_the_gateway_may_write_the_outbox_and_models_only_their_answers():
    writes = {
        (right["role"], right["name"].removeprefix("tidegate."))
        for right in map(orjson.loads, acls("--json"))
        if right["resource_type"] == "topic" and "Write" in right["operations"]
    }
    assert {role for role, topic in writes if topic == "outbox"} == {"gateway"}
    assert {topic for role, topic in writes if role in ("draft", "decision")} == {
        "answers",
        "clock",
    }


def test_acls_are_shell_commands_whatever_the_principal():
    heading, *commands = acls("service.send_email", "--principal", "User:CN={role}, O=It's us")
    assert heading == "# service.send_email"
    words = shlex.split(commands[0])
    assert words[words.index("--allow-principal") + 1] == "User:CN=service.send_email, O=It's us"
    assert words[-5:] == ["--operation", "Read", "--topic", "tidegate.effects.send_email", "$@"]


def test_check_names_what_is_wrong_and_apply_mends_it_without_cutting_retention(bench):
    alter(bench, "requests", {"message.timestamp.type": "CreateTime"})
    alter(bench, "state.gateway", {"cleanup.policy": "compact,delete"})
    alter(bench, "audit", {"retention.ms": "-1"})
    cluster = Cluster(bench.settings)
    cluster.admin.delete_topics([name := bench.topics.name("results")])[name].result()
    bench.until(lambda: not hasattr(cluster.describe(["results"])["results"], "partitions"))
    missing, timestamps, cleanup = problems(bench.settings)
    assert "results is missing" in missing
    assert "requests has message.timestamp.type=CreateTime, and needs LogAppendTime" in timestamps
    assert "state.gateway has cleanup.policy=compact,delete" in cleanup

    done = {bench.topics.bare(a.topic): a.action for a in apply(bench.settings)}
    changed = {topic: action for topic, action in done.items() if action != "unchanged"}
    assert changed == {"requests": "updated", "results": "created", "state.gateway": "updated"}
    bench.until(lambda: problems(bench.settings) == [])

    bench.configure(kafka={"retention": {"audit": "2d"}})
    assert [a.changed for a in apply(bench.settings) if a.changed] == [
        {"retention.ms": "172800000"}
    ]
    bench.configure(kafka={"partitions": 8})
    with pytest.raises(TidegateError, match="keyed for 1 partitions"):
        apply(bench.settings)


def test_check_names_replication_too_weak_for_the_guarantee(bench):
    if Cluster(bench.settings).brokers > 1:
        pytest.skip("It needs topics with one replica.")
    alter(bench, "outbox", {"unclean.leader.election.enable": "true"})
    bench.configure(kafka={"replication": 3})
    found = "\n".join(problems(bench.settings))
    assert "outbox has a replication factor of 1 and needs 3" in found
    assert "outbox has min.insync.replicas=1 and needs 2" in found
    assert "outbox has unclean.leader.election.enable=true" in found


def test_a_cluster_with_no_min_insync_replicas_raises_no_alarm():
    """Redpanda reports neither that nor unclean leader election."""
    assert list(weaknesses({"cleanup.policy": "compact"}, 3, has_tombstones=True)) == []
    assert len(list(weaknesses({"min.insync.replicas": "1"}, 3, has_tombstones=True))) == 1


def test_the_fifty_years_of_tombstones_that_the_release_set_pass_and_stay(bench):
    for topic in ("approvals", "policies"):
        alter(bench, topic, {"delete.retention.ms": str(18250 * 86_400_000)})
    assert problems(bench.settings) == []
    assert {each.action for each in apply(bench.settings)} == {"unchanged"}


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "zstd"])
def test_each_compression_is_written_and_read_by_a_stage_and_the_client(bench, codec):
    bench.configure(kafka={"compression": codec})
    transactions = bench.run().loop.worker.transactions
    assert transactions._properties()["compression.type"] == codec
    bench.order("count a")
    bench.answered("a=1")
    with Client(bench.settings) as client:
        client.submit({"request_id": "r", "text": "again " * 1000})
        with client.follow("requests", until_end=True) as feed:
            assert [record.event.text for record in feed] == ["again " * 1000]
