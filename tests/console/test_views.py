"""What each person is shown, on records from the production stages in memory."""

from datetime import timedelta
from decimal import Decimal

import pytest

from tests.support.world import (
    AGENT,
    CUSTOMER,
    OTHER_AGENT,
    STRANGER,
    SUPERVISOR,
    World,
    cancel_shipment,
    refund,
)
from tidegate.console import figures, views
from tidegate.console.board import Board
from tidegate.console.trail import MOST_STEPS
from tidegate.console.viewer import Viewer
from tidegate.events import Identity, Reason, Usage, keys
from tidegate.events.admitted import AdmittedRequest
from tidegate.events.erasure import Erased
from tidegate.settings.console import ConsoleSettings

TOPICS = ("approvals", "results", "audit", "admitted", "erasures")


def board_of(world, topics=TOPICS, board=None, **settings):
    board = board or Board(ConsoleSettings(**settings))
    take = {
        "approvals": lambda record: board.take_approval(record.key, record.event),
        "erasures": lambda record: board.take_erasure(Erased.of_key(record.key)),
        "results": lambda record: board.take_result(record.event),
        "audit": lambda record: board.take_audit(record.event),
        "admitted": lambda r: isinstance(r.event, AdmittedRequest) and board.take_request(r.event),
    }
    for topic in topics:
        for record in world.records[topic]:
            take[topic](record)
    return board


def seen_by(world, principal, board=None):
    return Viewer(board or board_of(world), world.policy, Identity(**principal), world.now)


def waiting(viewer):
    rows = views.inbox(viewer)["items"]
    return [viewer.approval(row["approval_id"]).request_id for row in rows]


def overview(viewer):
    return figures.overview(viewer)


def review(world, request_id, principal=CUSTOMER, text="Help", **answer):
    world.request(request_id, principal, text=text)
    world.route("review", **answer)
    world.wait(seconds=1)


def test_unknown_outcomes_come_first_and_reviews_go_by_urgency():
    world = World()
    review(world, "calm", urgency=0.1)
    review(world, "unscored")
    review(world, "urgent", urgency=0.9)
    world.request("held", operation=refund(25_000))
    world.request("lost", operation=cancel_shipment())
    world.end_job("unknown")
    world.wait(minutes=1)
    assert waiting(seen_by(world, SUPERVISOR)) == ["lost", "urgent", "held", "calm", "unscored"]


def test_a_decided_item_leaves_the_inbox_and_a_tombstone_forgets_it():
    world = World()
    world.request(operation=refund(25_000))
    world.decide("reject", SUPERVISOR)
    approval_id = world.approval().approval_id
    viewer = seen_by(world, SUPERVISOR)
    assert waiting(viewer) == []
    assert [row["state"] for row in views.inbox(viewer, "decided")["items"]] == ["rejected"]
    world.wait(days=8)
    assert world.records["approvals"][-1].event is None
    assert seen_by(world, SUPERVISOR).approval(approval_id) is None


def test_a_customer_sees_only_their_own():
    world = World()
    review(world, "mine")
    review(world, "theirs", STRANGER)
    world.request("staff", operation=refund(200_000))
    viewer = seen_by(world, CUSTOMER)
    assert waiting(viewer) == ["mine"]
    assert viewer.approval(world.approval("theirs").approval_id) is None
    assert viewer.trail("cust-99", "theirs") is None
    assert (overview(viewer)["requests"], overview(viewer)["denials"]) == (1, [])
    assert overview(seen_by(world, SUPERVISOR))["denials"] == [("refund-ceiling", 1)]


@pytest.mark.parametrize("tenant", [None, "south"])
@pytest.mark.parametrize("principal", [SUPERVISOR, AGENT])
def test_nothing_crosses_tenants_even_under_the_same_id(principal, tenant):
    world, north = World(), {"tenant": "north"}
    world.request("r", AGENT | north, operation=refund(25_000))
    world.request("denied", AGENT | north, operation=refund(200_000))
    insider = seen_by(world, AGENT | north)
    assert (waiting(insider), overview(insider)["requests"]) == (["r"], 2)

    outsider = seen_by(world, principal | {"tenant": tenant})
    nobody = seen_by(world, principal, Board(ConsoleSettings()))
    assert waiting(outsider) == []
    assert outsider.approval(world.approval().approval_id) is None
    assert outsider.trail("agent-4", "r") is None
    assert overview(outsider) == overview(nobody)


