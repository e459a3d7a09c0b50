from datetime import timedelta
from decimal import Decimal

import pytest

from tests.support.world import (
    AGENT,
    CUSTOMER,
    OTHER_AGENT,
    START,
    STRANGER,
    SUPERVISOR,
    World,
    refund,
)
from tidegate.events import Reason, Usage
from tidegate.events.codec import Codec

ORDER = {"order_id": "1842", "status": "shipped", "item": "kettle", "total_cents": 60000}
READ = {"tool": "get_order", "arguments": {"order_id": "1842"}}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"principal": None, "text": "Hello"}, "no_principal"),
        ({"text": " \n\u00a0"}, "empty_request"),
        ({"text": "Hello", "deadline": START}, "deadline_passed"),
        ({"principal": CUSTOMER, "operation": refund(100)}, "not_permitted"),
        ({"operation": refund(100_001)}, "forbidden"),
        ({"operation": {"tool": "drop_tables"}}, "unknown_tool"),
    ],
)
def test_rules_refuse_without_a_model_or_an_effect(world, fields, code):
    result = world.request(**fields)
    assert (result.status, result.final, result.route) == ("refused", True, "refuse")
    assert result.reason.code == code
    assert not world.questions and not world.records["outbox"]


def test_an_early_refusal_is_audited_as_a_denial(world):
    world.request(principal=CUSTOMER, operation=refund(100))
    assert [(e.ruling, e.policy_hash) for e in world.entries("verdict")] == [
        ("DENY", world.policy.hash)
    ]


def test_a_record_without_identity_does_not_take_the_id(world):
    world.request(principal=None, operation=refund(100))
    world.request(operation=refund(100))
    world.end_job()
    assert [r.status for r in world.results()] == ["refused", "completed"]


def test_a_lookup_is_a_closed_call_with_a_template(world):
    world.request(principal=CUSTOMER, text="Where is order 1842?", metadata={"channel": "web"})
    assert "cust-17" not in world.questions[0].model_dump_json()
    world.route("lookup")
    world.end_job(output=ORDER)
    result = world.result()
    assert (result.route, result.reply) == ("lookup", "Order 1842 (kettle) is shipped.")
    assert (result.usage.chat_calls, result.metadata) == (0, {"channel": "web"})


def test_another_customer_learns_nothing_of_the_order(world):
    world.request(principal=STRANGER, text="Where is order 1842?")
    world.route("lookup")
    assert (world.result().status, world.result().reply, list(world.jobs)) == ("denied", None, [])


def test_an_output_that_does_not_fit_the_template_fails(world):
    world.request(text="Where is order 1842?")
    world.route("lookup")
    world.end_job(output={"status": None, "item": "kettle"})
    assert (world.result().status, world.result().reason.code) == ("failed", "reply_failed")


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ({"margin": 0.19}, "narrow_margin"),
        ({"margin": float("nan")}, "no_probabilities"),
        ({"probabilities": None}, "no_probabilities"),
        ({"failure": Reason(code="timeout", message="Too slow.")}, "timeout"),
        ({"held": Reason(code="guard", message="injection")}, "guard"),
    ],
)
def test_doubt_goes_to_review_and_never_to_lookup(world, answer, code):
    world.request(text="Where is order 1842?")
    world.route("lookup", **answer)
    assert (world.result().status, world.result().reason.code) == ("pending_review", code)
    assert not world.records["tool-calls"]


def test_a_threshold_holds_only_for_the_model_that_it_was_measured_on():
    world = World(routing={"calibrated_for": {"model": "m1", "rubric": "r1"}})
    for name, model in (("same", "m1"), ("other", "m2")):
        world.request(name, text="Where is order 1842?")
        world.route("lookup", model=model, rubric="r1")
    assert [job.effect.request_id for job in world.jobs] == ["same"]
    assert world.result("other").reason.code == "not_calibrated"


def test_a_question_that_no_worker_takes_goes_to_a_person(world):
    world.request("a", text="Hello")
    late = world.questions.popleft()
    world.request("b", text="Hello")
    world.route("draft")
    world.wait(hours=11)
    assert not world.records["results"]
    world.wait(hours=1)
    world.route("draft", question=late)
    waiting = [(r.status, r.reason.code) for r in world.events("results")]
    assert waiting == [("pending_review", "model_timeout")] * 2


