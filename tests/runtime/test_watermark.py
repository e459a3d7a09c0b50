"""Timers that wait until a task has read all that reached Kafka before they were due."""

import time
from contextlib import closing
from datetime import UTC, datetime

from confluent_kafka import Producer

from tests.support.pipeline import PATIENCE
from tests.support.topics import expire
from tests.support.toy_stage import Toy
from tidegate.core.intake import Intake
from tidegate.events.admitted import AdmittedRequest
from tidegate.events.calls import Recall
from tidegate.events.codec import Codec
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.connection import Connection
from tidegate.runtime.filler import Filler
from tidegate.runtime.loop import CommitLoop
from tidegate.runtime.watermark import Watermarks


class Listening(Toy):
    """It takes a request's text for an order."""

    def step(self, state, event, now):
        if isinstance(event, AdmittedRequest):
            event = Recall(dedup_key=event.envelope.text)
        return super().step(state, event, now)


def request(text):
    return {"request_id": "r", "text": text, "principal": {"id": "p"}}


def run_intake(bench):
    return bench.run(Intake(bench.settings, Codec()))


def in_transaction(bench, topic, value, headers=None):
    """The producer, with its transaction still open."""
    properties = {"transactional.id": bench.topics.name(f"user-{topic}")}
    producer = Producer(Connection(bench.settings).confluent() | properties)
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(bench.topics.name(topic), value, partition=0, headers=headers)
    producer.flush()
    return producer


class NoTimers(Filler):
    def take_timers(self): ...


def test_a_backlog_is_read_before_the_timers_that_fell_due_in_an_outage(bench):
    class Timeless(CommitLoop):
        filler_type = NoTimers

    worker = bench.run(loop=Timeless)
    bench.order("remind answered 1", "remind unanswered 1", "retry again 1")
    bench.answered("retry again")
    worker.stop()
    bench.order(*["count a"] * 3000, "delete answered")
    time.sleep(1)
    bench.wipe_state()
    bench.run()
    bench.answered("fired unanswered")
    answers = bench.all_answers()
    assert answers[3] == "fired again"
    assert answers[-2:] == ["delete answered", "fired unanswered"]


def test_while_intake_is_down_timers_wait_and_all_else_goes_on(bench, monkeypatch, caplog):
    monkeypatch.setattr("tidegate.runtime.watermark.COMPLAIN_SECONDS", 0.5)
    worker = bench.run(Listening())
    bench.send(request("delete answered"))
    bench.order("remind answered 0", "remind unanswered 0", "retry again 0.2")
    bench.answered("fired again")
    bench.until(lambda: "intake stage has not read all of" in caplog.text)
    bench.order("count a")
    bench.answered("a=1")
    bench.until(lambda: worker.loop._patience() > 0.1)
    run_intake(bench)
    bench.answered("fired unanswered")
    assert bench.all_answers()[3:] == ["fired again", "a=1", "delete answered", "fired unanswered"]


def test_an_open_transaction_holds_timers_until_it_commits_or_aborts(bench):
    bench.run(Listening())
    run_intake(bench)
    order = Codec().encode(Recall(dedup_key="delete t"), "verdicts")
    own = in_transaction(bench, "verdicts", *order)
    upstream = in_transaction(bench, "commands", b"{}")
    bench.order("remind t 0", "remind u 0", "retry first 1")
    bench.answered("fired first")
    upstream.abort_transaction()
    bench.order("retry second 1.5")
    bench.answered("fired second")
    own.commit_transaction()
    bench.answered("fired u")
    assert bench.all_answers()[-3:] == ["fired second", "delete t", "fired u"]


def test_input_that_retention_took_unread_holds_no_timer(bench):
    bench.send(request("lost"))
    expire(bench, "requests")
    bench.run()
    bench.order("remind t 0")
    bench.answered("fired t")


def test_the_dispatchers_watermark_waits_for_intake_and_then_the_router(bench):
    bench.send(request("count a"))
    cluster = Cluster(bench.settings)
    with closing(Watermarks(cluster, "dispatcher", 1, lambda: datetime.now(UTC))) as watermarks:

        def until(condition):
            """As a worker does, it asks again if a survey has failed."""
            return bench.until(lambda: watermarks._wanted.set() or condition())

        until(lambda: "The intake stage" in (watermarks._obstacle or ""))
        run_intake(bench)
        until(lambda: "The router stage" in (watermarks._obstacle or ""))
        bench.run(Listening())
        survey = until(lambda: watermarks._latest)
    bench.answered("a=1")
    assert survey.ends["controls", 0] > bench.records("controls")[-1].offset


def test_the_gateway_fires_all_overdue_real_time_timers_before_its_backlog(bench, monkeypatch):
    class Gateway(Toy):
        name = "gateway"

        def step(self, state, event, now):
            step = super().step(state, event, now)
            step.records.clear()
            return step

    # One timer a turn, and then what input there is.
    monkeypatch.setattr("tidegate.runtime.filler.MOST_TIMERS", 1)
    monkeypatch.setattr("tidegate.runtime.loop.MOST_INPUTS", 29)
    bench.order(*(f"retry t{n} 0" for n in range(30)), "count a", topic="tool-calls")
    diary = bench.run(Gateway()).diary
    bench.until(lambda: len(diary.steps) == 62)
    assert diary.steps[-1].event == Recall(dedup_key="count a")


def test_no_survey_is_taken_while_no_timer_waits(bench):
    worker = bench.run()
    bench.order("remind t 3600", "retry u 0.5")
    bench.answered("fired u")
    assert worker.loop.worker.watermarks._latest is None


def test_intake_takes_waiting_commands_first_but_waits_for_no_open_transaction(bench):
    bench.send(*[request("Hello")] * 50)
    pause = {"command_id": "c", "type": "pause", "tool": "refund_order", "principal": {"id": "p"}}
    bench.publish("commands", *[pause] * 1500)
    unfinished = in_transaction(bench, "commands", b"{}")
    run_intake(bench)
    bench.until(lambda: len(bench.events("admitted")) == 1550, timeout=50)
    unfinished.abort_transaction()
    topics = [event.source.topic for event in bench.events("admitted")]
    assert topics == ["commands"] * 1500 + ["requests"] * 50
