import pytest

from tests.support.auditing import evidence_of
from tests.support.world import AGENT, CUSTOMER, World
from tidegate.audit.log import Log
from tidegate.audit.replay import replay


def answered(share=1, request_id="r", world=None):
    world = world or World(routing={"spot_check": share})
    world.request(request_id, CUSTOMER, text="Where is order 1842?")
    world.route("lookup")
    world.end_job(output={"status": "shipped", "item": "Kettle"})
    return world


@pytest.mark.parametrize(
    ("command", "fields", "state"),
    [
        ("review", {"route": "lookup"}, "resolved"),
        ("review", {"route": "draft"}, "rejected"),
        ("reject", {}, "rejected"),
    ],
)
def test_a_person_judges_the_route_and_the_result_stays(command, fields, state):
    world = answered()
    shown, (result,) = world.approval(), world.results()
    assert (shown.reason.code, shown.decision) == ("spot_check", "lookup")
    assert (shown.text, shown.draft) == ("Where is order 1842?", result.reply)
    assert world.decide(command, AGENT, **fields).accepted
    assert [entry.state for entry in world.entries("approval")] == ["pending", state]
    assert world.decide("reject", AGENT).reason.code == "already_decided"
    assert world.results() == [result]
    assert not world.jobs
    assert not world.questions


def test_it_takes_no_reply_and_no_word_from_the_customer():
    world = answered()
    assert world.decide("review", AGENT, reply="Sorry").reason.code == "wrong_command"
    assert world.decide("review", CUSTOMER, route="lookup").reason.code == "not_permitted"
    assert world.approval().state == "pending"


def test_one_that_nobody_checks_expires():
    world = answered()
    world.wait(days=4)
    assert world.approval().state == "expired"
    assert world.decide("reject", AGENT).reason.code == "approval_expired"
    assert len(world.results()) == 1


@pytest.mark.parametrize(("share", "least", "most"), [(0, 0, 0), (0.25, 10, 30)])
def test_the_share_is_drawn(share, least, most):
    world = World(routing={"spot_check": share})
    for number in range(80):
        answered(request_id=f"r{number}", world=world)
    assert least <= len(world.entries("approval")) <= most


def test_replay_does_not_count_one_as_a_review():
    world = answered()
    world.decide("reject", AGENT)
    with Log(evidence_of(world)) as log:
        tally = replay(log, None, margin=0.5, on_change=[].append)
    assert (tally.replayed["routes"], tally.before["reviews"], tally.after["reviews"]) == (1, 0, 0)