def test_only_the_first_answer_that_echoes_the_question_counts(world):
    world.request(text="Where is order 1842?")
    question = world.questions.popleft()
    world.route("review", question=question.model_copy(update={"question_hash": "other"}))
    world.route("draft", question=question)
    world.route("lookup", question=question)
    assert [entry.route for entry in world.entries("route")] == ["draft"]


def test_a_duplicate_runs_nothing_and_other_content_is_a_conflict(world):
    world.request(operation=refund(2500))
    assert world.request(operation=refund(2500.0)).original.status == "accepted"
    world.end_job()
    assert world.request(operation=refund(2500)).original.status == "completed"
    assert world.request(operation=refund(2600)).status == "conflict"
    assert len(world.records["outbox"]) == 1
    assert [r.final for r in world.results()] == [False, True, False, False]


def test_requesters_and_tenants_do_not_collide(world):
    for who in (AGENT, OTHER_AGENT, AGENT | {"tenant": "acme"}):
        world.request(principal=who, operation=refund(100))
    assert len({job.effect.dedup_key for job in world.jobs}) == 3


def test_past_the_dedup_window_a_duplicate_is_a_new_request_with_the_same_key(world):
    world.request(operation=refund(100))
    first = world.end_job()
    world.wait(days=7, seconds=1)
    kept = {key.partition(":")[0] for state in world.states.values() for key in state.values}
    assert kept == {"task", "chain", "mark", "lane"}
    world.request(operation=refund(100))
    assert world.end_job().effect.dedup_key == first.effect.dedup_key


def test_intake_rewound_past_the_dedup_window_runs_nothing(world):
    record = world.post("requests", request_id="r", principal=AGENT, operation=refund(100))
    world.run()
    world.end_job()
    world.wait(days=30)
    world.deliver(record)
    world.run()
    assert (len(world.results()), len(world.records["outbox"])) == (1, 1)


def test_a_recreated_input_topic_is_not_mistaken_for_a_rewind(world):
    world.request("old", operation=refund(100))
    world.wait(seconds=1)
    world._offsets.clear()
    world.request("new", operation=refund(100))
    assert len(world.records["outbox"]) == 2


def test_a_principals_rate_is_limited_by_the_minute():
    world = World(limits={"requests_per_minute": 2})
    refused = [world.request(name, text="Hello") for name in "abc"]
    assert [r and r.reason.code for r in refused] == [None, None, "rate_limited"]
    assert world.request("d", OTHER_AGENT, text="Hello") is None
    world.wait(minutes=1)
    assert world.request("e", text="Hello") is None


class TestDrafts:
    @pytest.fixture(autouse=True)
    def drafting(self, world):
        world.request(text="Write the apology for order 1842")
        world.route("draft")

    def test_a_draft_gets_its_calls_results_and_goes_on(self, world):
        world.draft(READ, refund(500_000))
        world.end_job(output=ORDER)
        (calls,) = world.questions[0].rounds
        assert [(c.verdict, c.output) for c in calls] == [("ALLOW", ORDER), ("DENY", None)]
        world.draft(reply="We are sorry.")
        assert (world.approval().draft, world.result().usage.chat_calls) == ("We are sorry.", 2)

    def test_identical_writes_run_once_and_reads_each_time(self, world):
        world.draft(refund(100), refund(100.0), READ, READ)
        assert world.approval().origin == "model"
        world.decide("approve", OTHER_AGENT)
        tools = [world.end_job().effect.tool for _ in range(3)]
        assert tools == ["refund_order", "get_order", "get_order"]
        assert [call.outcome for call in world.questions[0].rounds[0]] == ["succeeded"] * 4

    def test_a_model_that_never_replies_meets_the_step_limit(self, world):
        while world.questions:
            last = world.questions[0].last_turn
            world.draft(refund(500_000))
        result = world.result()
        assert (last, result.reason.code, result.usage.chat_calls) == (True, "step_limit", 4)

    def test_a_spent_budget_sends_the_request_to_a_person(self, world):
        world.draft(refund(500_000), usage=Usage(chat_calls=1, cost_usd=Decimal(1)))
        assert (world.result().reason.code, list(world.questions)) == ("budget_exceeded", [])

    def test_one_unknown_price_makes_the_cost_unknown(self, world):
        world.draft(reply="Sorry.", usage=Usage(chat_calls=1, cost_usd=None))
        audited = [*world.entries("draft"), *world.entries("result")]
        assert [each.usage.cost_usd for each in (world.result(), *audited)] == [None] * 3

    @pytest.mark.parametrize(
        ("operations", "reply", "code"),
        [
            ([], "x" * 2_000_000, "reply_too_large"),
            ([refund(2**70)], None, "arguments_too_large"),
            ([READ] * 5, None, "too_many_calls"),
        ],
        ids=["reply", "number", "calls"],
    )
    def test_an_oversized_answer_ends_in_a_small_result(self, world, operations, reply, code):
        world.draft(*operations, reply=reply)
        assert (world.result().status, world.result().reason.code) == ("pending_review", code)


