"""Taking a task: assignment, restoring, positions, and the tasks that a worker refuses."""

import shutil
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import NewPartitions

from tests.support.pipeline import PATIENCE
from tests.support.topics import EAGER_COMPACTION, alter, expire, raw_keys, recreate
from tests.support.toy_stage import Toy
from tidegate.core.intake import Intake
from tidegate.errors import TidegateError
from tidegate.events.calls import Recall
from tidegate.events.codec import Codec
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.connection import Connection
from tidegate.kafka.topics import apply
from tidegate.runtime.commit import Commit
from tidegate.runtime.loop import CommitLoop
from tidegate.runtime.store import Store


def transactional(bench):
    producer = Producer(
        Connection(bench.settings).confluent() | {"transactional.id": bench.topics.name("t")}
    )
    producer.init_transactions(PATIENCE)
    return producer


def count_once(bench, key="a", to=1):
    worker = bench.run()
    bench.order(f"count {key}")
    bench.answered(f"{key}={to}")
    worker.stop()
    return worker


def test_two_workers_on_one_host_split_whole_tasks_and_keep_a_running_job(wide_bench):
    bench = wide_bench
    first = bench.run()
    first.runner.gate.clear()
    for number in (0, 1):
        bench.order(f"count k{number}", f"call job{number}", partition=number)
    bench.until(lambda: len(first.runner.started) == 2)
    second = bench.run()
    bench.until(lambda: len(first.loop.tasks) == len(second.loop.tasks) == 1)
    (kept,) = first.loop.tasks
    first.runner.gate.set()
    for number in (0, 1):
        bench.order(f"count k{number}", topic="verdicts", partition=number)
        bench.answered(f"k{number}=2")
    bench.answered(f"reported job{kept}")
    assert f"reported job{1 - kept}" not in bench.all_answers()
    assert first.loop.worker.folder.worker_id != second.loop.worker.folder.worker_id


def test_a_worker_with_a_backlog_does_not_hold_up_a_rebalance(bench):
    class Slow(Toy):
        def step(self, *arguments):
            time.sleep(0.25)
            return super().step(*arguments)

    bench.order(*["count a"] * 200)
    first = bench.run(Slow())
    bench.answered("a=1")
    bench.run(Slow())
    assert len(first.diary.steps) < 200


def test_a_task_that_lacks_one_of_its_inputs_is_refused(wide_bench):
    bench, joined = wide_bench, threading.Event()
    properties = {"group.id": bench.topics.group("router"), "heartbeat.interval.ms": 200}
    with Consumer(Connection(bench.settings).confluent() | properties) as stranger:
        stranger.subscribe([bench.topics.name("answers")], on_assign=lambda *_: joined.set())
        bench.until(lambda: stranger.poll(0) or joined.is_set())
        worker = bench.run(wait=False)
        while worker.thread.is_alive() and not worker.is_ready.is_set():
            stranger.poll(0.05)
    assert "Stop whatever else uses that group" in worker.failure()


def test_the_new_owner_waits_for_the_old_owners_pending_commit(bench):
    bench.configure(kafka={"transaction_timeout": "2m"})
    pending, go_on = threading.Event(), threading.Event()

    class Late(Commit):
        def end(self, keep_trying):
            if self.batch.records and not pending.is_set():
                self.transactions.flush()
                consumer = old.loop.worker.membership._consumer
                consumer.unsubscribe()
                pending.set()
                while not go_on.is_set():
                    consumer.poll(0.05)
            super().end(keep_trying)

    old = bench.run(commit=Late)
    bench.order("count a")
    assert pending.wait(PATIENCE)
    new = bench.run(wait=False)
    bench.until(lambda: "restoring" in new.diary.phases)
    assert not new.is_ready.wait(1.5)
    go_on.set()
    bench.order("count a")
    bench.answered("a=2")
    assert bench.all_answers() == ["a=1", "a=2"]


