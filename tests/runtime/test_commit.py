"""Committing: fencing, failed commits, jobs, timers and trouble with one record."""

import logging
import random
import threading

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from tests.support.bad_headers import publish_bad_header
from tests.support.pipeline import PATIENCE
from tests.support.topics import alter
from tests.support.toy_stage import Toy
from tidegate.core.intake import Intake
from tidegate.core.stage import UnavailableError
from tidegate.events.codec import Codec
from tidegate.kafka.connection import Connection
from tidegate.runtime.batch import MOST_INPUTS, RUN
from tidegate.runtime.commit import Commit
from tidegate.runtime.loop import CommitLoop
from tidegate.runtime.membership import Membership


def holds(batch, text):
    return any(text.encode() in (record.value or b"") for record in batch.records)


def failing_once(point, text):
    """A commit that fails after `point`, the first time that its records hold `text`."""
    failed = []

    def step(self, *arguments):
        getattr(Commit, point)(self, *arguments)
        if holds(self.batch, text) and not failed:
            failed.append(True)
            if point != "end":
                self.transactions.flush()
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    return type("Failing", (Commit,), {point: step, "failed": failed})


@pytest.mark.parametrize("point", ["send_changes", "send_offsets", "end"])
def test_a_failed_commit_counts_once_whether_or_not_it_landed(bench, point):
    commit = failing_once(point, "a=1")
    worker = bench.run(commit=commit)
    bench.order("count a", "call job")
    bench.answered("call job")
    bench.order("count a")
    bench.answered("a=2")
    assert commit.failed
    assert [a for a in bench.all_answers() if a[0] != "r"] == ["a=1", "call job", "a=2"]
    assert len(worker.runner.started) <= 1


def test_a_job_starts_only_after_its_commit_and_its_report_outlives_an_abort(bench):
    started_early = []

    class Watching(failing_once("send_offsets", "reported job")):
        def end(self, keep_trying):
            if holds(self.batch, "call job"):
                started_early.append(worker.loop.jobs.running)
            super().end(keep_trying)

    worker = bench.run(commit=Watching)
    bench.order("call job")
    bench.answered("reported job")
    assert Watching.failed
    assert started_early == [0]
    assert worker.runner.started == ["job"]
    assert bench.all_answers() == ["call job", "reported job"]
    assert sum(type(taken.event).__name__ == "Report" for taken in worker.diary.steps) == 1


def test_a_commit_that_times_out_is_asked_for_again(bench):
    class Slow:
        def __init__(self, producer):
            self.producer, self.calls = producer, 0

        def __getattr__(self, name):
            return getattr(self.producer, name)

        def commit_transaction(self, seconds):
            self.calls += 1
            # No answer comes within a millisecond, so librdkafka itself times out.
            self.producer.commit_transaction(0.001 if self.calls == 1 else seconds)

    worker = bench.run()
    transactions = worker.loop.worker.transactions
    slow = transactions._producer = Slow(transactions._producer)
    bench.order("call job")
    bench.answered("reported job")
    assert slow.calls >= 2
    assert worker.diary.phases.count("restoring") == 1


def test_a_producer_that_hangs_while_it_sends_offsets_is_replaced(bench):
    bench.configure(kafka={"transaction_timeout": "2s"})
    hung, released = threading.Event(), threading.Event()

    class Deaf:
        """As librdkafka is while it has no group coordinator."""

        def __init__(self, producer):
            self.purge, self.flush = producer.purge, producer.flush

        def send_offsets_to_transaction(self, *_):
            hung.set()
            released.wait()

    class Hanging(Commit):
        def send_offsets(self):
            if holds(self.batch, "a=1") and not hung.is_set():
                self.transactions._producer = Deaf(self.transactions._producer)
            super().send_offsets()

    bench.run(commit=Hanging)
    try:
        bench.order("count a", "count a")
        bench.answered("a=2")
    finally:
        released.set()
    assert hung.is_set()
    assert bench.all_answers() == ["a=1", "a=2"]


