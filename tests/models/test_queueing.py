"""Bursts against models that are healthy and slow, on a loop whose clock skips every wait."""

import asyncio
import random
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pytest

from tests.support import models
from tests.support.models import ScriptedChat, desk, question_from
from tidegate.chat import ChatReply
from tidegate.decisions import Capabilities, FailureKind, ProviderError, ScriptedProvider, Usage
from tidegate.models import build_decision_worker, build_draft_worker

HALF_A_DAY = 12 * 3600
DEFAULTS = {"outage": {}}
# Every question is asked and taken at this moment, however slow the machine is.
NOW = datetime(2030, 1, 1, tzinfo=UTC)
draft_question = partial(models.draft_question, asked_at=NOW)
route_question = partial(models.route_question, asked_at=NOW)


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self._time = 0.0
        self._selector.select = self._skip

    def _skip(self, seconds):
        self._time += seconds
        return []

    def time(self):
        return self._time


def ask(worker, question):
    return worker.answer(question, clock=lambda: NOW)


def answers(worker, questions):
    async def run():
        async with worker:
            return await asyncio.gather(*(ask(worker, question) for question in questions))

    random.seed(0)  # For the spread of the pauses.
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        return runner.run(run())


class Server:
    """It runs `at_once` calls and queues the rest, even those whose caller has gone.

    Past `most_open` calls, or `a_minute` in one minute, it answers 429.
    """

    def __init__(self, at_once, seconds, most_open=10**6, a_minute=10**6):
        self._turns, self._seconds = asyncio.Semaphore(at_once), seconds
        self._most_open, self._a_minute = most_open, a_minute
        self._minutes = []
        self.taken, self.open, self.peak = [], 0, 0

    async def serve(self, text):
        minute = asyncio.get_running_loop().time() // 60
        if self.open >= self._most_open or self._minutes.count(minute) >= self._a_minute:
            raise ProviderError(FailureKind.CAPACITY, "HTTP 429.", transient=True)
        self._minutes.append(minute)
        self.taken.append(text)
        self.open += 1
        self.peak = max(self.peak, self.open)
        await asyncio.shield(self._run())

    async def _run(self):
        async with self._turns:
            await asyncio.sleep(self._seconds)
        self.open -= 1


class Chat(ScriptedChat):
    timeout = 120

    async def complete(self, messages, tools):
        await self.server.serve(messages[-1]["content"])
        return ChatReply("Done.")


class Router(ScriptedProvider):
    capabilities = Capabilities(hosted=False)
    retries = 1

    def __init__(self, server):
        super().__init__({"route": {"draft": 1.0}})
        self.server = server

    async def answer(self, request):
        await self.server.serve(request.text)
        return await super().answer(request)


def burst(make=draft_question):
    owners = [("a", "ann", str(n)) for n in range(300)] + [("b", "bo", "other")]
    return [question_from(*each, make=make, seconds=HALF_A_DAY) for each in owners]


def drafts(server, **draft):
    return answers(
        build_draft_worker(desk(draft=DEFAULTS | draft), chat=Chat(server=server)), burst()
    )


def test_300_drafts_for_a_model_that_needs_375_seconds_take_one_call_each_and_take_turns():
    got = drafts(server := Server(at_once=4, seconds=5))
    assert {(answer.reply, answer.usage.chat_calls) for answer in got} == {("Done.", 1)}
    assert (server.peak, server.taken.index("other")) == (8, 9)


@pytest.mark.parametrize(
    "server",
    [
        {"at_once": 1, "seconds": 25},
        {"at_once": 2, "seconds": 100, "most_open": 2},
        {"at_once": 100, "seconds": 1, "a_minute": 3},
    ],
    ids=["too slow for eight", "429 past two calls", "429 past three a minute"],
)
def test_an_overloaded_model_fails_no_draft_and_runs_about_one_call_for_each(server):
    got = drafts(server := Server(**server))
    assert {answer.reply for answer in got} == {"Done."}
    assert len(server.taken) <= 330


@pytest.mark.parametrize(
    ("draft", "own", "peak"),
    [({"in_flight": 200}, None, 200), ({"in_flight": 200}, 1, 1), ({}, 50, 50)],
)
def test_a_desks_own_bounds_hold(draft, own, peak):
    chat = Chat(server=Server(at_once=300, seconds=5), concurrency=own)
    worker = build_draft_worker(desk(draft=draft), chat=chat)
    assert {answer.reply for answer in answers(worker, burst())} == {"Done."}
    assert chat.server.peak == worker.capacity == peak


