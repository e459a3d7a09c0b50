"""Turns, the backlog's bound and what a restart repeats, with lists in place of the broker."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.models import GatedChat, desk, question_from, until
from tidegate.decisions import FailureKind, ProviderError
from tidegate.events.codec import Codec
from tidegate.models import build_draft_worker
from tidegate.runtime import backlog, progress
from tidegate.runtime.answering import Answering
from tidegate.runtime.backlog import Place, Record
from tidegate.runtime.progress import MOST_SPANS, NOTE_CHARACTERS, Commit, Progress

PARTITION = ("routed.draft", 0)


class Stage:
    def __init__(self, chat, committed=None, **draft):
        self.answers, self.time = [], datetime.now(UTC)

        async def last_commit(partition):
            return committed or Commit()

        async def deliver(answer):
            self.answers.append(answer)

        self.answering = Answering(
            build_draft_worker(desk(draft=draft), chat=chat),
            now=lambda: self.time,
            last_commit=last_commit,
            deliver=deliver,
            on_answer=lambda *_: None,
        )

    async def read(self, questions):
        for number, question in enumerate(questions):
            value, headers = Codec().encode(question, "")
            # Every other offset is a transaction's marker.
            await self.answering.take(Record(Place(PARTITION, 2 * number), value, dict(headers)))


def burst(count, tenant="a", requester="ann", word="slow"):
    return [question_from(tenant, requester, f"{word} {requester} {n}") for n in range(count)]


async def test_tenants_take_turns_and_so_do_the_requesters_of_one():
    stage = Stage(chat := GatedChat(), in_flight=1)
    await stage.read(burst(300) + burst(2, "a", "al") + burst(2, "b", "bo"))
    chat.gate.set()
    await until(lambda: len(stage.answers) == 304)
    order = [text.removeprefix("slow ") for text in chat.asked]
    assert order[:8] == ["ann 0", "bo 0", "ann 1", "bo 1", "al 0", "ann 2", "al 1", "ann 3"]
    assert set(chat.asked.values()) == {1}


async def test_answers_wait_longest_for_each_other_while_questions_queue(monkeypatch):
    times = []

    async def join(self, took, left):
        times.append(took)

    monkeypatch.setattr("tidegate.runtime.pace.AnswerBatcher.join", join)
    stage = Stage(chat := GatedChat(), in_flight=2)
    await stage.read(burst(12))
    chat.gate.set()
    await until(lambda: len(stage.answers) == 12)
    assert times[0] == float("inf") > times[-1]


@pytest.mark.parametrize(("limit", "value"), [("MOST_QUESTIONS", 5), ("MOST_BYTES", 1)])
async def test_reading_waits_while_the_backlog_is_full(monkeypatch, limit, value):
    monkeypatch.setattr(backlog, limit, value)
    stage = Stage(chat := GatedChat())
    reading = asyncio.create_task(stage.read(burst(30)))
    await until(lambda: len(chat.asked) == 8)
    assert (len(stage.answering.backlog), reading.done()) == (value, False)
    chat.gate.set()
    await until(lambda: len(stage.answers) == 30)


async def test_a_rebalance_drops_what_queues_and_the_next_owner_repeats_only_open_calls():
    questions = burst(1) + burst(20, word="quick") + burst(20, "b", "bo")
    first = Stage(chat := GatedChat(), in_flight=3)
    await first.read(questions)
    await until(lambda: sum(text.startswith("slow") for text in chat.asked) == 3)
    await until(lambda: len(first.answering.tasks) == 3)
    answered = {answer.reply for answer in first.answers}
    committed = (await first.answering.revoke())[PARTITION]
    chat.gate.set()
    await until(lambda: not first.answering.tasks)
    assert (committed.offset, len(chat.asked)) == (0, len(answered) + 3)

    second = Stage(successor := GatedChat(), committed)
    successor.gate.set()
    await second.read(questions)
    await until(lambda: not second.answering.tasks)
    assert answered
    assert set(successor.asked) == {question.text for question in questions} - answered
    assert second.answering.commits() == {PARTITION: Commit(81)}


async def test_a_stop_does_not_wait_out_a_rate_limit():
    class Limited(GatedChat):
        async def complete(self, messages, tools):
            await super().complete(messages, tools)
            raise ProviderError(FailureKind.CAPACITY, "Busy.", transient=True, retry_after=100)

    stage = Stage(chat := Limited())
    await stage.read(burst(20, word="quick"))
    await until(lambda: chat.asked)
    await stage.answering.stop()
    assert (stage.answering.tasks, stage.answers) == ([], [])
    assert stage.answering.commits() == {PARTITION: Commit(0)}


async def test_no_question_begins_until_the_clock_is_trusted_and_its_time_stamps_the_answer():
    stage = Stage(chat := GatedChat())
    stage.time, trusted = None, stage.time - timedelta(days=1)
    await stage.read(burst(1, word="quick"))
    assert (stage.answering.tasks, chat.asked) == ([], {})
    stage.time = trusted
    stage.answering.begin_next()
    await until(lambda: stage.answers)
    assert timedelta(0) <= stage.answers[0].at - trusted < timedelta(hours=1)


async def test_a_partition_with_too_many_answered_spans_goes_oldest_first(monkeypatch):
    monkeypatch.setattr(progress, "MOST_SPANS", 2)
    stage = Stage(chat := GatedChat(), in_flight=1)
    questions = [q for n in range(20) for q in (*burst(50)[n * 2 :][:2], burst(20, "b", "bo")[n])]
    await stage.read(questions)
    chat.gate.set()
    await until(lambda: len(stage.answers) == 60)
    order = list(chat.asked)
    # By turns alone it would be fortieth.
    assert order.index("slow bo 19") > 45


@pytest.mark.parametrize("seed", range(20))
def test_restarts_skip_exactly_the_answered_questions(seed):
    chance = random.Random(seed)
    offsets = sorted(chance.sample(range(400), 150))
    unanswered, commit = set(offsets), Commit()
    while unanswered:
        to_read = [each for each in offsets if each >= commit.offset]
        to_read = to_read[: chance.randint(1, len(to_read) + 20)]
        at = Progress(to_read[0], commit)
        opened = [each for each in to_read if at.read(each)]
        assert opened == sorted(unanswered & set(to_read))
        assert not any(at.read(each) for each in to_read)
        for each in chance.sample(opened, (len(opened) + 1) // 2):
            at.answered(each)
            unanswered.remove(each)
        commit = at.commit()
        assert commit.offset <= min(unanswered, default=400)


@pytest.mark.parametrize(("spans", "all_fit"), [(MOST_SPANS, True), (10 * MOST_SPANS, False)])
def test_the_note_fits_kafkas_limit_and_never_claims_an_open_question(spans, all_fit):
    offsets = sorted(random.Random(1).sample(range(spans * 10_000), spans * 2))
    at = Progress(offsets[0], Commit())
    assert all(map(at.read, offsets))
    for each in offsets[1::2]:
        at.answered(each)
    assert len(at.commit().note) <= NOTE_CHARACTERS
    again = set(filter(Progress(offsets[0], at.commit()).read, offsets))
    assert again >= set(offsets[::2])
    assert (len(again) == spans) == all_fit


@pytest.mark.parametrize("note", ["reset by hand", "answered:é", "answered:AAAA"])
def test_another_tools_note_skips_nothing(note):
    assert all(map(Progress(3, Commit(3, note)).read, range(3, 9)))
