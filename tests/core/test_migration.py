"""A request that the first release stored goes on exactly as one of today's does."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from tests.core import scenes
from tests.support.world import World, route_answer
from tidegate.core.intake import Intake
from tidegate.events import Reason
from tidegate.events.codec import Codec

STORED = json.loads(Path(__file__).with_name("format-1-requests.json").read_text())


def store_as_format_1(world, scene):
    key, values = scenes.stored_request(world)
    values[key] = values[key]._replace(value=STORED[scene.__name__].encode())
    assert b'"format"' not in values[key].value


def told(world):
    results = [(r.status, r.reply, r.reason, r.calls, r.usage) for r in world.results()]
    answers = [(a.command_id, a.accepted, a.reason) for a in world.events("command-results")]
    return results, answers, [(card.kind, card.state) for card in world.events("approvals")]


@pytest.mark.parametrize("scene", scenes.SCENES)
def test_each_state_carries_on(scene):
    today, upgraded = World(), World()
    upgraded.install(
        Intake(upgraded.desk, Codec(), new_salt=lambda: None)
    )  # That release had none.
    list(scene(today))
    playing = scene(upgraded)
    next(playing)
    before = told(upgraded)
    store_as_format_1(upgraded, scene)
    list(playing)
    assert before != told(upgraded) == told(today)


def test_a_question_that_expired_during_the_upgrade_is_asked_again_once():
    world = World()
    next(scenes.awaiting_route(world))
    store_as_format_1(world, scenes.awaiting_route)
    world.now += timedelta(minutes=30)
    expired = Reason(code="question_expired", message="It reached the model stage too late.")
    for waiting in (1, 0):
        world.answer(route_answer(world.questions.popleft(), "draft", failure=expired))
        world.run()
        assert len(world.questions) == waiting
    assert world.result().status == "pending_review"
