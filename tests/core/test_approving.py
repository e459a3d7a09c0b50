"""Several approvals, amendments, replies, and a reviewer's steps."""

import pytest

from tests.support.hotel import (
    CLERK,
    DESK,
    FINANCE,
    GUEST,
    MANAGERS,
    RULES,
    Hotel,
    credit,
    hotel_desk,
)
from tests.support.world import AGENT, CUSTOMER, SUPERVISOR, World, cancel_shipment, refund
from tidegate.core.memory import Message
from tidegate.errors import InputError

ONE, TWO, THREE = MANAGERS
TWO_MANAGERS = RULES.replace('@ask("manager")', '@ask("manager") @approvals("2")')


def held(rules=RULES, amount=250):
    hotel = Hotel(rules)
    hotel.credit(amount)
    return hotel


def code(answer):
    return answer.accepted, answer.reason and answer.reason.code


def test_two_different_people_must_approve():
    hotel = held(TWO_MANAGERS)
    first = hotel.approval().approval_id
    assert code(hotel.decide("approve", ONE)) == (True, "more_approvals")
    assert code(hotel.decide("approve", ONE)) == (False, "already_approved")
    card = hotel.approval()
    assert (card.approval_id, card.state, card.approved_by) == (first, "pending", [ONE["id"]])
    hotel.deploy(hotel.desk, hotel.policy)
    assert (code(hotel.decide("approve", TWO)), hotel.credited) == ((True, None), [250])
    assert hotel.approval().approved_by == [ONE["id"], TWO["id"]]


@pytest.mark.parametrize("votes", [0, 1])
def test_the_gateway_counts_for_itself(votes):
    hotel = held(TWO_MANAGERS)
    hotel.decide("approve", ONE)
    hotel.answering = False
    hotel.decide("approve", TWO)
    hotel.end_job(output=hotel.system["S1"] | {"rooms": [7]})
    hotel.stop("gateway")
    hotel.end_job(output={"damaged": False})
    record = hotel.records["tool-calls"][-1]
    consent = record.event.consent
    alone = {"approver": consent.votes[0].approver, "votes": consent.votes[:votes]}
    forged = record.event.model_copy(update={"consent": consent.model_copy(update=alone)})
    hotel.deliver(Message("gateway", record.partition, forged))
    assert (hotel.entries("verdict")[-1].ruling, hotel.credited) == ("ASK", [])


def test_one_person_counts_for_every_rule_whose_role_they_hold():
    hotel = Hotel()
    hotel.system[7]["damaged"] = True
    hotel.credit(250)
    hotel.decide("approve", {"id": "both", "roles": ["manager", "finance"]})
    assert hotel.credited == [250]


def test_one_rejection_ends_it_and_only_the_reply_reaches_the_requester():
    hotel = Hotel(TWO_MANAGERS)
    hotel.system[7]["damaged"] = True
    hotel.credit(250)
    hotel.decide("approve", ONE)
    assert hotel.decide("reject", FINANCE, note="A fraudster?", reply="We cannot, sorry.").accepted
    result = hotel.result()
    assert (result.status, result.reply) == ("rejected", "We cannot, sorry.")
    assert "fraudster" not in result.model_dump_json()


def test_a_count_that_was_raised_meanwhile_opens_a_new_approval():
    hotel = held()
    hotel.deploy(*hotel_desk(TWO_MANAGERS, policy={"version": 2}))
    assert code(hotel.decide("approve", ONE)) == (True, "further_approval")
    assert (hotel.approval().rules[0].approvals, hotel.credited) == (2, [])


@pytest.mark.parametrize("count", ['("0")', '("9")', '("two")', ""])
def test_a_count_must_be_a_small_number(count):
    with pytest.raises(InputError, match="from 1 to 8"):
        hotel_desk(RULES.replace('@ask("manager")', f'@ask("manager") @approvals{count}'))


