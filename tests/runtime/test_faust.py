"""The Faust host on a real broker, fed in transactions as the router feeds it."""

import asyncio
import os
import signal
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from aiokafka.partitioner import DefaultPartitioner
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tests.support.models import (
    GatedChat,
    ScriptedChat,
    desk,
    draft_question,
    question_from,
    route_question,
    until,
)
from tidegate.errors import TidegateError
from tidegate.events import keys
from tidegate.events.codec import Codec, decode_stage_event
from tidegate.kafka import topics
from tidegate.models import build_draft_worker
from tidegate.runtime import backlog, faust
from tidegate.runtime.faust import host

PARTITIONS = 2


class Wire:
    def __init__(self, servers, prefix):
        self.place = {"bootstrap_servers": servers, "topic_prefix": prefix}
        self.questions = prefix + "routed.draft"
        topics.apply(self.settings())
        client = {"bootstrap.servers": servers}
        self._producer = Producer(client | {"transactional.id": prefix})
        self._producer.init_transactions(60)
        self._reader = Consumer(
            client | {"group.id": prefix + "draft", "enable.auto.commit": False}
        )
        self._reader.assign(
            [TopicPartition(prefix + "answers", n, OFFSET_BEGINNING) for n in range(PARTITIONS)]
        )
        self.records = []

    def settings(self, draft=None, drain="60s", **overrides):
        kafka = {"partitions": PARTITIONS, "drain_timeout": drain, "session_timeout": "6s"}
        return desk(draft=draft, kafka=kafka, **self.place, **overrides)

    def send(self, *items, partition=0, abort=False):
        self._producer.begin_transaction()
        for item in items:
            if isinstance(item, str):
                item = draft_question(item)
            value, headers = item if isinstance(item, tuple) else Codec().encode(item, "")
            self._producer.produce(self.questions, value, partition=partition, headers=headers)
        self._producer.flush(60)
        (self._producer.abort_transaction if abort else self._producer.commit_transaction)(60)

    def replies(self):
        self.records += self._reader.consume(5000, 0)
        answers = (decode_stage_event(r.value(), dict(r.headers())) for r in self.records)
        return Counter(answer.reply for answer in answers)

    def committed(self):
        return self._reader.committed([TopicPartition(self.questions, 0)], 60)[0].offset


@pytest.fixture
def wire(bootstrap_servers, topic_prefix):
    made = Wire(bootstrap_servers, topic_prefix)
    yield made
    made._reader.close()


@asynccontextmanager
async def hosted(settings, chat, **hooks):
    stop, ready = asyncio.Event(), asyncio.Event()
    worker = build_draft_worker(settings, chat=chat)
    task = asyncio.create_task(host(settings, worker, ready=ready.set, stop=stop, **hooks))
    try:
        await until(lambda: ready.is_set() or task.done())
        yield task
    finally:
        stop.set()
        await task


async def test_a_backlog_is_answered_within_the_bound_and_bad_records_are_skipped(wire, caplog):
    chat, beats, seen = GatedChat(), [], []
    texts = [f"slow {n}" for n in range(300)] + [f"quick {n}" for n in range(2600)]
    header = {"tidegate-event": b"draft-question/1"}
    wire.send((b'{"text": "a secret"', header), (None, header), (b"{}", {}), route_question())
    wire.send(*texts)
    hooks = {
        "on_beat": lambda in_flight, *_: beats.append(in_flight),
        "on_answer": lambda *call: seen.append(call),
    }
    async with hosted(wire.settings({"in_flight": 250}), chat, **hooks):
        await until(lambda: beats.count(250) >= 2)
        assert len(chat.asked) == max(beats) == 250
        chat.gate.set()
        await until(lambda: len(seen) == len(texts))
    await until(lambda: wire.replies().total() >= len(texts))
    assert wire.replies() == Counter(texts)
    assert wire.committed() == 5 + len(texts)  # The bad records, and their commit marker.
    assert caplog.text.count("Skipped the record") == 4
    assert "secret" not in caplog.text
    for record in wire.records[:50]:
        key = keys.router_key(
            decode_stage_event(record.value(), dict(record.headers())).request_key
        )
        both = list(range(PARTITIONS))
        assert record.key() == key.encode()
        assert record.partition() == DefaultPartitioner()(record.key(), both, both)


