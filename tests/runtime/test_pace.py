import asyncio

import pytest

from tidegate.runtime import pace
from tidegate.runtime.pace import AnswerBatcher, rest_seconds


def test_intake_rests_in_proportion_to_a_commit_up_to_a_limit_less_its_steps():
    assert rest_seconds(stepping=0.001, committing=0.004) == pytest.approx(0.023)
    assert rest_seconds(stepping=0, committing=10) == 0.03
    assert rest_seconds(stepping=0.1, committing=0.05) == 0


async def left_waiting(batcher, count):
    patient = [asyncio.create_task(batcher.join(3600, 3600)) for _ in range(count)]
    gone, _ = await asyncio.wait(patient, timeout=0.02)
    assert not gone
    return patient


@pytest.mark.parametrize(("took", "left"), [(0, 3600), (3600, 0), (3600, -1)])
async def test_answers_leave_with_the_first_that_can_wait_no_longer(monkeypatch, took, left):
    monkeypatch.setattr(pace, "_LONGEST_WAIT", 3600)
    batcher = AnswerBatcher(100)
    for _ in range(2):
        patient = await left_waiting(batcher, 3)
        await asyncio.wait_for(batcher.join(took, left), 60)
        assert all(each.done() for each in patient)


async def test_a_full_batch_leaves_at_once(monkeypatch):
    monkeypatch.setattr(pace, "_LONGEST_WAIT", 3600)
    batcher = AnswerBatcher(3)
    for _ in range(2):
        patient = await left_waiting(batcher, 2)
        await asyncio.wait_for(asyncio.gather(batcher.join(3600, 3600), *patient), 60)


async def test_a_cancelled_answer_leaves_no_other_waiting_for_ever():
    batcher = AnswerBatcher(100)
    first, second = (asyncio.create_task(batcher.join(3600, 3600)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    gone, _ = await asyncio.wait([second], timeout=60)
    assert gone == {second}