def test_a_restore_reads_past_the_last_stable_offset(bench, monkeypatch, caplog):
    monkeypatch.setattr("tidegate.runtime.restore._QUIET_SECONDS", 0.2)
    blocker = transactional(bench)
    worker = bench.run()
    blocker.begin_transaction()
    blocker.produce(bench.topics.name("state.router"), b"\x01" + bytes(8) + b"99", b"a", 0)
    blocker.flush()
    bench.order("count a")
    bench.answered("a=1")
    worker.stop()
    bench.wipe_state()
    worker = bench.run(wait=False)
    bench.until(lambda: "restoring" in worker.diary.phases)
    bench.until(lambda: "state.router, in partitions [0]. A transaction is open" in caplog.text)
    assert not worker.is_ready.wait(1)
    blocker.abort_transaction()
    bench.order("count a")
    bench.answered("a=2")
    assert bench.all_answers() == ["a=1", "a=2"]


def test_timers_clock_and_positions_come_from_the_changelog_alone(bench):
    bench.configure(kafka={"clock_tolerance": "1m"})
    worker = bench.run()
    bench.order("count a", "retry t 120")
    bench.answered("retry t")
    later = datetime.now(UTC) + timedelta(seconds=110)
    worker.loop.tasks[0].now = later
    bench.order("time now")
    bench.until(lambda: len(bench.answers()) == 3)
    worker.stop()
    bench.wipe_state()
    cluster = Cluster(bench.settings)
    for answer in cluster.admin.delete_consumer_groups([bench.topics.group("router")]).values():
        answer.result()

    worker = bench.run()
    bench.order("count a", "time now")
    bench.until(lambda: len(bench.answers()) == 5)
    assert bench.answers()[3:] == ["a=2", f"time {later.isoformat()}"]
    worker.loop.tasks[0].now = later + timedelta(seconds=20)
    bench.answered("fired t")


def test_lost_input_stops_the_worker_until_it_is_accepted(bench):
    count_once(bench)
    bench.order("count a")
    expire(bench, "admitted")
    assert "--skip-lost-input" in bench.run(wait=False).failure()
    bench.run(skip_lost_input=True)
    bench.order("count b")
    bench.answered("b=1")
    assert bench.all_answers() == ["a=1", "b=1"]


def test_retention_that_takes_only_a_read_transaction_and_its_marker_is_no_loss(bench):
    worker = bench.run()
    producer = transactional(bench)
    producer.begin_transaction()
    value, headers = Codec().encode(Recall(dedup_key="count a"), "admitted")
    producer.produce(bench.topics.name("admitted"), value, partition=0, headers=headers)
    producer.commit_transaction()
    bench.until(lambda: worker.loop.tasks[0].positions["admitted"] == 2)
    worker.stop()
    expire(bench, "admitted")
    count_once(bench, to=2)


def test_an_input_or_a_changelog_that_was_created_again_is_refused(bench):
    count_once(bench)
    recreate(bench, "answers")
    assert "was deleted and created again" in bench.run(wait=False).failure()
    recreate(bench, "state.router")
    assert "could repeat effects" in bench.run(wait=False).failure()


def test_the_local_state_of_other_topics_with_the_same_names_is_not_reused(bench):
    count_once(bench)
    shutil.move(bench.state_dir, bench.directory / "old")
    recreate(bench, "admitted", "answers", "verdicts", "outcomes", "state.router")
    # The new changelog grows past the old checkpoint, so only its id tells them apart.
    worker = bench.run()
    for count in (1, 2, 3):
        bench.order("count b")
        bench.answered(f"b={count}")
    worker.stop()
    bench.wipe_state()
    shutil.move(bench.directory / "old", bench.state_dir)
    worker = bench.run()
    bench.until(lambda: worker.diary.keys)
    assert worker.diary.keys == ["b"]


