"""A task whose clock ran ahead, and was set back."""

import json
from datetime import timedelta

from tests.audit.test_replay import policy_with, replayed, threshold
from tests.support.auditing import evidence_of, faults, find, rechained
from tests.support.world import START, SUPERVISOR, World, refund
from tidegate.audit.timeline import describe
from tidegate.events.audit import ClockEntry

AHEAD = START + timedelta(hours=1)


def set_back(was):
    """A refund is held by a gateway that is an hour ahead, and released once it is right."""
    world = World(partitions=1)
    world.request(operation=refund(20_000))
    world.decide("approve", SUPERVISOR)
    world.end_job()
    evidence = evidence_of(world)
    index = find(evidence, "gateway", ruling="ASK")
    held = evidence[index]
    ahead = json.dumps(json.loads(held.entry) | {"at": AHEAD.isoformat()})
    entries = [ahead, ClockEntry(at=START, was=was).model_dump_json(exclude_none=True)]
    evidence[index : index + 1] = [held.model_copy(update={"entry": each}) for each in entries]
    return rechained(evidence)


def test_a_clock_that_is_set_back_is_no_fault():
    assert faults(set_back(AHEAD)) == {}


def test_a_clock_entry_excuses_no_more_than_it_admits():
    assert faults(set_back(AHEAD - timedelta(minutes=1))) == {"time_reversed": 1}


def test_replay_takes_a_tasks_entries_in_the_order_that_they_were_made():
    changes, differences, _ = replayed(set_back(AHEAD), threshold(50_000))
    assert (changes, differences) == ([("r", "ASK", "ALLOW")], {"approvals": -1})
    stricter = policy_with("amount_cents > 100000", "amount_cents > 100")
    assert replayed(set_back(AHEAD), stricter)[0] == [("r", "ASK", "DENY")]


def test_a_clock_entry_is_described():
    words = describe(ClockEntry(at=START, was=AHEAD))
    assert words == "The task's clock was set back from 2030-01-01 01:00:00 UTC"
