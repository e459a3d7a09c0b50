from datetime import timedelta

import pytest
from pydantic import ValidationError

from tests.support.hotel import (
    CLERK,
    CREDITS,
    FINANCE,
    GUEST,
    MANAGERS,
    OUTSIDER,
    RULES,
    Hotel,
    credit,
    hotel_desk,
)
from tests.support.world import START, World, refund
from tidegate.core.gateway import Gateway
from tidegate.core.memory import Message
from tidegate.core.policy.bounds import unbounded_amounts
from tidegate.core.router import Router
from tidegate.errors import InputError
from tidegate.events.calls import ReadFor

MANAGER = MANAGERS[0]


@pytest.fixture
def hotel():
    return Hotel()


def kept(hotel):
    return {key.partition(":")[0] for state in hotel.states.values() for key in state.values}


def test_rules_decide_on_what_was_read_and_nobody_else_sees_it(hotel):
    hotel.credit(19.99, GUEST)
    hotel.end_job()
    assert [read.tool for read in hotel.reads] == ["get_stay", "get_room", "get_room"]
    assert [call.tool for call in hotel.result().calls] == ["credit"]
    facts = hotel.entries("verdict")[-1].facts.facts
    assert facts.pop("remark").startswith("sha256:")
    assert facts == {"cents": 1999, "paid": 45_000, "guest": "kim", "damaged": False}
    for topic in ("results", "audit", "tool-calls"):
        assert not any("SECRET" in event.model_dump_json() for event in hotel.events(topic))
    assert not any(b"SECRET" in c.value for s in hotel.states.values() for c in s.values.values())


def test_reads_that_do_not_depend_on_each_other_are_out_together(hotel):
    hotel.answering = False
    hotel.credit(1)
    hotel.end_job(output=hotel.system["S1"])
    assert [job.effect.arguments for job in hotel.jobs] == [{"room": 7}, {"room": 8}]


def test_a_caller_whom_no_permit_could_match_sets_off_no_read(hotel):
    hotel.credit(1, OUTSIDER)
    assert (hotel.ending(), hotel.reads) == (("refused", "not_permitted"), [])


@pytest.mark.parametrize("amount", [1, 450.01, 1.001, -1])
def test_no_denial_tells_a_stranger_what_was_paid(hotel, amount):
    hotel.credit(amount, GUEST | {"id": "lee"})
    assert hotel.ending() == ("denied", "not_permitted")


def test_no_denial_tells_a_stranger_whether_a_record_exists(hotel):
    there, absent = (hotel.credit(1, GUEST | {"id": "lee"}, s, stay=s) for s in ("S1", "S9"))
    assert (absent.status, absent.reason) == (there.status, there.reason)
    assert there.reason.code == "not_permitted"


def test_no_overflow_in_a_permit_tells_a_stranger_what_was_paid():
    overflows = f"context.facts.cents + context.facts.paid + {2**63 - 50_000} > 0 && "
    hotel = Hotel(RULES.replace("context.facts.guest ==", f"{overflows} context.facts.guest =="))
    for amount in (1, 100):
        result = hotel.credit(amount, GUEST | {"id": "lee"}, f"r-{amount}")
        assert result.reason.code == "not_permitted"


def test_a_rule_that_needs_no_fact_refuses_before_any_read():
    hotel = Hotel(RULES + f'@id("closed") forbid {CREDITS} when {{ context.args.stay == "S1" }};')
    hotel.credit(1)
    assert (hotel.ending(), hotel.reads) == (("refused", "forbidden"), [])


@pytest.mark.parametrize(
    ("amount", "stay", "paid"),
    [(1, "S9", 1), (1, "S1", "45000"), (1, "S1", None), (1.001, "S1", 9), (-1, "S1", 9)],
    ids=["no such stay", "text", "null", "too many digits", "negative"],
)
def test_a_fact_that_fails_denies_and_quotes_nothing(hotel, amount, stay, paid):
    hotel.system["S1"]["paid"] = paid
    result = hotel.credit(amount, stay=stay)
    assert (hotel.ending(), hotel.credited) == (("denied", "policy_error"), [])
    assert "45000" not in result.model_dump_json()


