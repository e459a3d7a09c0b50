"""The real broker, with a policy that refuses what managed clusters document that they refuse."""

import os
import subprocess
from pathlib import Path

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.broker import QUICK_PROPERTIES
from tests.support.pipeline import Pipeline, refund
from tidegate.errors import TidegateError
from tidegate.kafka.check import problems
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.topics import apply
from tidegate.local.broker import Broker

pytestmark = [pytest.mark.heavy, pytest.mark.broker]

POLICY = Path(__file__).parents[1] / "support" / "java" / "ManagedPolicy.java"


class ManagedBroker(Broker):
    def _java_command(self):
        *java, jars = super()._java_command()
        classes = self.directory / "classes"
        subprocess.run(["javac", "-cp", jars, "-d", classes, POLICY], check=True)
        return [*java, f"{jars}{os.pathsep}{classes}"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    policies = ["create.topic.policy.class.name", "alter.config.policy.class.name"]
    properties = QUICK_PROPERTIES | dict.fromkeys(policies, "ManagedPolicy")
    with ManagedBroker(tmp_path_factory.mktemp("managed"), properties=properties) as broker:
        yield broker.bootstrap_servers


def refused(applied):
    return {key for each in applied for key in each.refused}


def test_confluent_cloud_takes_the_default_retention_of_tombstones(address, tmp_path):
    settings = Pipeline(address, "confluent.", tmp_path).settings
    assert refused(apply(settings)) == {"unclean.leader.election.enable"}
    assert problems(settings) == []


def test_a_refund_completes_under_the_limits_of_msk_serverless(address, tmp_path, shop):
    pipeline = Pipeline(address, "msk.", tmp_path, shop.url)
    assert refused(apply(pipeline.settings)) == {
        "delete.retention.ms",
        "max.compaction.lag.ms",
        "min.insync.replicas",
        "segment.bytes",
        "unclean.leader.election.enable",
    }
    assert {each.action for each in apply(pipeline.settings)} == {"unchanged"}
    assert problems(pipeline.settings) == []
    with pipeline:
        pipeline.start()
        pipeline.send(refund("r", 100))
        assert pipeline.final("r").status == "completed"


def test_a_refused_setting_that_tidegate_cannot_do_without_is_named(address, tmp_path):
    with pytest.raises(TidegateError, match=r"refuses message\.timestamp\.type=LogAppendTime for"):
        apply(Pipeline(address, "timeless.", tmp_path).settings)


def test_a_default_that_is_imposed_and_breaks_a_guarantee_is_named(address, tmp_path):
    pipeline = Pipeline(address, "msk.forgetful.", tmp_path)
    cluster = Cluster(pipeline.settings)

    def set_default(value):
        key, how = "log.cleaner.delete.retention.ms", AlterConfigOpType.SET
        entry = ConfigEntry(key, value, incremental_operation=how)
        change = ConfigResource("broker", "1", incremental_configs=[entry])
        cluster.admin.incremental_alter_configs([change])[change].result()

    set_default("1000")
    try:
        with pytest.raises(TidegateError, match=r"delete\.retention\.ms=1000 and needs 86400000"):
            apply(pipeline.settings)
        assert any("delete.retention.ms=1000" in each for each in problems(pipeline.settings))
    finally:
        set_default("86400000")