@pytest.mark.parametrize("amount", [200, 50], ids=["still held", "held by nothing"])
def test_an_approver_lowers_the_amount_and_everything_shows_it(amount):
    hotel = held()
    first = hotel.approval().approval_id
    assert code(hotel.decide("approve", ONE, arguments={"amount": amount})) == (True, None)
    hotel.end_job()
    original, amended = hotel.result().calls
    assert (original.reason.code, original.outcome, hotel.credited) == ("amended", None, [amount])
    assert (amended.outcome, amended.amended_from) == ("succeeded", {"amount": 250})
    cards = [card for card in hotel.events("approvals") if card.approval_id == first]
    assert (cards[-1].arguments["amount"], cards[-1].amended_to) == (250, {"amount": amount})
    assert [card.state for card in hotel.events("approvals")].count("pending") == 1
    assert hotel.entries("verdict")[-1].facts.amendment.by == ONE["id"]
    hotel.wait(days=8)
    assert not [key for state in hotel.states.values() for key in state.values if "call:" in key]


@pytest.mark.parametrize(
    "arguments", [{"amount": 251}, {"amount": "1"}, {"amount": None}, {"stay": "S2"}, {"x": 1}]
)
def test_any_other_change_is_refused_and_the_approval_stays_open(arguments):
    hotel = held()
    assert code(hotel.decide("approve", ONE, arguments=arguments)) == (False, "not_amendable")
    assert hotel.decide("approve", ONE, arguments={"stay": "S1", "amount": 250.0}).accepted
    assert hotel.credited == [250]


def test_an_amended_call_that_is_denied_leaves_the_original_open_with_its_votes():
    hotel = held(TWO_MANAGERS)
    hotel.decide("approve", ONE)
    assert code(hotel.decide("approve", TWO, arguments={"amount": -5})) == (False, "policy_error")
    hotel.decide("approve", TWO)
    hotel.end_job()
    assert [(c.arguments["amount"], c.outcome) for c in hotel.result().calls] == [
        (250, "succeeded")
    ]


def test_earlier_votes_do_not_carry_over_to_an_amended_call():
    hotel = held(TWO_MANAGERS)
    hotel.decide("approve", ONE)
    assert code(hotel.decide("approve", TWO, arguments={"amount": 200})) == (True, "more_approvals")
    card = hotel.approval()
    assert (card.approved_by, card.amended_from) == ([TWO["id"]], {"amount": 250})
    hotel.decide("approve", THREE)
    assert hotel.credited == [200]


def test_a_lowering_is_no_vote_on_a_rule_that_was_not_shown():
    hotel, both = held(), {"id": "both", "roles": ["manager", "finance"]}
    hotel.system[7]["damaged"] = True
    hotel.decide("approve", both, arguments={"amount": 200})
    assert (hotel.approval().state, hotel.credited) == ("pending", [])


def test_any_change_needs_another_person_even_if_no_rule_holds_it_any_more():
    hotel = held()
    changed = hotel.decide("approve", ONE, arguments={"amount": 50, "why": "Goodwill"})
    assert (code(changed), hotel.credited) == ((True, "further_approval"), [])
    assert code(hotel.decide("approve", ONE)) == (False, "self_approval")
    assert code(hotel.decide("approve", ONE, arguments={"amount": 40})) == (False, "self_approval")
    hotel.decide("approve", TWO)
    assert hotel.credited == [50]


def test_a_cancel_during_an_amendment_ends_both_calls():
    hotel = held()
    hotel.answering = False
    hotel.decide("approve", ONE, arguments={"amount": 200}, command_id="a")
    hotel.command("cancel", CLERK, request_id="r")
    assert (hotel.ending()[0], code(hotel.command_result("a"))) == (
        "cancelled",
        (False, "cancelled"),
    )
    assert (hotel.approval().arguments["amount"], hotel.approval().state) == (250, "cancelled")