@pytest.mark.parametrize(
    ("change", "limits"),
    [
        ({8: "down"}, {}),
        ({8: {"damaged": False, "log": "x" * 70_000}}, {}),
        ({}, {"reads_per_call": 2}),
        ({}, {"read_bytes": 110}),
    ],
    ids=["refused", "dropped", "too many", "too large in all"],
)
def test_a_read_that_cannot_be_had_fails_the_request_and_leaves_nothing(change, limits):
    hotel = Hotel(limits=limits)
    hotel.system |= change
    hotel.credit(1)
    assert (hotel.ending(), hotel.credited) == (("failed", "facts_unavailable"), [])
    hotel.wait(days=8)
    assert kept(hotel) == {"task", "chain", "mark", "lane"}


def test_a_total_for_ever_is_one_key_that_outlasts_the_dedup_window(hotel):
    for number in range(5):
        hotel.credit(100, request_id=f"r{number}")
    assert (hotel.credited, hotel.ending("r4")) == ([100] * 4, ("denied", "forbidden"))
    hotel.end_job("failed"), hotel.end_job(), hotel.end_job(), hotel.end_job()
    hotel.wait(days=4000)
    assert kept(hotel) == {"task", "chain", "mark", "lane", "total"}
    for name, amount in (("a", 100), ("b", 50.01), ("c", 50)):
        hotel.credit(amount, request_id=name)
    assert hotel.credited[4:] == [100, 50]


def test_a_cancel_or_a_deadline_during_the_reads_sends_nothing(hotel):
    hotel.answering = False
    hotel.credit(1, request_id="cancelled")
    hotel.credit(1, request_id="late", deadline=START + timedelta(seconds=1))
    assert hotel.command("cancel", CLERK, request_id="cancelled").accepted
    hotel.wait(seconds=1)
    assert (hotel.ending("cancelled")[0], hotel.ending("late")[0]) == ("cancelled", "expired")
    hotel.answering = True
    hotel.run()
    assert (hotel.credited, len(hotel.reads)) == ([], 2)


def test_the_approver_sees_facts_and_totals_and_they_are_read_again(hotel):
    hotel.credit(200)
    card = hotel.approval()
    assert (card.facts["remark"], card.totals) == ("VIP", {"credited": 20_000})
    hotel.system["S1"]["paid"] = 100
    assert hotel.decide("approve", MANAGER).reason.code == "forbidden"
    assert (hotel.ending(), hotel.credited) == (("denied", "forbidden"), [])
    assert len({read.dedup_key for read in hotel.reads}) == 6


def test_a_change_to_a_fact_that_a_holding_rule_reads_needs_a_new_approval():
    hotel = Hotel(RULES.replace("cents > 10000", "cents * 3 > context.facts.paid"))
    hotel.credit(200)
    first = hotel.approval().approval_id
    hotel.system["S1"]["paid"] = 44_000
    answer = hotel.decide("approve", MANAGER)
    assert (answer.accepted, answer.reason.code, hotel.credited) == (False, "facts_changed", [])
    card = hotel.approval()
    assert (card.state, card.facts["paid"], card.approved_by) == ("pending", 44_000, [])
    assert card.approval_id != first
    hotel.system["S1"]["remark"] = "No rule reads this."
    assert (hotel.decide("approve", MANAGER).accepted, hotel.credited) == (True, [200])


def test_a_read_that_fails_at_an_approval_leaves_it_open(hotel):
    hotel.credit(200)
    hotel.system[7] = "down"
    assert hotel.decide("approve", MANAGER).reason.code == "facts_unavailable"
    hotel.system[7] = {"damaged": False}
    assert (hotel.decide("approve", MANAGER).accepted, hotel.credited) == (True, [200])


def test_a_cancel_during_an_approvals_reads_answers_both_commands(hotel):
    hotel.credit(200)
    hotel.answering = False
    assert hotel.decide("approve", MANAGER, command_id="a") is None
    assert hotel.command("cancel", CLERK, request_id="r").accepted
    assert (hotel.command_result("a").accepted, hotel.approval().state) == (False, "cancelled")


def test_a_call_that_is_still_unsent_after_an_hour_fails(hotel):
    hotel.command("pause", MANAGER, tool="credit")
    hotel.credit(1)
    hotel.wait(minutes=59)
    assert hotel.result() is None
    hotel.wait(minutes=1)
    assert (hotel.ending(), list(hotel.jobs)) == (("failed", "facts_expired"), [])


def test_facts_that_waited_out_the_gateways_outage_are_read_again(hotel):
    hotel.answering = False
    hotel.system["S1"]["rooms"] = []
    hotel.credit(100)
    hotel.stop("gateway")
    hotel.answering = True
    hotel.wait(hours=5)
    hotel.system["S1"]["paid"] = 1
    hotel.start("gateway")
    hotel.run()
    assert (hotel.ending(), len(hotel.reads)) == (("denied", "forbidden"), 2)