def forbidding_view(condition):
    return World(
        '@id("hidden") forbid (principal, action == Action::"command:view", resource) '
        f'when {{ {condition} && !principal.roles.contains("supervisor") }};'
    )


def test_a_hidden_tool_hides_its_approvals_requests_and_figures():
    world = forbidding_view('context.tool == "refund_order"')
    world.request("refund", operation=refund(25_000))
    world.request("shipment", operation=cancel_shipment())
    viewer = seen_by(world, OTHER_AGENT)
    assert waiting(viewer) == []
    assert [row["request_id"] for row in views.requests(viewer, "")["items"]] == ["shipment"]
    assert overview(viewer)["requests"] == 1
    assert overview(seen_by(world, SUPERVISOR))["requests"] == 2


def test_a_hidden_kind_is_left_out_of_timelines():
    world = forbidding_view('context.kind == "review"')
    review(world, "r")
    for principal, kinds in ((AGENT, ["route"]), (SUPERVISOR, ["route", "approval"])):
        viewer = seen_by(world, principal)
        timeline = views.timeline(viewer, viewer.trail("cust-17", "r"))
        assert [step["kind"] for step in timeline["steps"]] == kinds
        assert (timeline["approval_id"] is None) == (principal is AGENT)


@pytest.mark.parametrize("principal", [AGENT, OTHER_AGENT, SUPERVISOR, CUSTOMER])
@pytest.mark.parametrize("command", ["approve", "reject"])
def test_the_actions_offered_are_those_that_the_pipeline_takes(principal, command):
    world = World()
    world.request(operation=refund(25_000))
    refusal = seen_by(world, principal).refusals(world.approval())[command]
    assert refusal == world.decide(command, principal).reason


@pytest.mark.parametrize("topics", [TOPICS, TOPICS[::-1]])
def test_a_timeline_is_in_causal_order_however_it_was_read(topics):
    world = World()
    world.request(operation=refund(25_000))
    world.decide("approve", SUPERVISOR)
    world.end_job(output={"id": 2**63 - 1})
    world.records["audit"].sort(key=lambda record: record.event.stage)
    viewer = seen_by(world, SUPERVISOR, board_of(world, topics * 2))
    timeline = views.timeline(viewer, viewer.trail("agent-4", "r"))
    marks = [step["mark"] for step in timeline["steps"] if step["kind"] != "settlement"]
    assert list(filter(None, marks)) == [
        *("ASK", "pending", "ALLOW", "approved", "succeeded", "completed")
    ]
    assert (timeline["status"], timeline["may_cancel"]) == ("completed", False)
    assert "9223372036854775807" in timeline["calls"][0]["output"]


def test_a_success_after_a_reported_failure_reaches_its_timeline():
    world = World()
    world.request(operation=cancel_shipment())
    job = world.end_job("unknown")
    world.wait(minutes=1)
    world.decide("resolve", SUPERVISOR, outcome="failed")
    world.end_job("succeeded", job)
    viewer = seen_by(world, AGENT)
    timeline = views.timeline(viewer, viewer.trail("agent-4", "r"))
    assert timeline["status"] == "failed"
    assert any("after it was reported failed" in step["sentence"] for step in timeline["steps"])


def test_an_approved_request_is_no_longer_shown_as_waiting():
    world = World()
    world.request(operation=refund(25_000))
    assert seen_by(world, AGENT).trail("agent-4", "r").status == "pending_approval"
    world.decide("approve", SUPERVISOR)
    assert seen_by(world, AGENT).trail("agent-4", "r").status == "accepted"


def test_figures_count_a_request_once_and_leave_waits_out_of_latency():
    world = World()
    for request_id, seconds, cost in (("a", 1, "0.1"), ("b", 3, "0.2"), ("c", 2, None)):
        world.request(request_id, CUSTOMER, text="Thanks")
        world.route("draft")
        world.wait(seconds=seconds)
        world.draft(reply="Welcome", usage=Usage(chat_calls=1, cost_usd=cost and Decimal(cost)))
    world.request("a", CUSTOMER, text="Thanks")
    review(world, "slow")
    world.wait(hours=2)
    world.decide("review", AGENT, "slow", reply="Done")
    shown = overview(seen_by(world, SUPERVISOR))
    assert (shown["requests"], shown["finished"], shown["without_chat"]) == (4, 4, 1)
    assert (shown["cost_usd"], shown["unpriced"]) == ("0.3", 1)
    assert shown["latency"] == {"p50": 2, "p95": 3}
    assert sum(column["routes"]["draft"] for column in shown["columns"]) == 3
    assert sum(column["cost_usd"] for column in shown["columns"]) == pytest.approx(0.3)
    world.wait(hours=23)
    assert overview(seen_by(world, SUPERVISOR))["requests"] == 0