async def test_a_burst_queues_and_another_tenants_draft_goes_next(wire):
    asked, gate, queued = [], asyncio.Event(), []

    async def complete(request):
        asked.append(text := (await request.json())["messages"][-1]["content"])
        await gate.wait()
        return web.json_response({"choices": [{"message": {"content": text}}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    wire.send(*(question_from("a", "ann", str(n)) for n in range(300)))
    wire.send(question_from("b", "bo", "other"))
    async with TestServer(app) as server:
        settings = wire.settings({"base_url": str(server.make_url("/v1")), "model": "m"})
        async with hosted(settings, None, on_beat=lambda _, waiting, __: queued.append(waiting)):
            await until(lambda: 293 in queued and len(asked) == 8)
            gate.set()
            await until(lambda: wire.replies().total() == 301)
    assert sorted(asked) == sorted(wire.replies())
    assert asked.index("other") < 24  # It is begun among the second eight, which race to arrive.


async def test_an_aborted_question_is_not_asked_and_a_restart_repeats_only_open_calls(wire):
    wire.send("aborted 1", abort=True)
    wire.send("first", "slow")
    wire.send("aborted 2", abort=True)
    wire.send("second")
    async with hosted(wire.settings(drain="100ms"), chat := GatedChat()):
        await until(lambda: wire.replies().total() == 2)
    assert set(chat.asked) == {"first", "slow", "second"}
    assert wire.committed() == 3

    wire.send("third")
    successor = GatedChat()
    successor.gate.set()
    async with hosted(wire.settings(), successor):
        await until(lambda: {"slow", "third"} <= set(wire.replies()))
    assert successor.asked == {"slow": 1, "third": 1}
    assert wire.committed() == 10


async def test_a_full_backlog_does_not_cost_the_worker_its_place_in_the_group(
    wire, caplog, monkeypatch
):
    caplog.set_level("INFO", "aiokafka.consumer.group_coordinator")
    monkeypatch.setattr(backlog, "MOST_QUESTIONS", 2)
    monkeypatch.setattr(faust, "_BUFFERED_RECORDS", 4)
    monkeypatch.setattr(faust, "_STALL_SECONDS", 0)  # That leaves the session's 6 s.
    texts = [f"slow {n}" for n in range(40)]
    # Faust goes on fetching while any partition has room.
    for partition in range(PARTITIONS):
        wire.send(*texts[partition::PARTITIONS], partition=partition)
    async with hosted(wire.settings(), chat := GatedChat()):
        await until(lambda: len(chat.asked) == 8)
        await asyncio.sleep(8)
        chat.gate.set()
        await until(lambda: wire.replies().total() >= 40)
        assert caplog.text.count("Joined group") == 1
    assert chat.asked == Counter(texts)


async def test_a_rebalance_loses_nothing_and_repeats_no_call_that_is_still_running(wire):
    first, second = GatedChat(), GatedChat()
    async with hosted(wire.settings(), first):
        for partition in range(PARTITIONS):
            wire.send(f"slow {partition}", partition=partition)
        await until(lambda: len(first.asked) == 2)
        async with hosted(wire.settings(), second):
            for partition in range(PARTITIONS):
                wire.send(f"quick {partition}", partition=partition)
            await until(lambda: set(wire.replies()) == {"quick 0", "quick 1"})
            first.gate.set()
            second.gate.set()
            await until(lambda: wire.replies().total() == 5)
    assert sorted(first.asked.values()) == [1, 1, 1]
    assert sorted(second.asked.values()) == [1, 1]


async def test_a_rebalance_in_a_long_queue_repeats_only_the_calls_in_flight(wire):
    first, second, texts, queued = GatedChat(), GatedChat(), [], []
    second.gate.set()
    async with hosted(wire.settings(), first, on_beat=lambda _, n, __: queued.append(n)):
        for partition in range(PARTITIONS):
            # Answered behind an open question, so only the commit's note can tell of them.
            texts += (early := [f"slow {partition}", *(f"quick {partition} {n}" for n in range(9))])
            wire.send(*early, partition=partition)
        await until(lambda: wire.replies().total() == 18)
        for partition in range(PARTITIONS):
            texts += (late := [f"slow {partition} {n}" for n in range(50)])
            wire.send(*late, partition=partition)
        await until(lambda: 94 in queued)
        in_flight = {text for text in first.asked if text.startswith("slow")}
        async with hosted(wire.settings(), second):
            await until(lambda: len(second.asked) >= 51)
            first.gate.set()
            await until(lambda: set(wire.replies()) == set(texts))
    repeated = first.asked + second.asked - Counter(texts)
    assert (len(in_flight), set(repeated.values())) == (8, {1})
    assert set(repeated) <= in_flight


async def test_an_answer_that_cannot_be_delivered_ends_the_host_and_is_not_committed(wire):
    settings = wire.settings()
    # Past the producer's limit on a record, which no setting can reach.
    limits = settings.limits.model_copy(update={"reply_bytes": 10**7})
    wire.send("lost")
    with pytest.raises(TidegateError, match="draft stage stopped"):
        async with hosted(
            settings.model_copy(update={"limits": limits}), ScriptedChat("x" * 2_000_000)
        ) as task:
            await until(task.done)
    assert wire.committed() <= 0


async def test_a_worker_on_a_wrong_clock_expires_nothing_and_comes_back(wire, monkeypatch):
    ahead, phases = [0], []
    wall = SimpleNamespace(time=lambda: time.time() + ahead[0], monotonic=time.monotonic)
    monkeypatch.setattr("tidegate.runtime.clock.time", wall)
    async with hosted(wire.settings(), chat := GatedChat(), on_phase=phases.append):
        ahead[0] = 3600
        wire.send("in time")
        await until(lambda: "wrong_clock" in phases)
        assert (chat.asked, wire.replies()) == ({}, {})
        ahead[0] = 0
        await until(wire.replies)
    assert (wire.replies(), phases[-1]) == ({"in time": 1}, "running")


async def test_missing_topics_are_named_at_the_start(bootstrap_servers, topic_prefix):
    settings = desk(bootstrap_servers=bootstrap_servers, topic_prefix=topic_prefix)
    with pytest.raises(TidegateError, match="topics apply"):
        await host(settings, build_draft_worker(settings, chat=GatedChat()))


PROGRAM = """
import asyncio, sys
from tests.support.models import ScriptedChat, desk
from tidegate.chat import ChatReply
from tidegate.runtime.faust import host
from tidegate.models import build_draft_worker

class Chat(ScriptedChat):
    async def complete(self, messages, tools):
        print("called", flush=True)
        return ChatReply(await asyncio.to_thread(input))

settings = desk(bootstrap_servers=sys.argv[1], topic_prefix=sys.argv[2], kafka={"partitions": 2})
asyncio.run(host(settings, build_draft_worker(settings, chat=Chat())))
"""


async def test_sigterm_drains(wire, pytestconfig, tmp_path):
    wire.send("one")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", PROGRAM, *wire.place.values()),
        env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)},
        cwd=tmp_path,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
    )
    try:
        assert await process.stdout.readline() == b"called\n"
        process.send_signal(signal.SIGTERM)
        await asyncio.sleep(0.5)
        _, errors = await process.communicate(b"finished\n")
    finally:
        if process.returncode is None:
            process.kill()
    assert (process.returncode, errors) == (0, b"")
    await until(lambda: wire.replies()["finished"])
    assert wire.committed() == 1
    assert os.listdir(tmp_path) == []  # noqa: PTH208
