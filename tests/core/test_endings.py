"""A request's ending tells the truth about what it spent, and about a write that ran."""

from datetime import timedelta
from decimal import Decimal

import pytest

from tests.support.world import AGENT, START, SUPERVISOR, World, cancel_shipment, refund
from tidegate.events import Reason, Usage

TIMEOUT = Reason(code="model_timeout", message="It did not answer in time.")
FORBIDDEN = {"tool": "drop_tables", "arguments": {}}


def drafting(world, **fields):
    world.request(text="Write the apology for order 1842", **fields)
    world.route("draft")
    return world


def written(**fields):
    world = drafting(World(), **fields)
    world.draft(cancel_shipment())
    world.decide("approve", SUPERVISOR)
    world.end_job()
    return world


def ending(world):
    result = world.result()
    return result.status, result.reason and result.reason.code


def test_a_draft_that_cannot_be_had_goes_to_a_person(world):
    drafting(world).draft(failure=TIMEOUT)
    assert ending(world) == ("pending_review", "model_timeout")


def the_model_times_out(world):
    world.draft(failure=TIMEOUT)


def no_worker_answers(world):
    world.wait(hours=12)


def the_next_call_is_rejected(world):
    world.draft(cancel_shipment("2001"), cancel_shipment("2002"))
    world.decide("reject", SUPERVISOR)


def the_next_approval_expires(world):
    world.draft(cancel_shipment("2001"))
    world.wait(hours=24)


def a_reviewers_call_fails(world):
    world.draft(failure=TIMEOUT)
    world.decide("review", SUPERVISOR, operation=cancel_shipment("2001"))
    world.end_job("failed")


@pytest.mark.parametrize(
    "trouble",
    [
        the_model_times_out,
        no_worker_answers,
        the_next_call_is_rejected,
        the_next_approval_expires,
        a_reviewers_call_fails,
    ],
)
def test_a_person_finishes_a_request_whose_write_has_run(trouble):
    trouble(world := written())
    assert world.result().status == "pending_review"
    assert "Already done for this request: cancel_shipment." in world.approval().reason.message
    world.decide("review", SUPERVISOR, reply="The shipment is cancelled.")
    assert (ending(world), list(world.jobs)) == (("completed", None), [])


def test_calls_that_were_left_over_do_not_run_when_a_reviewer_sends_it_back_to_the_model():
    the_next_call_is_rejected(world := written())
    world.decide("review", SUPERVISOR, route="draft")
    world.draft(reply="One shipment is cancelled.")
    assert [call.arguments["order_id"] for call in world.result().calls] == ["1842", "2001"]


def test_no_status_hides_the_write_when_nobody_finishes_it():
    rejected, expired = written(), written()
    late = written(deadline=START + timedelta(minutes=1))
    for world in (rejected, expired):
        world.draft(failure=TIMEOUT)
    rejected.decide("reject", SUPERVISOR)
    expired.wait(days=3)
    late.wait(minutes=1)
    assert ending(rejected) == ("completed", "rejected_after_effect")
    assert ending(expired) == ending(late) == ("completed", "expired_after_effect")


def test_a_cancel_after_a_write_says_so():
    (world := written()).command("cancel", AGENT, request_id="r")
    assert ending(world) == ("cancelled", "cancelled_after_effect")


def test_a_call_of_unknown_cost_does_not_reset_the_budget(world):
    unknown = Usage(chat_calls=2, cost_usd=None)
    drafting(world).draft(FORBIDDEN, usage=unknown, known_cost_usd=Decimal("0.3"))
    assert world.questions[0].budget_usd == Decimal("0.2")
    world.draft(FORBIDDEN, usage=Usage(chat_calls=1, cost_usd=Decimal("0.3")))
    assert ending(world) == ("pending_review", "budget_exceeded")
    assert (world.result().usage.cost_usd, list(world.questions)) == (None, [])


def test_a_cancelled_drafts_call_is_counted_and_audit_gets_its_cost_once(world):
    question = drafting(world).questions.popleft()
    world.command("cancel", AGENT, request_id="r")
    assert world.result().usage == Usage(decision_calls=1, chat_calls=1, cost_usd=None)
    paid = Usage(chat_calls=1, cost_usd=Decimal("0.25"))
    for _ in range(2):
        world.draft(refund(100), question=question, usage=paid)
    assert [(e.code, e.usage) for e in world.entries("draft")] == [("answer_unused", paid)]
    assert (len(world.results()), world.records["tool-calls"]) == (1, [])


def test_an_answer_that_comes_after_a_person_was_asked_still_counts(world):
    question = drafting(world).questions.popleft()
    world.wait(hours=12)
    world.draft(question=question, reply="Late.", usage=Usage(chat_calls=1, cost_usd=Decimal(1)))
    world.decide("review", SUPERVISOR, reply="Sorry.")
    assert (world.result().reply, world.result().usage.cost_usd) == ("Sorry.", 1)


@pytest.mark.parametrize(("seconds", "status"), [(59, "completed"), (60, "expired")])
def test_a_reply_stands_if_it_was_ready_before_the_deadline(world, seconds, status):
    drafting(world, deadline=START + timedelta(minutes=1))
    world.stop("router")
    world.draft(reply="Sorry.", at=START + timedelta(seconds=seconds))
    world.wait(minutes=7)
    world.start("router")
    world.run()
    assert world.result().status == status


@pytest.mark.parametrize(
    ("trouble", "code"),
    [(the_next_call_is_rejected, "rejected"), (the_next_approval_expires, "approval_expired")],
)
def test_a_draft_that_goes_on_is_told_why_a_held_call_did_not_run(trouble, code):
    trouble(world := written())
    world.decide("review", SUPERVISOR, route="draft")
    assert world.questions[0].rounds[-1][0].reason.code == code


def test_a_draft_that_the_deadline_cuts_short_is_not_reported_as_free(world):
    drafting(world, deadline=START + timedelta(minutes=1)).wait(minutes=1)
    assert (ending(world), world.result().usage.cost_usd) == (("expired", "deadline_passed"), None)
