"""What staff and requesters see of snapshots and results."""

import pytest

from tests.support.world import AGENT, CUSTOMER, STRANGER, SUPERVISOR, World, refund
from tidegate.core.policy.sight import Sight
from tidegate.events import Call, Identity

SECRET = "for staff alone"
STAFF_FIELDS = {
    "note": SECRET,
    "facts": {"why": SECRET},
    "totals": {SECRET: 1},
    "calls": [Call(tool="add_note", arguments={"note": SECRET}, dedup_key="k")],
    "draft": SECRET,
    "last_error": SECRET,
    "approved_by": [SECRET],
}


def shown(world, principal, event):
    return Sight(world.policy, Identity(**principal)).shown(event)


@pytest.mark.parametrize("state", ["pending", "rejected"])
def test_a_requester_sees_their_call_and_the_reply_and_nothing_of_staffs(state):
    world = World()
    world.request(operation=refund(25_000))
    item = world.approval().model_copy(update=STAFF_FIELDS | {"state": state, "reply": "Sorry"})
    own = shown(world, AGENT, item)
    assert (own.arguments, own.reply, own.state) == (refund(25_000)["arguments"], "Sorry", state)
    assert SECRET not in own.model_dump_json()
    assert shown(world, SUPERVISOR, item) == item
    assert shown(world, STRANGER, item) is None
    assert shown(world, SUPERVISOR | {"tenant": "north"}, item) is None


def test_a_reviewers_held_call_is_not_shown_to_the_requester():
    world = World()
    world.request("r", CUSTOMER, text="Help")
    world.route("review")
    world.decide("review", AGENT, operation=refund(25_000, "2001"))
    item = shown(world, CUSTOMER, world.approval())
    assert (item.kind, item.text) == ("tool_call", "Help")
    assert (item.tool, item.arguments, item.rules, item.proposer_id) == (None, None, [], None)
    assert not any(call.arguments for call in shown(world, CUSTOMER, world.result()).calls)


def test_a_result_that_holds_a_reviewers_read_loses_it_even_as_a_duplicates_original():
    world = World()
    world.request("r", CUSTOMER, text="Help")
    world.route("review")
    read = Call(tool="get_order", arguments={}, dedup_key="k", output=SECRET)
    result = world.result().model_copy(update={"calls": [read], "status": "completed"})
    repeat = world.request("r", CUSTOMER, text="Help").model_copy(update={"original": result})
    for event in (result, repeat):
        assert SECRET not in shown(world, CUSTOMER, event).model_dump_json()
        assert shown(world, SUPERVISOR, event) == event
        assert shown(world, STRANGER, event) is None


def test_staff_who_may_approve_their_own_call_see_its_facts():
    world = World()
    world.request("r", SUPERVISOR, operation=refund(25_000))
    item = world.approval().model_copy(update=STAFF_FIELDS)
    assert SECRET not in shown(world, SUPERVISOR, item).model_dump_json()
    assert world.decide("reject", SUPERVISOR).accepted  # The right to reject it showed nothing.
    rules = [rule.model_copy(update={"self_approval": True}) for rule in item.rules]
    own = shown(world, SUPERVISOR, item.model_copy(update={"rules": rules}))
    assert (own.facts, own.note) == ({"why": SECRET}, None)