@pytest.mark.parametrize(("age_days", "keys"), [(1, ["a", "local"]), (6, ["a"])])
def test_local_state_is_reused_only_while_younger_than_the_tombstones(bench, age_days, keys):
    store = Store(count_once(bench).loop.worker.folder.path / "db")
    saved = store.checkpoint(0)
    store.load(0, {b"local": b"\x01" + bytes(8)}, saved._replace(at=saved.at - age_days * 86400))
    store.close()
    worker = bench.run()
    bench.until(lambda: worker.diary.keys)
    assert worker.diary.keys == keys


def test_state_restores_from_a_compacted_changelog_that_held_aborted_transactions(bench):
    alter(bench, "state.router", EAGER_COMPACTION | {"delete.retention.ms": "300"})
    aborted = []

    class EveryOtherAborts(Commit):
        def end(self, keep_trying):
            if self.batch.records and len(aborted) < 4:
                aborted.append(len(aborted) % 2 == 0)
                if aborted[-1]:
                    name = bench.topics.name("state.router")
                    self.transactions.produce(name, b"\x01" + bytes(8) + b"7", b"ghost", 0)
                    self.transactions.flush()
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            super().end(keep_trying)

    worker = bench.run(commit=EveryOtherAborts)
    bench.order("count kept", "count gone")
    bench.answered("gone=1")
    bench.order("delete gone")
    bench.answered("delete gone")
    counted = 0

    def is_compacted():
        nonlocal counted
        counted += 1
        bench.order("count busy")
        bench.answered(f"busy={counted}")
        keys = raw_keys(bench, "state.router")
        return b"ghost" not in keys and b"gone" not in keys

    assert aborted.count(True) == 2
    bench.until(is_compacted)
    worker.stop()
    bench.wipe_state()
    worker = bench.run()
    bench.order("count busy", "count kept")
    bench.answered("kept=2")
    assert bench.answers()[-2] == f"busy={counted + 1}"
    bench.until(lambda: worker.diary.keys)
    assert worker.diary.keys == ["busy", "kept"]


def test_a_changed_partition_count_is_refused_before_any_key_goes_astray(bench):
    bench.configure(kafka={"session_timeout": "6s"})  # A worker looks at the count this often.
    intake = bench.run(Intake(bench.settings, Codec()))
    cluster = Cluster(bench.settings)

    def grow(*topics):
        wider = [NewPartitions(bench.topics.name(topic), 3) for topic in topics]
        for answer in cluster.admin.create_partitions(wider).values():
            answer.result()

    grow("admitted")
    bench.send(*({"request_id": "r", "principal": {"id": f"p{n}"}} for n in range(20)))
    bench.until(lambda: len(bench.events("admitted")) == 20)
    assert {seen.partition for seen in bench.records("admitted")} == {0}

    # All topics grow alike, and no router has run: only the count on record can tell.
    grow(*(topic.name for topic in bench.topics if topic.name != "admitted"))
    refusal = "has 3 partitions, and is keyed for 1"
    assert refusal in intake.failure()
    assert refusal in bench.run(wait=False).failure()
    with pytest.raises(TidegateError, match=refusal):
        apply(bench.settings)


def test_a_stage_that_refuses_its_task_stops_the_worker_with_its_message(bench):
    toy = Toy()
    toy.refusal = "This worker holds an older policy."
    assert bench.run(toy, wait=False).failure() == toy.refusal


def test_a_consumer_that_never_gets_back_into_its_group_is_replaced(bench):
    stall = threading.Event()

    class Stalling(CommitLoop):
        def turn(self):
            if stall.is_set():
                stall.clear()
                self.worker.membership._patience = 4
                self.worker.membership._consumer.unsubscribe()
            super().turn()

    worker = bench.run(loop=Stalling)
    first = worker.loop.worker.membership._consumer
    stall.set()
    bench.until(lambda: worker.loop.worker.membership._consumer is not first)
    bench.order("count a")
    bench.answered("a=1")
