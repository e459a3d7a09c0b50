"""The Faust host on a real broker, fed in transactions as the router feeds it."""

import asyncio
import os
import signal
import sys
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from aiokafka.partitioner import DefaultPartitioner
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tests.support.models import ScriptedChat, desk, draft_question, route_question
from tidegate.chat import ChatReply
from tidegate.errors import TidegateError
from tidegate.events import keys
from tidegate.events.codec import Codec, decode_stage_event
from tidegate.kafka import topics
from tidegate.models import build_draft_worker
from tidegate.runtime.faust import host

PARTITIONS = 2


class GatedChat(ScriptedChat):
    """Echoes the text. One that starts with "slow" waits for the gate."""

    def __init__(self):
        super().__init__()
        self.gate = asyncio.Event()
        self.asked = Counter()

    async def complete(self, messages, tools):
        text = messages[-1]["content"]
        self.asked[text] += 1
        if text.startswith("slow"):
            await self.gate.wait()
        return ChatReply(text)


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

    def send(self, *items, partition=0):
        self._producer.begin_transaction()
        for item in items:
            if isinstance(item, str):
                item = draft_question(item)
            value, headers = item if isinstance(item, tuple) else Codec().encode(item, "")
            self._producer.produce(self.questions, value, partition=partition, headers=headers)
        self._producer.commit_transaction(60)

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


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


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
    hooks = {"on_beat": beats.append, "on_answer": lambda *call: seen.append(call)}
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


async def test_a_call_slower_than_the_poll_interval_blocks_nothing_and_is_not_passed(wire, caplog):
    caplog.set_level("INFO", "aiokafka.consumer.group_coordinator")
    chat = GatedChat()
    # That makes the poll interval 6.2 s.
    async with hosted(wire.settings(drain="100ms", timing={"draft_timeout": "100ms"}), chat):
        wire.send("first", "slow")
        wire.send("second")
        await until(lambda: wire.replies()["second"])
        await asyncio.sleep(7)
        wire.send("third")
        await until(lambda: wire.replies()["third"])
        assert caplog.text.count("Joined group") == 1
    assert wire.committed() == 1

    successor = GatedChat()
    successor.gate.set()
    async with hosted(wire.settings(), successor):
        await until(lambda: wire.replies()["slow"])
    assert wire.replies()["first"] == 1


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