def test_the_largest_request_still_fits_kafka_and_keeps_its_outcomes(world):
    history = [{"role": "user", "text": "\x01" * 1000}] * 30
    world.request(text="\x01" * 10_000, history=history)
    world.route("draft")
    big = {"tool": "add_note", "arguments": {"note": '"' * 32_000}}
    sizes = []
    for operations in ([big] * 4, [READ] * 4):
        world.draft(*operations)
        while world.jobs:
            world.end_job(output="x" * 65_000)
            sizes += [len(c.value) for s in world.states.values() for c in s.values.values()]
    world.draft(reply="x" * 65_000)

    for codec in (Codec("json"), Codec("avro")):
        events = [event for topic in world.records for event in world.events(topic)]
        sizes += [len(codec.encode(event, "")[0]) for event in events]
    assert 500_000 < max(sizes) < 1_000_000
    reads = [call for call in world.result().calls if call.tool == "get_order"]
    assert {call.outcome for call in reads} == {"succeeded"}
    assert reads[-1].reason.code == "output_dropped"


class TestReviews:
    @pytest.fixture(autouse=True)
    def in_review(self, world):
        world.request(principal=CUSTOMER, text="Refund it")
        world.route("review", urgency=0.9)

    def test_the_snapshot_has_what_a_card_needs(self, world):
        card = world.approval()
        assert (card.kind, card.text, card.urgency) == ("review", "Refund it", 0.9)
        assert (card.roles, card.expires_at) == (["supervisor", "support"], START + timedelta(3))

    def test_a_reply_completes_it(self, world):
        assert world.decide("review", AGENT, reply="Which order?", note="vague").accepted
        assert (world.result().status, world.result().reply) == ("completed", "Which order?")
        card = world.approval()
        assert (card.state, card.decided_by, card.note) == ("resolved", "agent-4", "vague")

    def test_an_operation_runs_under_the_reviewers_authority_and_they_cannot_approve_it(
        self, world
    ):
        assert world.decide("review", SUPERVISOR, operation=refund(25_000)).accepted
        assert (world.approval().origin, world.approval().proposer_id) == ("reviewer", "sup-1")
        assert world.decide("approve", SUPERVISOR).reason.code == "self_approval"

    @pytest.mark.parametrize(
        ("kind", "who", "fields", "code"),
        [
            ("review", CUSTOMER, {"operation": refund(100)}, "not_permitted"),
            ("review", AGENT, {"operation": refund(500_000)}, "forbidden"),
            ("review", AGENT, {"route": "lookup"}, "lookup_argument_missing"),
            ("review", AGENT, {}, "invalid_command"),
            ("approve", SUPERVISOR, {}, "wrong_command"),
        ],
    )
    def test_a_decision_that_cannot_stand_leaves_it_open(self, world, kind, who, fields, code):
        assert world.decide(kind, who, **fields).reason.code == code
        assert world.decide("review", AGENT, route="draft").accepted
        assert world.questions[0].text == "Refund it"

    def test_it_expires_and_its_snapshot_is_later_forgotten(self, world):
        world.wait(days=3)
        assert (world.result().status, world.approval().state) == ("expired", "expired")
        world.wait(days=7)
        last = world.records["approvals"][-1]
        assert (last.key, last.event) == (world.approval().approval_id, None)


def test_a_wild_token_count_stops_nothing_and_leaves_the_cost_unknown(world):
    world.request(text="Hello")
    world.route("review", usage=Usage(decision_calls=1, input_tokens=2**64))
    assert world.result().usage == Usage(decision_calls=1, cost_usd=None)