def test_a_gateway_on_another_policy_has_them_read_again_without_a_storm(hotel):
    dollars = {"credit": {"facts": {"paid": {"value": "stay.paid / 100"}}}}
    newer = hotel_desk(tools=dollars, policy={"version": 2})
    hotel.install(Gateway(*newer))
    hotel.credit(100)
    hotel.wait(seconds=30)
    assert (hotel.result(), len(hotel.reads)) == (None, 3 * 5)
    hotel.install(Router(*newer))
    hotel.wait(seconds=5)
    assert (hotel.ending(), hotel.credited) == (("denied", "forbidden"), [])


@pytest.mark.parametrize("named", ["get_stay", "nothing"])
def test_the_gateway_waves_through_only_the_reads_that_a_tool_names(hotel, named):
    hotel.answering = False
    hotel.credit(1, GUEST)
    record = hotel.records["tool-calls"][0]
    hotel.jobs.clear()
    other = Hotel()
    call = record.event.model_copy(update={"read_for": ReadFor(tool=named, dedup_key="k")})
    other.deliver(Message("gateway", record.partition, call))
    assert (other.entries("verdict")[-1].code, other.reads) == ("not_permitted", [])


def test_facts_that_need_no_read_are_those_of_the_moment_of_judging():
    night = {"night": {"type": "boolean", "value": 'now.getHours("Europe/Berlin") >= 22'}}
    rule = '@id("night") forbid (principal, action == Action::"get_room", resource) when'
    hotel = Hotel(f"{RULES}{rule} {{ context.facts.night }};", tools={"get_room": {"facts": night}})
    hotel.stop("gateway")
    hotel.request("r", CLERK, operation={"tool": "get_room", "arguments": {"room": 7}})
    hotel.wait(hours=21)
    hotel.start("gateway")
    hotel.run()
    assert hotel.ending() == ("denied", "forbidden")


def test_a_model_is_told_which_rule_stopped_it_and_not_what_was_read(hotel):
    hotel.request("r", CLERK, text="Credit the stay")
    hotel.route("draft")
    hotel.draft(credit(500))
    (question,) = hotel.questions
    message = question.rounds[0][0].reason.message
    assert message == "The rule paid forbids this call. Not more than was paid."
    assert "45000" not in question.model_dump_json()


class TestObserve:
    EXTRA = {
        "reads": {"suite": {"tool": "get_room", "arguments": {"room": "99"}}},
        "facts": {"busy": {"type": "boolean", "value": "suite.busy"}},
    }
    RULE = f"""
        @id("busy") @observe forbid {CREDITS} when {{ context.facts.busy }};
        @id("odd") @observe @ask("manager") forbid {CREDITS} when {{ context.facts.cents == 100 }};
    """

    @pytest.mark.parametrize(
        ("suite", "observed", "errors"),
        [
            ({"busy": True}, ["busy", "odd"], None),
            ("down", ["odd"], ["busy"]),
            ({}, ["odd"], ["busy"]),
        ],
    )
    def test_it_is_recorded_and_changes_nothing(self, suite, observed, errors):
        hotel = Hotel(RULES + self.RULE, tools={"credit": self.EXTRA})
        hotel.system[99] = suite
        hotel.credit(1)
        entry = hotel.entries("verdict")[-1]
        assert (entry.ruling, entry.observed, entry.observe_errors) == ("ALLOW", observed, errors)

    def test_it_is_for_a_forbid(self):
        with pytest.raises(InputError, match="on a forbid"):
            hotel_desk(f'@id("a") @observe permit {CREDITS};')