@pytest.mark.parametrize("records", [1, 500])
def test_a_producer_that_is_fenced_in_mid_commit_is_replaced(bench, records):
    fenced = threading.Event()

    class Fenced(Commit):
        def send_records(self):
            if holds(self.batch, "a=1") and not fenced.is_set():
                fenced.set()
                super().send_records()
                self.transactions.flush()
                identity = {"transactional.id": self.transactions._id}
                Producer(Connection(bench.settings).confluent() | identity).init_transactions(60)
                self.batch.records *= records
            super().send_records()

    bench.run(commit=Fenced)
    bench.order("count a")
    bench.answered("a=1")
    assert (fenced.is_set(), bench.all_answers()) == (True, ["a=1"])


def test_a_loop_rests_after_the_commits_that_took_steps_and_after_no_other(bench):
    commits, rests = [], []

    class Noted(Commit):
        def save(self):
            super().save()
            commits.append(bool(self.batch.steps))

    running = bench.run(commit=Noted, rest=lambda *spent: rests.append(spent) or 0)
    bench.order("count a")
    bench.answered("a=1")
    running.stop()
    assert len(rests) == sum(commits) > 0


def test_the_producer_is_replaced_after_a_retried_end_and_only_then(bench):
    producers = []

    class Retried(Commit):
        def end(self, keep_trying):
            if self.batch.records:
                producers.append(self.transactions._producer)
            if holds(self.batch, "a=2"):
                line = "EndTxn returned _TRANSPORT in state CommittingTransaction (may_retry=true)"
                self.transactions._watch.log(logging.DEBUG, "", "ENDTXN", "", line)
            super().end(keep_trying)

    bench.run(commit=Retried)
    for count in (1, 2, 3):
        bench.order("count a")
        bench.answered(f"a={count}")
    assert producers[0] is producers[1]
    assert producers[2] is not producers[1]


def test_a_zombie_cannot_commit_a_timer_although_it_has_read_nothing_new(bench):
    stalled, woken, refusals = threading.Event(), threading.Event(), []

    class Stalling(CommitLoop):
        def commit(self, batch):
            if holds(batch, "fired t") and not stalled.is_set():
                # To the group this is a session that ran out. The loop has not been told.
                consumer = self.worker.membership._consumer
                restored_for = self.restored_for
                consumer.unsubscribe()
                stalled.set()
                while not woken.is_set():
                    consumer.poll(0.05)
                assert self.restored_for is restored_for
            super().commit(batch)

        def recover(self, error):
            refusals.append(error.code())
            super().recover(error)

    zombie = bench.run(loop=Stalling)
    bench.order("remind t 0.1")
    assert stalled.wait(PATIENCE)
    bench.run()
    bench.answered("fired t")
    woken.set()
    bench.until(lambda: refusals)
    zombie.stop()
    assert refusals[0] in (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION)
    assert bench.all_answers() == ["remind t", "fired t"]


def test_a_backlog_is_cut_into_transactions_and_starves_no_timer_or_report(bench):
    sizes = []

    class Counting(Commit):
        def begin(self):
            sizes.append(len(self.batch.steps))
            super().begin()

    bench.order("retry t 0", "call job", *["count a"] * 10_000)
    worker = bench.run(commit=Counting)
    bench.answered("a=10000")
    answers = bench.answers()
    assert answers.index("fired t") < 2500
    assert answers.index("reported job") < answers.index("a=10000")
    assert max(sizes) <= 1003
    bench.until(lambda: worker.diary.keys == ["a"] and not any(worker.diary.lag.values()))


def test_a_batch_that_fills_within_a_run_loses_repeats_and_reorders_nothing(bench, monkeypatch):
    monkeypatch.setattr("tidegate.runtime.batch._MOST_BYTES", 500)
    sizes = []

    class Measuring(CommitLoop):
        def commit(self, batch):
            sizes.append(len(batch.steps))
            super().commit(batch)

    bench.order(*["count a"] * 200)
    bench.run(loop=Measuring)
    bench.answered("a=200")
    assert bench.all_answers() == [f"a={n}" for n in range(1, 201)]
    assert 1 < max(sizes) < RUN


def test_a_stage_rests_after_a_commit_unless_input_waits(bench, monkeypatch):
    polled, rested_after, poll = [], [], Membership.poll

    def counting(self, seconds, most):
        messages = poll(self, seconds, most)
        if most:
            polled.append(len(messages))
        return messages

    def rest(*_):
        rested_after.append(polled[-1])
        return 0

    monkeypatch.setattr(Membership, "poll", counting)
    # A full poll then takes several commits, the last of which is small.
    monkeypatch.setattr("tidegate.runtime.filler._INPUT_SECONDS", 0.005)
    bench.order(*["count a"] * 5000)
    bench.run(rest=rest)
    bench.answered("a=5000")
    bench.order("count a")
    bench.answered("a=5001")
    bench.until(lambda: any(rested_after))
    assert max(rested_after) < MOST_INPUTS <= max(polled)