def test_history_keeps_the_newest_and_the_inbox_keeps_what_waits():
    world = World()
    world.request("held", operation=refund(25_000))
    for number in range(50):
        world.wait(seconds=1)
        world.request(f"r-{number}", operation=refund(200_000))
    viewer = seen_by(world, SUPERVISOR, board_of(world, max_requests=10))
    kept = [row["request_id"] for row in views.requests(viewer, "")["items"]]
    assert kept == [*(f"r-{number}" for number in range(49, 39, -1)), "held"]
    assert (overview(viewer)["open"], overview(viewer)["denied"]) == (1, 10)
    assert waiting(viewer) == ["held"]


def test_an_inbox_past_its_memory_says_so_to_that_tenant_alone():
    world = World()
    for number in range(20):
        review(world, f"r-{number}", text="x" * 30_000)
    board = board_of(world, max_megabytes=1)
    shown = views.inbox(seen_by(world, SUPERVISOR, board))
    assert shown["misses_some"] and 5 < shown["total"] < 20
    assert not seen_by(world, SUPERVISOR | {"tenant": "north"}, board).misses_some
    world.advance(world.now + timedelta(days=4))
    assert not seen_by(world, SUPERVISOR, board_of(world, max_megabytes=1)).misses_some


def test_an_endless_timeline_is_cut_and_says_so():
    world = World()
    world.request(operation=refund(25_000))
    for _ in range(MOST_STEPS):
        world.decide("approve", AGENT)
    viewer = seen_by(world, SUPERVISOR)
    timeline = views.timeline(viewer, viewer.trail("agent-4", "r"))
    assert (len(timeline["steps"]), timeline["whole"]) == (MOST_STEPS, False)


def everything_for(viewer, principal_id, request_id="r"):
    trail = viewer.trail(principal_id, request_id)
    cards = [views.approval(viewer, item) for item in viewer.approvals_of(trail)]
    lists = [views.inbox(viewer), views.inbox(viewer, "decided"), views.requests(viewer)]
    return str([cards, lists, views.timeline(viewer, trail), overview(viewer)])


@pytest.mark.parametrize(
    "call",
    [
        {"tool": "add_note", "arguments": {"order_id": "2001", "note": "SECRET"}},
        {"tool": "get_order", "arguments": {"order_id": "2001"}},
    ],
)
def test_a_customer_can_neither_see_nor_search_for_what_staff_wrote_or_read(call):
    world = World()
    review(world, "r")
    world.decide("review", AGENT, operation=call)
    world.end_job(output={"address": "SECRET"})
    world.decide("reject", AGENT, note="SECRET")
    customer, staff = seen_by(world, CUSTOMER), seen_by(world, SUPERVISOR)
    for hidden in ("SECRET", "'2001'", "agent-4"):
        assert hidden in everything_for(staff, "cust-17")
        assert hidden not in everything_for(customer, "cust-17")
    assert [views.requests(v, "2001")["total"] for v in (customer, staff)] == [0, 1]
    assert [views.inbox(v, "decided", "2001")["total"] for v in (customer, staff)] == [0, 1]
    assert views.requests(customer, "help")["total"] == 1


@pytest.mark.parametrize(
    "query", ["2001", " #2001, ", "\uff12\uff10\uff10\uff11", "CAFE\u0301", "agent-5 large-refunds"]
)
def test_a_search_finds_by_argument_text_rule_and_person(query):
    world = World()
    world.request("other", operation=refund(25_000))
    world.request("wanted", OTHER_AGENT, text="At the café", operation=refund(25_000, "2001"))
    viewer = seen_by(world, SUPERVISOR)
    assert [item.request_id for item in viewer.pending(query)] == ["wanted"]
    assert [row["request_id"] for row in views.requests(viewer, query)["items"]] == ["wanted"]


def test_figures_do_not_depend_on_how_much_memory_is_left():
    world = World()
    for number in range(100):
        world.wait(seconds=1)
        world.request(f"r-{number}", operation=refund(200_000), metadata={"pad": "x" * 900})
    small = board_of(world, max_megabytes=1)
    assert len(small.details.items) < 100
    assert overview(seen_by(world, SUPERVISOR, small)) == overview(seen_by(world, SUPERVISOR))


