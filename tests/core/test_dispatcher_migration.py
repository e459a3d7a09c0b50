"""The dispatcher carries on from values that the release feebeb1 stored."""

import base64
import json
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.world import START, desk_with, report_of
from tidegate.core.dispatcher import Dispatcher
from tidegate.core.dispatcher.queues import Place
from tidegate.core.stage import Task, Timer
from tidegate.events.calls import Effect, Resolution, Switch

GOLDEN = Path(__file__).parents[1] / "events" / "golden-1.jsonl"
# A version byte and the timer's due time come before each value.
HEADER_BYTES = 9
LATER = START + timedelta(minutes=5)


class Released:
    task = Task("dispatcher", 0, 2)

    def __init__(self):
        rows = map(json.loads, GOLDEN.read_text().splitlines())
        self.values = {
            row["key"]: base64.b64decode(row["value"])[HEADER_BYTES:]
            for row in rows
            if (row.get("stage"), row.get("task")) == ("dispatcher", 0) and row["value"]
        }
        records = [json.loads(v) for key, v in self.values.items() if key.startswith("effect:")]
        effects = [Effect(**each["delivery"]["effect"]) for each in records if each["delivery"]]
        self.effects = {effect.request_id: effect for effect in effects}
        self.ended = [each["outcome"] for each in records if each["outcome"]]

    def get(self, key):
        return self.values.get(key)

    def take(self, event, now=LATER):
        step = Dispatcher(desk_with()[0]).step(self, event, now)
        self.values |= {key: change and change.value for key, change in step.changes.items()}
        return step

    def fire(self, request_id, now=LATER):
        return self.take(Timer(f"effect:{self.effects[request_id].dedup_key}"), now)


@pytest.fixture
def state():
    return Released()


def told(step):
    return [record.event.status for record in step.records if record.topic == "outcomes"]


def test_an_effect_that_had_ended_is_not_sent_again(state):
    assert len(state.ended) == 3
    for outcome in state.ended:
        step = state.take(
            state.effects["queued"].model_copy(update={"dedup_key": outcome["dedup_key"]})
        )
        assert (told(step), step.jobs) == ([outcome["status"]], [])


def test_an_unknown_outcome_stays_in_doubt_until_it_is_resolved(state):
    step = state.fire("unknown")
    assert (told(step), step.jobs) == ([], [])
    resolution = Resolution(dedup_key=state.effects["unknown"].dedup_key, outcome="succeeded")
    assert told(state.take(resolution)) == ["succeeded"]


def test_a_call_in_flight_is_sent_again_under_its_key_and_then_frees_its_lane(state):
    state.fire("in-flight")
    (job,) = state.fire("in-flight").jobs
    assert (job.effect, job.action, job.attempt) == (state.effects["in-flight"], "send", 2)
    assert told(state.take(report_of(job, "succeeded"))) == ["succeeded"]
    assert json.loads(state.values["lane:refund_order"])["running"] == 0


def test_a_queued_call_keeps_its_age_and_is_sent_on_resume(state):
    assert (
        Place.read(state.get("queue:add_note:0")).released_at(state) == state.effects["queued"].at
    )
    state.take(Switch(tool="add_note", paused=False))
    (job,) = state.take(Timer("lane:add_note")).jobs
    assert (job.effect, job.attempt) == (state.effects["queued"], 1)


def test_times_from_a_clock_that_ran_ahead_do_not_hold_up_an_unknown_outcome(state):
    now = START - timedelta(days=365)
    state.fire("in-flight", now)
    delivery = json.loads(state.get(f"effect:{state.effects['in-flight'].dedup_key}"))["delivery"]
    times = [delivery[name] for name in ("first_sent_at", "settles_at", "forgotten_at")]
    assert times == ["2029-01-01T00:00:00Z", "2029-01-01T00:00:12Z", "2029-01-02T00:00:00Z"]