@pytest.mark.parametrize(
    ("change", "place", "message"),
    [
        ({"facts": {"paid": {"value": "sty.paid"}}}, "facts.paid.value", "undeclared reference"),
        ({"facts": {"paid": {"value": "args.amout"}}}, "facts.paid.value", "no args.amout"),
        ({"facts": {"paid": {"value": "1.5 * 2.0"}}}, "facts.paid.value", "minor_units"),
        ({"reads": {"stay": {"tool": "credit"}}}, "reads.stay.tool", "read_only"),
        (
            {"reads": {"stay": {"arguments": {"stay": "rooms"}}}},
            "stay.arguments.stay",
            "undeclared",
        ),
        ({"reads": {"stay": {"arguments": {"id": "1"}}}}, "arguments.id", "no such argument"),
        ({"reads": {"now": {"tool": "get_room"}}}, "reads.now", "rename"),
        ({"limits": {"credited": {"sum": "guest"}}}, "credited.sum", "type integer"),
        ({"limits": {"credited": {"window": "for ever"}}}, "credited.window", "write forever"),
        ({"amendable": {"why": "lower"}}, "amendable.why", "can be lowered"),
    ],
)
def test_a_mistake_stops_the_desk_and_names_its_place(change, place, message):
    with pytest.raises(ValidationError) as caught:
        hotel_desk(tools={"credit": change})
    (error,) = caught.value.errors()
    assert ".".join(error["loc"]).endswith(place) and message in error["msg"]


def test_a_rule_on_an_unreadable_argument_is_shown_a_fact_that_works():
    with pytest.raises(InputError) as caught:
        hotel_desk(f'@id("a") forbid {CREDITS} when {{ context.args.amount > 1 }};')
    assert "amount_cents: {type: integer, value: 'minor_units(args.amount, 2)'}" in str(
        caught.value
    )


def test_two_rules_with_two_roles_each_collect_their_own_approval(hotel):
    hotel.system[7]["damaged"] = True
    hotel.credit(200)
    assert hotel.approval().roles == ["finance", "manager"]
    assert hotel.decide("approve", MANAGER).reason.code == "more_approvals"
    assert hotel.approval().roles == ["finance"]
    assert hotel.decide("approve", MANAGERS[1]).reason.code == "role_required"
    assert (hotel.decide("approve", FINANCE).reason, hotel.credited) == (None, [200])


def test_null_for_an_optional_argument_counts_as_left_out(hotel):
    hotel.request("r", CLERK, operation=credit(1, why=None))
    assert hotel.next_job().effect.arguments == {"stay": "S1", "amount": 1}


@pytest.mark.parametrize(
    ("rule", "unbounded"),
    [
        ("context.facts.paid > 0", [("credit", "amount")]),
        ("context.facts.cents > 5", []),
        ("context.totals.credited > 5", []),
    ],
)
def test_an_amount_that_nothing_bounds_is_found(rule, unbounded):
    watching = f'@id("b") @observe forbid {CREDITS} when {{ context.facts.cents > 1 }};'
    _, policy = hotel_desk(f'@id("a") forbid {CREDITS} when {{ {rule} }};{watching}')
    assert list(unbounded_amounts(policy)) == unbounded


@pytest.mark.parametrize(("deadline", "seconds"), [(None, 5), (START + timedelta(seconds=4), 2)])
def test_a_read_that_only_an_observed_rule_uses_cannot_hold_a_call(deadline, seconds):
    spare = {"tool": "get_room", "arguments": {"room": "99"}}
    busy = {"type": "boolean", "value": "spare.busy"}
    hotel = Hotel(
        f'{RULES} @id("busy") @observe forbid {CREDITS} when {{ context.facts.busy }};',
        tools={"credit": {"reads": {"spare": spare}, "facts": {"busy": busy}}},
    )
    hotel.system["S1"]["rooms"] = []
    assert hotel.command("pause", MANAGER, tool="get_room").accepted
    hotel.credit(10, deadline=deadline)
    assert hotel.credited == []
    hotel.wait(seconds=seconds)
    assert hotel.credited == [10]
    assert hotel.entries("verdict")[-1].observe_errors == ["busy"]
    assert "read" not in kept(hotel)


def test_a_read_whose_arguments_would_not_fit_in_a_record_is_not_made():
    rooms = {"arguments": {"room": "lists.range(40).map(i, stay.card)"}}
    hotel = Hotel(tools={"credit": {"reads": {"rooms": rooms}}})
    hotel.system["S1"]["card"] = "x" * 60_000
    hotel.credit(10)
    assert hotel.ending() == ("denied", "policy_error")
    assert [call.tool for call in hotel.events("tool-calls")] == ["get_stay", "credit"]


def test_the_example_desk_adds_refunds_in_flight_to_those_made_elsewhere():
    world = World(facts=True)
    order = {"total_cents": 4500, "refunded_cents": 4000, "refunded_elsewhere_cents": 4000}
    for name in "ab":
        world.request(name, operation=refund(500, "1843"))
    world.end_job(output=order), world.end_job(output=order)
    assert [job.effect.request_id for job in world.jobs] == ["a"]
    assert world.result("b").reason.code == "forbidden"