def test_the_model_is_shown_the_amended_call():
    hotel = Hotel()
    hotel.request("r", GUEST, text="Credit my stay")
    hotel.route("draft")
    hotel.draft(credit(250))
    hotel.decide("approve", ONE, arguments={"amount": 200})
    hotel.end_job()
    ((call,),) = hotel.questions[0].rounds
    assert (call.arguments["amount"], call.amended_from) == (200, {"amount": 250})
    hotel.draft(reply="We have credited 200.")
    assert hotel.ending() == ("completed", None)


class TestAReviewersStep:
    READ = {"tool": "get_order", "arguments": {"order_id": "2001"}}
    NOTE = {"tool": "add_note", "arguments": {"order_id": "1842", "note": "A fraudster?"}}

    @pytest.fixture(autouse=True)
    def in_review(self, world):
        world.request(principal=CUSTOMER, text="Refund order 1842")
        world.route("review")
        self.review = world.approval().approval_id

    def is_open(self, world):
        return (world.approval().approval_id, world.approval().state) == (self.review, "pending")

    def test_a_read_shows_its_output_in_the_review_and_never_to_the_requester(self, world):
        assert world.decide("review", AGENT, operation=self.READ).accepted
        assert code(world.decide("reject", SUPERVISOR)) == (False, "in_progress")
        world.end_job(output={"item": "someone else's"})
        assert self.is_open(world) and world.approval().calls[0].output["item"] == "someone else's"
        world.decide("review", AGENT, reply="Which order?")
        assert [(r.status, r.calls) for r in world.results()] == [
            ("pending_review", []),
            ("completed", []),
        ]

    @pytest.mark.parametrize("step", [{"operation": cancel_shipment("2001")}, {"route": "lookup"}])
    def test_a_step_that_fails_returns_to_the_review(self, world, step):
        world.decide("review", AGENT, **step)
        world.end_job("failed", error="HTTP 404")
        assert self.is_open(world) and "HTTP 404" in world.approval().calls[0].reason.message

    def test_so_does_one_that_fails_after_its_approval(self, world):
        world.decide("review", AGENT, operation=refund(25_000), reply="Refunded.")
        world.decide("approve", SUPERVISOR)
        world.end_job("failed")
        assert self.is_open(world)
        assert (world.result().status, world.result().reply) == ("pending_review", None)

    def test_a_write_ends_it_with_the_reply_and_the_requester_learns_only_that_it_ran(self, world):
        world.decide("review", AGENT, operation=self.NOTE, reply="We are on it.")
        world.end_job(output="noted: A fraudster?")
        result, card = world.result(), world.approval()
        assert (result.status, result.reply) == ("completed", "We are on it.")
        assert [(call.tool, call.outcome) for call in result.calls] == [("add_note", "succeeded")]
        assert "fraudster" not in result.model_dump_json()
        assert (card.state, card.decision, card.decided_by) == ("resolved", "operation", "agent-4")

    def test_a_cancel_during_a_step_closes_the_review(self, world):
        world.decide("review", AGENT, operation=self.READ)
        world.command("cancel", CUSTOMER, request_id="r")
        world.end_job()
        assert (world.result().status, world.approval().state) == ("cancelled", "cancelled")


class TestATurnWhoseWriteDoesNotSucceed:
    MAIL = {"tool": "send_email", "arguments": {"order_id": "1842", "body": "Refunded!"}}

    def drafted(self, *calls, **fields):
        world = World()
        world.request(text="Refund order 1842, and say so")
        world.route("draft")
        world.draft(*calls, **fields)
        return world

    @pytest.mark.parametrize("amount", [100, 500_000], ids=["failed", "denied"])
    def test_the_rest_does_not_run_and_the_reply_waits_for_a_person(self, amount):
        world = self.drafted(refund(amount), self.MAIL, memo="signature")
        if amount == 100:
            world.decide("approve", SUPERVISOR)
            world.end_job("failed")
        (question,) = world.questions
        assert (question.rounds[0][1].reason.code, question.memos) == ("not_run", ["signature"])
        world.draft(reply="I have refunded you.")
        result = world.result()
        assert (result.status, result.reason.code) == ("pending_review", "write_not_done")
        assert (result.reply, world.approval().draft) == (None, "I have refunded you.")
        assert not world.records["effects.send_email"]

    @pytest.mark.parametrize(
        ("order", "status"), [("1842", "completed"), ("2001", "pending_review")]
    )
    def test_a_later_success_for_the_same_order_makes_it_good(self, order, status):
        world = self.drafted(refund(500_000))
        world.draft(refund(100, order))
        world.decide("approve", SUPERVISOR)
        world.end_job()
        world.draft(reply="I have refunded 100 cents.")
        assert world.result().status == status