def test_a_record_that_its_topic_refuses_stops_the_worker_at_once(bench, caplog):
    alter(bench, "controls", {"max.message.bytes": "1024"})
    worker = bench.run()
    bench.order("count a")
    bench.answered("a=1")
    bench.order(f"count {random.Random(1).randbytes(4096).hex()}")
    assert "a record is larger than its topic's max.message.bytes" in worker.failure()
    assert "after a failure" not in caplog.text


def test_a_replaced_or_deleted_timer_does_not_fire(bench):
    bench.run()
    bench.order("remind moved 1", "remind gone 1", "remind kept 1.2")
    bench.order("remind moved 3600", "delete gone")
    bench.answered("fired kept")
    assert [answer for answer in bench.all_answers() if "fired" in answer] == ["fired kept"]


@pytest.mark.parametrize("where", ["step", "encoding"])
def test_an_outage_pauses_with_no_dead_letter_and_no_rebalance(bench, where):
    toy = Toy()

    class Registered(Codec):
        is_down, needs_registry = False, True

        def encode(self, event, topic):
            if self.is_down and "lookup" in event.dedup_key:
                raise UnavailableError("The registry is down.")
            return super().encode(event, topic)

    codec = Registered()
    broken = toy if where == "step" else codec
    broken.is_down = True
    worker = bench.run(toy, codec=codec)
    bench.order("count a", "lookup a", "count a")
    bench.until(lambda: toy.tries >= 3)
    assert bench.all_answers() == ["a=1"]
    assert worker.diary.phases[-1] == "waiting"
    broken.is_down = False
    bench.answered("a=2")
    bench.until(lambda: worker.diary.phases[-1] == "running")
    assert bench.all_answers() == ["a=1", "lookup a", "a=2"]
    assert worker.diary.phases.count("restoring") == 1
    assert not bench.settled("dead-letters")


def test_an_unreadable_record_is_a_dead_letter_and_a_later_format_stops_the_worker(bench):
    worker = bench.run()
    bench.publish("admitted", b"x" * 900_000, None)
    bench.publish("admitted", b"{", headers={"tidegate-event": "recall/1"})
    bench.order("count a")
    bench.answered("a=1")
    letters = bench.settled("dead-letters")
    assert [(letter.origin.offset, letter.truncated) for letter in letters] == [
        (0, True),
        (1, False),
        (2, False),
    ]

    bench.publish("admitted", b"{}", headers={"tidegate-event": "recall/2"})
    assert "Offset 4 of partition 0" in worker.failure()
    assert "Offset 4 of partition 0" in bench.run(wait=False).failure()
    assert len(bench.settled("dead-letters")) == 3


def test_a_stop_waits_for_jobs_and_takes_no_more_input(bench):
    worker = bench.run()
    worker.runner.gate.clear()
    bench.order("call job")
    bench.until(lambda: worker.runner.started)
    worker.loop.stop()
    bench.until(lambda: "draining" in worker.diary.phases)
    bench.order("count a")
    worker.runner.gate.set()
    worker.stop()
    assert bench.all_answers() == ["call job", "reported job"]


async def test_a_header_name_that_is_not_utf8_is_a_dead_letter_and_intake_moves_on(bench):
    envelope = b'{"request_id": "r-1", "text": "Hello", "principal": {"id": "p"}}'
    await publish_bad_header(bench.settings, bench.topics.name("requests"), envelope)
    bench.run(Intake(bench.settings, Codec()))
    bench.until(lambda: len(bench.events("admitted")) == 101)
    letter = bench.first("dead-letters")
    assert (letter.origin.offset, letter.reason.code) == (100, "invalid_header")


def test_an_idle_loop_waits_in_its_poll_with_or_without_a_store(bench):
    for worker in (bench.run(), bench.run(Intake(bench.settings, Codec()))):
        bench.until(lambda loop=worker.loop: loop._patience() > 0.1)
