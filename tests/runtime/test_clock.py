"""Workers on a wrong clock. It is faked inside their processes, and Kafka's stays right."""

import os
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec

from tests.support.pipeline import operation, refund
from tests.support.topics import alter
from tidegate.events.audit import read_entry
from tidegate.events.calls import Report
from tidegate.kafka.cluster import Cluster
from tidegate.runtime.clock import Reading
from tidegate.runtime.commit import Commit
from tidegate.runtime.loop import CommitLoop

YEAR = 365 * 86400
# Python runs this as each process of a worker starts. The link's target is the lead in seconds.
SITECUSTOMIZE = """
import os, time
_time, _link = time.time, os.path.join(os.path.dirname(__file__), "lead")
time.time = lambda: _time() + float(os.readlink(_link))
"""


class HostClock:
    """The clock of the workers that are started with its `env`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
        paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
        self.env = {"PYTHONPATH": os.pathsep.join(paths)}
        self.set(0)

    def set(self, lead):
        (self.folder / "next").symlink_to(str(lead))
        (self.folder / "next").replace(self.folder / "lead")


@pytest.fixture
def host(tmp_path):
    return HostClock(tmp_path / "host")


@pytest.fixture
def leads(monkeypatch):
    """By the id of a thread of this process, how far its wall clock is ahead."""
    leads, real = {}, time.time
    monkeypatch.setattr(time, "time", lambda: real() + leads.get(threading.get_ident(), 0))
    return leads


def jump(leads, running, seconds):
    for thread in (running.thread, running.loop.worker.clock._thread):
        leads[thread.ident] = seconds


def accept_future_timestamps(pipeline):
    cluster, how = Cluster(pipeline.settings), AlterConfigOpType.SET
    entry = ConfigEntry("message.timestamp.after.max.ms", str(2**63 - 1), incremental_operation=how)
    changes = [
        ConfigResource("topic", topic.full_name, incremental_configs=[entry])
        for topic in pipeline.topics
    ]
    for answer in cluster.admin.incremental_alter_configs(changes).values():
        answer.result()


def latest_timestamp(pipeline):
    cluster = Cluster(pipeline.settings)
    asked = {
        TopicPartition(topic.full_name, number): OffsetSpec.max_timestamp()
        for topic in pipeline.topics
        for number in pipeline.numbers(topic.name)
    }
    return max(a.result().timestamp for a in cluster.admin.list_offsets(asked).values()) / 1000


@pytest.mark.parametrize(("stamp_lead", "lead"), [(0, 0), (-30, 0), (-100, 40), (100, -100)])
def test_a_slow_answer_gives_the_worker_the_benefit_of_the_doubt(stamp_lead, lead):
    now = time.monotonic()
    reading = Reading(time.time() + stamp_lead, asked=now - 60, answered=now)
    assert reading.look()[1] == pytest.approx(lead, abs=5)


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_a_worker_whose_clock_jumps_hands_over_its_task_until_it_is_right(
    bench, leads, caplog, seconds
):
    wrong = bench.run()
    bench.order("remind t 600")
    bench.answered("remind t")
    jump(leads, wrong, seconds)
    bench.order("time now", "retry again 0.1")
    bench.until(lambda: wrong.diary.phases[-1] == "wrong_clock")
    assert f"1:00:00 {'ahead of' if seconds > 0 else 'behind'} Kafka's" in caplog.text

    healthy = bench.run()
    bench.answered("fired again")
    told = datetime.fromisoformat(bench.answers()[1].removeprefix("time "))
    assert abs(told - datetime.now(UTC)) < timedelta(minutes=5)
    healthy.stop()
    jump(leads, wrong, 0)
    bench.order("count a")
    bench.answered("a=1")
    assert bench.all_answers()[2:] == ["retry again", "fired again", "a=1"]


@pytest.mark.parametrize(("point", "started"), [("gathered", ["job"]), ("committed", [])])
def test_a_jump_in_mid_turn_starts_no_job_under_the_wrong_time(bench, leads, point, started):
    points = [point]

    def reach(here, batch):
        if batch.jobs and here in points:
            points.clear()
            jump(leads, worker, -3600)

    class Gathered(CommitLoop):
        def commit(self, batch):
            reach("gathered", batch)
            super().commit(batch)

    class Committed(Commit):
        def save(self):
            super().save()
            reach("committed", self.batch)

    worker = bench.run(loop=Gathered, commit=Committed)
    bench.order("call job")
    bench.until(lambda: worker.diary.phases[-1] == "wrong_clock")
    assert worker.runner.started == []
    assert bench.all_answers() == ([] if started else ["call job"])
    jump(leads, worker, 0)
    bench.order("count a")
    bench.answered("a=1")
    bench.until(lambda: worker.runner.started == started)
    assert bench.all_answers().count("call job") == 1

    def reported():
        return [each.event.status for each in worker.diary.steps if type(each.event) is Report]

    bench.until(reported)
    assert reported() == ["succeeded" if started else "unsent"]


def test_a_clock_topic_that_cannot_tell_the_time_stops_the_worker_with_the_remedy(bench):
    alter(bench, "clock", {"message.timestamp.type": "CreateTime"})
    assert "LogAppendTime, so that workers can check" in bench.run(wait=False).failure()


def test_a_worker_that_starts_on_a_wrong_clock_disturbs_no_other(bench, host):
    healthy = bench.run()
    host.set(3600)
    wrong = bench.start("router", wait=False, env=host.env)
    bench.until(lambda: "1:00:00 ahead of Kafka's" in wrong.output())
    bench.order("retry t 2")
    bench.answered("fired t")
    assert healthy.diary.phases.count("restoring") == 1
    assert "ready" not in wrong.output().splitlines()
    assert bench.stop(wrong) == 0


def test_a_year_ahead_changes_nothing(pipeline, shop, host):
    def cancel(n):
        return operation(f"c-{n}", "cancel_shipment", order_id=str(100_000 + n))

    accept_future_timestamps(pipeline)
    worker = pipeline.start(env=host.env)
    pipeline.send(*map(cancel, range(8)), refund("first", 9000))
    pipeline.finals(9)

    host.set(YEAR)
    pipeline.send(*map(cancel, range(8)), refund("second", 9000))
    pipeline.until(lambda: worker.output().count("365 days, 0:00:00 ahead of Kafka's") == 4)
    assert not pipeline.settled("results", status="duplicate")
    host.set(0)
    pipeline.until(lambda: len(pipeline.events("results", status="duplicate")) == 8)
    pipeline.pending("second")
    assert (len(shop.ledger("cancel_shipment")), len(shop.ledger("refund"))) == (8, 1)
    assert latest_timestamp(pipeline) <= time.time() + 60


def test_a_task_that_was_left_ahead_goes_on_in_real_time(pipeline, shop, host):
    # A tolerance this wide lets the worker do what one with no check did.
    tools = {"cancel_shipment": {"timeout": "1s"}, "refund_order": {"timeout": "5s"}}
    pipeline.configure(kafka={"clock_tolerance": "5m"}, timing={"send_grace": "2s"}, tools=tools)
    host.set(280)
    ahead = pipeline.start(env=host.env)
    turned_away = shop.fail("/refunds", status=503, times=None)
    shop.fail("/shipments/cancel", drop_reply=True)
    pipeline.send(refund("retried", 100), operation("lost", "cancel_shipment", order_id="1842"))
    pipeline.until(lambda: turned_away.hits and shop.ledger("cancel_shipment"))
    assert pipeline.stop(ahead) == 0

    shop.heal()
    pipeline.configure(kafka={"clock_tolerance": "2s"})
    healthy = pipeline.start()
    deadline = datetime.now(UTC) + timedelta(seconds=100)
    pipeline.send(refund("urgent", 100) | {"deadline": deadline.isoformat()})
    assert pipeline.final("urgent").status == pipeline.final("retried").status == "completed"
    pipeline.first("results", request_id="lost", status="unknown")
    assert "ahead, by a worker whose own was wrong" in healthy.output()
    assert [row["received"] for row in shop.ledger("cancel_shipment")] == [1]

    entries = [read_entry(record) for record in pipeline.settled("audit")]
    (sent,) = (e for e in entries if e.kind == "dispatch" and e.request_id == "urgent")
    assert sent.send_by <= datetime.now(UTC) + timedelta(seconds=2)
    verify = pipeline.start("verify", program=("-m", "tidegate", "audit"), wait=False)
    status, output = pipeline.ended(verify)
    assert status == 0, output
