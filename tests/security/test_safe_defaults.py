"""Defaults that suit one machine, on a cluster that others can reach."""

import pytest
from confluent_kafka import admin

from tests.support.secured import ROOT
from tidegate.errors import InputError
from tidegate.kafka.check import problems
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.trust import who_is_trusted
from tidegate.settings import EXAMPLE_DESK, Settings, load_settings

TRUSTED = {"mode": "trusted"}


@pytest.fixture(autouse=True)
def no_desk_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "servers", ["localhost", "LOCALHOST:1, 127.0.0.2:2,", "[::1]:9092", "PLAINTEXT://127.0.0.1:1"]
)
def test_on_loopback_the_example_desk_runs_unasked(servers):
    assert load_settings(bootstrap_servers=servers).base_dir == EXAMPLE_DESK.parent.resolve()


@pytest.mark.parametrize(
    "servers", ["kafka", "127.0.0.1:1,192.0.2.1:1", "localhost.example.com:1", "[2001:db8::1]:1"]
)
def test_elsewhere_a_desk_must_be_named_and_state_its_identity_mode(servers, monkeypatch):
    with pytest.raises(InputError, match="example desk is not used unasked"):
        load_settings(bootstrap_servers=servers, identity=TRUSTED)
    with pytest.raises(InputError, match=r"must state identity\.mode"):
        load_settings(EXAMPLE_DESK, bootstrap_servers=servers, identity={"leeway": "1s"})
    monkeypatch.setenv("TIDEGATE_IDENTITY__MODE", "trusted")
    assert load_settings(EXAMPLE_DESK, bootstrap_servers=servers).identity.mode == "trusted"


def test_a_loopback_address_that_leads_to_other_brokers_is_no_way_round(
    bootstrap_servers, topic_prefix, monkeypatch
):
    monkeypatch.setattr(Cluster, "hosts", ["kafka-1.example.com"])
    settings = Settings(bootstrap_servers=bootstrap_servers, topic_prefix=topic_prefix)
    assert any("kafka-1.example.com is not on loopback" in each for each in problems(settings))


def test_check_says_that_anyone_can_write_to_a_cluster_with_no_acls(bootstrap_servers):
    requests, commands = who_is_trusted(Cluster(Settings(bootstrap_servers=bootstrap_servers)))
    assert "anyone who can connect" in requests
    assert "tidegate.commands can approve under any name" in commands


@pytest.mark.broker
def test_check_names_who_can_write_requests_and_commands(secured):
    def cluster(user):
        place = {"bootstrap_servers": secured.sasl_address, "topic_prefix": "believed."}
        return Cluster(Settings(**place, kafka=secured.login(user)))

    root = cluster(ROOT)
    acls = [
        admin.AclBinding("topic", name, pattern, f"User:{user}", "*", operation, permission)
        for name, pattern, user, operation, permission in [
            ("believed.", "prefixed", "both", "all", "allow"),
            ("believed.", "prefixed", "web", "write", "allow"),
            ("believed.commands", "literal", "web", "write", "deny"),
            ("believed.requests", "literal", "reader", "read", "allow"),
        ]
    ]
    for answer in root.admin.create_acls(acls).values():
        root.wait(answer)
    requests, commands = who_is_trusted(root)
    assert "ACLs allow User:both, User:web." in requests
    assert "ACLs allow User:both." in commands
    assert "needs Describe on the cluster" in next(who_is_trusted(cluster("tidegate-producer")))
