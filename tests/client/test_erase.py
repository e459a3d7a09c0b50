"""`tidegate erase`, against real workers."""

from datetime import UTC, datetime, timedelta

import pytest

from tidegate.client import Client
from tidegate.events import Result, keys
from tidegate.events.calls import Sweep
from tidegate.events.codec import Codec
from tidegate.events.erasure import Erased
from tidegate.kafka.catalogue import Topic
from tidegate.kafka.copies import copy_in
from tidegate.runtime.changelog import PROGRESS

AGENT = ("--as", "agent-4", "--role", "support")
SUPERVISOR = ("--as", "sup-1", "--role", "supervisor")
REFUND = ("--tool", "refund_order", "--arg", "order_id=1842", "--arg", "amount_cents=25000")
NOW, DAY_MS = datetime(2030, 1, 1, tzinfo=UTC), 86_400_000


def test_it_ends_a_held_refund_and_says_where_copies_remain(tidegate, desk):
    (held,) = tidegate("send", *REFUND, "--id", "held", *AGENT, "--json").rows
    refused = tidegate("erase", "agent-4", *AGENT)
    assert (refused.status, refused.err, "not_permitted" in refused.out) == (1, "", True)
    assert held["approval_id"] in tidegate("approvals", "list").out

    command = ("erase", "agent-4", "--id", "e", *SUPERVISOR)
    answer, left = tidegate(*command, "--json").rows
    assert answer["reason"]["message"] == "The content of 1 request is erased."
    assert held["approval_id"] not in tidegate("approvals", "list").out
    (repeat,) = tidegate("send", *REFUND, "--id", "held", *AGENT, "--json").rows
    assert "25000" not in str(repeat)
    assert "cancelled" in str(repeat)

    at, prefix = datetime.fromisoformat(answer["at"]), desk.settings.topic_prefix
    days = {c["topic"]: (datetime.fromisoformat(c["until"]) - at).days for c in left["copies"]}
    assert [days[prefix + name] for name in ("requests", "outbox", "approvals")] == [14, 37, 8]
    assert all(copy["is_read"] for copy in left["copies"])
    assert f"{at + timedelta(days=8):%Y-%m-%d}, by compaction" in tidegate(*command).out


def test_status_feeds_and_watch_hide_what_kafka_still_keeps(tidegate, desk):
    def ask(request_id, who):
        arguments = {"order_id": "1842", "amount_cents": 24_680}
        envelope = {
            "request_id": request_id,
            "principal": {"id": who, "roles": ["support"]},
            "operation": {"tool": "refund_order", "arguments": arguments},
        }
        return client.request(envelope, until_pending=True)

    def shown(topic):
        rows = tidegate("watch", topic, "--until-end", "--json").rows
        return {row["event"]["request_id"] for row in rows if "24680" in str(row["event"])}

    with Client(desk.settings) as client:
        reject = {"type": "reject", "principal": {"id": "sup-1", "roles": ["supervisor"]}}
        assert client.command(reject | {"approval_id": ask("before", "kim").approval_id}).accepted
        ask("other", "lee")
        assert tidegate("erase", "kim", *SUPERVISOR).status == 0
        ask("after", "kim")
        erased = client.status("before", "kim")
        assert (erased.status, erased.calls[0].arguments, erased.salt) == ("rejected", {}, None)
        assert client.status("after", "kim").calls[0].arguments["amount_cents"] == 24_680
    assert shown("results") == shown("approvals") == {"other", "after"}


def test_a_feed_hides_the_salt_that_version_1_put_in_a_header(pipeline):
    result = Result(
        request_id="r", principal_id="kim", status="completed", final=True, at=NOW, salt="5a17"
    )
    value, headers = Codec(version=1).encode(result, "results")
    pipeline.publish("results", value, headers=headers)

    def shows_salt():
        with Client(pipeline.settings) as client, client.results(until_end=True) as feed:
            (record,) = feed
        return "5a17" in repr(record)

    assert shows_salt()
    pipeline.publish("erasures", None, key=Erased(keys.requester_key(None, "kim"), NOW).key)
    assert not shows_salt()


def test_each_sweep_makes_the_gateway_and_the_dispatcher_write_to_their_changelogs(pipeline):
    def commits(stage):
        records = pipeline.records(f"state.{stage}")
        return sum((seen.key, seen.partition) == (PROGRESS, 0) for seen in records)

    pipeline.start("gateway", "dispatcher")
    # Taking the task is a commit too, and may pass for the first.
    for stage, topic in [("gateway", "tool-calls"), ("dispatcher", "controls")] * 3:
        before, (value, headers) = commits(stage), Codec().encode(Sweep(), topic)
        pipeline.publish(topic, value, headers=headers, partition=0)
        pipeline.until(lambda stage=stage, before=before: commits(stage) > before)
    assert pipeline.settled("dead-letters") == []


@pytest.mark.parametrize(
    ("compact", "actual", "days"),
    [
        (False, {"retention.ms": str(90 * DAY_MS), "segment.ms": str(DAY_MS)}, 91),
        (False, None, 9),
        (False, {"retention.ms": "-1"}, None),
        (True, {"max.compaction.lag.ms": str(2**63 - 1)}, None),
    ],
)
def test_the_date_follows_the_topics_real_settings(compact, actual, days):
    topic = Topic(name="t", full_name="t", doc="", retention="2d", compact=compact)
    copy = copy_in(topic, actual, NOW)
    assert copy.until == (days and NOW + timedelta(days=days))
    assert copy.is_read == (actual is not None)