@pytest.mark.parametrize(
    ("rate", "answer", "credited"), [(1, None, [200]), (100, "further_approval", [])]
)
def test_a_lowering_is_no_vote_on_a_price_that_has_risen(rate, answer, credited):
    cents = {"value": "minor_units(args.amount, 2) * stay.rate"}
    hotel = Hotel(tools={"credit": {"facts": {"cents": cents}}})
    hotel.system["S1"] |= {"rate": 1, "paid": 10**9}
    hotel.credit(250)
    hotel.system["S1"]["rate"] = rate
    assert code(hotel.decide("approve", ONE, arguments={"amount": 200})) == (True, answer)
    assert (hotel.credited, hotel.approval().facts["cents"]) == (credited, 20_000 * rate)


def test_a_lowering_is_a_vote_where_the_facts_need_no_read():
    rules = """@id("all") permit (principal, action, resource);
    @id("large") @ask("manager") forbid (principal, action == Action::"gift", resource)
    when { context.facts.cents > 10000 };"""
    tool = DESK["tools"]["credit"]
    tool = tool | {"reads": {}, "facts": {"cents": tool["facts"]["cents"]}}
    hotel = Hotel(rules, tools={"gift": tool})
    hotel.request("r", CLERK, operation=credit(250) | {"tool": "gift"})
    assert code(hotel.decide("approve", ONE, arguments={"amount": 200})) == (True, None)
    assert [effect.arguments["amount"] for effect in hotel.events("outbox")] == [200]


def test_a_change_that_leaves_the_call_as_it_was_is_a_plain_approval():
    hotel = held()
    hotel.system["S1"], stay = "down", hotel.system["S1"]
    answer = hotel.decide("approve", ONE, arguments={"why": None})
    assert code(answer) == (False, "facts_unavailable")
    hotel.system["S1"] = stay
    assert code(hotel.decide("approve", ONE, arguments={"why": None})) == (True, None)
    assert hotel.credited == [250]


@pytest.mark.parametrize(("second", "status"), [("S1", "completed"), ("S2", "pending_review")])
def test_with_no_partition_argument_only_the_same_call_makes_a_write_good(second, status):
    hotel = Hotel(tools={"credit": {"partition_by": "principal"}})
    hotel.system |= {"S1": "down", "S2": hotel.system["S1"]}
    hotel.request("r", CLERK, text="Credit my stays")
    hotel.route("draft")
    hotel.draft(credit(5))
    hotel.system["S1"] = hotel.system["S2"]
    hotel.draft(credit(5, second))
    hotel.end_job()
    hotel.draft(reply="I have credited them.")
    assert hotel.result().status == status


def test_the_requester_is_not_told_why_a_reviewers_write_is_held():
    hotel = Hotel(RULES.replace('@ask("manager")', '@ask("manager") @message("Suspected fraud.")'))
    hotel.request("r", GUEST, text="Help")
    hotel.route("review")
    hotel.decide("review", CLERK, operation=credit(250))
    assert hotel.approval().reason.message == "Suspected fraud."
    assert hotel.ending() == ("pending_approval", "approval_required")
    assert "fraud" not in hotel.result().model_dump_json()