def test_the_wrong_route_rate_counts_answered_spot_checks_and_they_reopen_nothing():
    world = World()
    review(world, "r")
    world.decide("review", AGENT, reply="Done")
    board, check = board_of(world), {"reason": Reason(code="spot_check", message="Right?")}
    for number, state in enumerate(["resolved"] * 9 + ["rejected", "expired", "pending"]):
        changes = check | {"approval_id": str(number), "state": state}
        board.take_approval(str(number), world.approval().model_copy(update=changes))
    shown = overview(seen_by(world, SUPERVISOR, board))
    rate = shown["wrong_routes"]
    assert (rate["count"], rate["total"], shown["open"]) == (1, 10, 0)
    assert (rate["low"], rate["high"]) == pytest.approx((0.0025, 0.445), abs=0.001)
    customer = seen_by(world, CUSTOMER, board)
    assert (overview(customer)["wrong_routes"], waiting(customer)) == (None, [])


def test_a_customer_learns_nothing_of_a_reviewers_call_that_is_held():
    world = World()
    review(world, "r")
    world.decide("review", AGENT, operation=refund(25_000, "2001"))
    for hidden in ("large-refunds", "refund_order", "25000", "10,000 cents"):
        assert hidden in everything_for(seen_by(world, SUPERVISOR), "cust-17")
        assert hidden not in everything_for(seen_by(world, CUSTOMER), "cust-17")


@pytest.mark.parametrize("mark_comes_first", [False, True])
def test_an_erasure_empties_what_the_console_holds_of_that_person_alone(mark_comes_first):
    world = World()
    world.request("r", AGENT, operation=refund(200_000, "7654321"))
    world.request("r", OTHER_AGENT, operation=refund(200_000, "7654321"))
    mark = Erased(keys.requester_key(None, "agent-4"), world.now)
    board = Board(ConsoleSettings()) if mark_comes_first else board_of(world)
    board.take_erasure(mark)
    if mark_comes_first:
        board_of(world, board=board)
    viewer = seen_by(world, SUPERVISOR, board)
    pages = [views.timeline(viewer, viewer.trail(name, "r")) for name in ("agent-4", "agent-5")]
    assert [("7654321" in str(page), page["status"]) for page in pages] == [
        (False, "refused"),
        (True, "refused"),
    ]
    assert [t.id.principal_id for t in viewer.trails("7654321")] == ["agent-5"]


def looked_up(text="Where is order 1842, Zoë?"):
    world = World()
    world.request("r", CUSTOMER, text=text)
    world.route("lookup")
    world.end_job(output={"order_id": "1842", "item": "Lamp", "status": "shipped"})
    assert (world.result().status, world.approval()) == ("completed", None)
    world.wait(seconds=1)
    return world


def message_in(viewer):
    return views.timeline(viewer, viewer.trail("cust-17", "r"))["text"]


def test_a_message_that_waited_for_nobody_is_shown_and_found_and_a_conflicts_is_not():
    world = looked_up()
    assert world.request("r", CUSTOMER, text="Other words").status == "conflict"
    for person in (AGENT, CUSTOMER):
        viewer = seen_by(world, person)
        assert message_in(viewer) == "Where is order 1842, Zoë?"
        assert [row["summary"] for row in views.requests(viewer, "ZOË")["items"]] == [
            "Where is order 1842, Zoë?"
        ]
    assert seen_by(world, STRANGER).trails("zoë") == []
    del world.records["admitted"][0]  # As if the console's history began after it.
    assert message_in(seen_by(world, AGENT)) is None


@pytest.mark.parametrize("topics", [TOPICS, TOPICS[::-1]])
def test_an_erasure_takes_the_message_too(topics):
    world = looked_up()
    assert world.command("erase", SUPERVISOR, requester_id="cust-17").accepted
    board = board_of(world, topics)
    assert message_in(seen_by(world, AGENT, board)) is None
    assert "Zoë" not in repr(board.details.items)


def test_whoever_changed_a_call_freely_is_not_offered_its_approval():
    world = World(tools={"refund_order": {"amendable": {"order_id": "any"}}})
    world.request(operation=refund(25_000))
    assert world.decide("approve", SUPERVISOR, arguments={"order_id": "1845"}).accepted
    item = world.approval()
    refusals = seen_by(world, SUPERVISOR).refusals(item)
    assert refusals == {"approve": world.decide("approve", SUPERVISOR).reason, "reject": None}
    assert views.inbox(seen_by(world, SUPERVISOR), "mine")["items"] == []
    assert seen_by(world, SUPERVISOR | {"id": "sup-2"}).may_decide(item)