@pytest.mark.parametrize(
    ("server", "most_calls"),
    [
        ({"at_once": 4, "seconds": 1}, 301),
        ({"at_once": 1, "seconds": 1}, 360),
        ({"at_once": 100, "seconds": 1, "a_minute": 100}, 301),
    ],
)
def test_a_burst_of_decisions_queues_and_takes_turns_too(server, most_calls):
    worker = build_decision_worker(desk(DEFAULTS), decider=Router(server := Server(**server)))
    assert {answer.choice for answer in answers(worker, burst(route_question))} == {"draft"}
    assert len(server.taken) <= most_calls
    assert server.taken.index("other") < 20


@pytest.mark.parametrize(
    ("server", "code"),
    [({"seconds": 10**6}, "model_timeout"), ({"seconds": 1, "a_minute": 0}, "model_capacity")],
)
def test_a_model_that_never_answers_fails_every_draft_with_the_cause(server, code):
    got = drafts(Server(at_once=1000, **server))
    assert {answer.failure.code for answer in got} == {code}


def test_a_deadline_ends_the_wait_for_a_slot():
    worker = build_draft_worker(desk(), chat=ScriptedChat(250, concurrency=1))
    late = answers(worker, [draft_question(seconds=100), draft_question(seconds=10)])[1]
    assert (late.failure.code, late.usage.chat_calls) == ("model_capacity", 0)


def test_the_stages_timeout_ends_a_call_and_known_spend_still_counts():
    priced = ChatReply("Sorry.", usage=Usage(1000, 1000))
    chat = ScriptedChat(priced, 10**6, name="openai", model="gpt-6-luna")
    worker = build_draft_worker(desk(draft={"guards": {"no": {"patterns": ["Sorry"]}}}), chat=chat)
    [got] = answers(worker, [draft_question(seconds=HALF_A_DAY)])
    assert (got.failure.code, got.usage.chat_calls) == ("model_timeout", 2)
    assert (got.usage.cost_usd, got.known_cost_usd) == (None, Decimal("0.0006"))


def test_a_call_that_hangs_ends_at_the_deadline_with_an_unknown_cost():
    worker = build_draft_worker(desk(), chat=ScriptedChat(600, name="openai", model="gpt-6-luna"))
    [got] = answers(worker, [draft_question(seconds=2)])
    assert (got.failure.code, got.usage.chat_calls) == ("model_timeout", 1)
    assert got.usage.cost_usd is None


def test_a_decision_call_that_is_cancelled_is_counted():
    # The second question waits four of its six seconds for the slot. Its deadline cuts its call.
    provider = Router(Server(at_once=1, seconds=4))
    provider.capabilities = Capabilities(hosted=False, concurrency=1)
    worker = build_decision_worker(desk(), decider=provider)
    got = answers(worker, [route_question(), route_question(seconds=6)])[1]
    assert (got.failure.code, got.usage.decision_calls) == ("model_timeout", 1)


@pytest.mark.parametrize("retries", [0, 1, 10])
def test_a_providers_retries_count_among_the_stages_attempts(retries):
    class Down(Router):
        async def answer(self, request):
            raise ProviderError(FailureKind.UNAVAILABLE, "HTTP 503.", transient=True)

    provider = Down(None)
    provider.retries = retries
    [got] = answers(build_decision_worker(desk(DEFAULTS), decider=provider), [route_question()])
    assert (got.failure.code, got.usage.decision_calls) == ("model_unavailable", 6)


@pytest.mark.parametrize("stage", ["draft", "decision"])
def test_one_requests_short_deadline_takes_no_slot_from_the_others(stage):
    server = Server(at_once=300, seconds=2)
    if stage == "draft":
        worker, make = build_draft_worker(desk(), chat=Chat(server=server)), draft_question
    else:
        worker, make = build_decision_worker(desk(), decider=Router(server)), route_question

    async def run():
        async with worker:
            hurried = await ask(worker, make(seconds=1))
            await asyncio.sleep(2)
            await asyncio.gather(*(ask(worker, make(str(n))) for n in range(8)))
            return hurried

    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        assert (runner.run(run()).failure.code, server.peak) == ("model_timeout", 8)
