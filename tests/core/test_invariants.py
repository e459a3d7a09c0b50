"""The pure stages under outages and duplicated, reordered and late events.

The target's ledger is the judge. test_outages.py checks that an outage changes no answer.
"""

import random
from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tests.support import invariants
from tests.support.auditing import evidence_of, faults
from tests.support.script import PROMISES, SHORT_TIMES, SPANS, STAGES
from tests.support.world import (
    AGENT,
    CUSTOMER,
    OTHER_AGENT,
    OTHER_SUPERVISOR,
    SUPERVISOR,
    cancel_shipment,
    draft_answer,
    refund,
    report_of,
    route_answer,
)
from tidegate.core.dispatcher.delivery import NEVER_STARTED
from tidegate.events.models import RouteQuestion

PEOPLE = st.sampled_from([AGENT, AGENT, OTHER_AGENT, SUPERVISOR, OTHER_SUPERVISOR, CUSTOMER])
OPERATIONS = [refund(3000), refund(6000), refund(25_000), refund(500_000), cancel_shipment()]
READ = {"tool": "get_order", "arguments": {"order_id": "1842"}}
OUTAGE = {"stages": st.sets(st.sampled_from(STAGES), min_size=1), "span": st.sampled_from(SPANS)}


class Desk(RuleBasedStateMachine):
    """Each rule adds input or a fault, and then lets a seeded scheduler make a few moves."""

    world_type = invariants.Witness
    desk = {}

    @initialize(
        seed=st.integers(0, 2**32),
        promise=st.sampled_from(PROMISES),
        timing=st.sampled_from([{}, SHORT_TIMES]),
        waiting=st.sampled_from([{}, {"max_wait": "4m"}]),
    )
    def start(self, seed, promise, timing, waiting):
        small = {"concurrency": 2, "retry": {"attempts": 3} | waiting}
        tools = {"refund_order": small | promise, "cancel_shipment": small}
        self.world = self.world_type(tools=tools, timing=timing, **self.desk)
        self.honours_keys = "promise" not in promise
        self.random = random.Random(seed)
        self.ledger = self.world.ledger
        self.requests = []
        self.delivered = []
        self.back_at = {}

    @rule(
        who=PEOPLE,
        operation=st.sampled_from([*OPERATIONS, None, None]),
        seconds=st.sampled_from([None, None, 3, 600]),
    )
    def request(self, who, operation, seconds):
        envelope = {
            "request_id": f"r{len(self.requests)}",
            "principal": who,
            "text": "Where is order 1842?",
            "metadata": self.metadata(),
            "operation": operation,
            "deadline": seconds and self.world.now + timedelta(seconds=seconds),
        }
        self.requests.append(envelope)
        self.world.post("requests", **envelope)
        self.move()

    @rule()
    def send_again(self):
        """Within the dedup window, however long the copy then waits to be read."""
        first_sent = self.world.requests
        if recent := [
            r for r in self.requests if self.is_recent(first_sent[r["request_id"]]["at"])
        ]:
            self.world.post("requests", **self.random.choice(recent))
        self.move()

    @rule(ahead=st.booleans())
    def cancel(self, ahead):
        if ahead or not self.requests:
            self.command("cancel", AGENT, request_id=f"r{len(self.requests)}")
        else:
            target = self.random.choice(self.requests[-3:])
            self.command("cancel", target["principal"], request_id=target["request_id"])
        self.move()

    @rule(who=PEOPLE, agrees=st.sampled_from([True, True, True, False]))
    def decide(self, who, agrees):
        for card in self.inbox():
            if card.kind == "unknown_outcome":
                self.resolve(card, who)
            elif not agrees:
                self.command("reject", who, approval_id=card.approval_id)
            elif card.kind == "tool_call":
                self.approve(card, who)
            else:
                choices = [{"route": "draft"}, {"operation": self.random.choice(OPERATIONS)}]
                choice = self.random.choice(choices)
                self.command("review", who, approval_id=card.approval_id, **choice)
        self.move()

    @rule(kind=st.sampled_from(["pause", "resume", "resume"]))
    def switch(self, kind):
        self.command(kind, SUPERVISOR, tool="refund_order")
        self.move()

    @rule(seconds=st.sampled_from([1, 4, 15, 15, 300, 300, 5000]))
    def time_passes(self, seconds):
        self.skip_to(self.world.now + timedelta(seconds=seconds))
        self.move()

    @rule(**OUTAGE)
    def outage_begins(self, stages, span):
        self.world.stop(*stages)
        self.back_at |= dict.fromkeys(stages, self.world.now + span)
        self.move()

    @rule()
    def outage_ends(self):
        self.skip_to(min(self.back_at.values(), default=self.world.now))
        self.move()

    @rule(**OUTAGE)
    def someone_approves_during_an_outage(self, stages, span):
        """The other rules would seldom fall in this order by chance."""
        self.request(AGENT, refund(25_000), None)
        self.world.run()
        self.outage_begins(stages, span)
        self.decide(SUPERVISOR, agrees=True)
        self.outage_ends()

    def skip_to(self, moment):
        self.world.now = moment
        self.back_at = {stage: at for stage, at in self.back_at.items() if at > moment}
        self.world.start(*self.world.stopped - set(self.back_at))

    def is_recent(self, moment):
        return self.world.now < moment + self.world.desk.timing.dedup_window

    def inbox(self):
        return [card for card in self.world.cards().values() if card.state == "pending"]

    def command(self, kind, who, **fields):
        command_id = f"c{len(self.world.commands)}"
        self.world.post("commands", command_id=command_id, type=kind, principal=who, **fields)

    def approve(self, card, who):
        self.command("approve", who, approval_id=card.approval_id)

    def metadata(self):
        return {}

    def output(self):
        return {"item": "kettle", "status": "sent"}

    def resolve(self, card, who):
        outcome = "succeeded" if self.ledger[card.dedup_key] else "failed"
        self.command("resolve", who, approval_id=card.approval_id, outcome=outcome)

    def move(self):
        moves = [self.deliver] * 8 + [self.repeat, self.model, self.job, self.world.fire_timer] * 2
        for _ in range(self.random.choice([0, 5, 20, 60])):
            self.random.choice(moves)()

    def deliver(self):
        """Any pending event is next, save that users' records keep their order on a partition."""
        pending = self.world.pending
        if ready := [message for message in pending if message.stage not in self.world.stopped]:
            message = self.random.choice(ready)
            if lane := self.lane(message):
                message = next(other for other in pending if self.lane(other) == lane)
            pending.remove(message)
            self.world.deliver(message)
            self.delivered.append((self.world.now, message))

    @staticmethod
    def lane(message):
        source = getattr(message.event, "source", None)
        return source and (message.stage, message.task, source.topic)

    def repeat(self):
        if self.delivered:
            at, message = self.random.choice(self.delivered)
            if self.is_recent(at) and message.stage not in self.world.stopped:
                self.world.deliver(message)

    def model(self):
        """A model may answer twice, and differently."""
        if not self.world.questions:
            return
        question = self.world.questions.popleft()
        for _ in range(self.random.choice([1, 1, 2])):
            if isinstance(question, RouteQuestion):
                answer = route_answer(question, self.random.choice(["lookup", "draft", "review"]))
            else:
                calls = self.random.choices([*OPERATIONS, READ], k=self.random.randrange(3))
                answer = draft_answer(question, *calls, reply="Sorry.")
            self.world.answer(answer)

    def job(self):
        """Run any job, however late. Its request, its reply or its report may be lost."""
        jobs = self.world.jobs
        if not jobs:
            return
        job = self.random.choice(jobs)
        jobs.remove(job)
        key = job.effect.dedup_key
        fate = self.random.choice(["fine", "fine", "lost", "lost", "401", "down", "reply lost"])
        error = NEVER_STARTED if self.world.now > job.send_by else None
        if error or fate == "down":
            status = "unsent"
        elif fate == "lost":
            status = "unknown"
        elif job.action == "ask":
            status = "succeeded" if self.ledger[key] else "not_found"
        elif fate == "401":
            status = "failed"
        else:
            dedups = job.effect.tool == "get_order" or (
                job.effect.tool == "refund_order" and self.honours_keys
            )
            self.ledger[key] = 1 if dedups else self.ledger[key] + 1
            status = "succeeded" if fate == "fine" else "unknown"
        if self.random.random() > 0.15:
            self.world.report(report_of(job, status, output=self.output(), error=error))

    @invariant()
    def results_tell_the_truth(self):
        invariants.no_effect_twice(self.world)
        invariants.one_final_result_that_tells_the_truth(self.world)

    def teardown(self):
        self.come_to_rest()
        invariants.check_at_rest(self.world)
        answers = Counter(result.command_id for result in self.world.events("command-results"))
        assert set(answers.values()) == {1}

    def come_to_rest(self):
        world = self.world
        self.skip_to(max(self.back_at.values(), default=world.now))
        self.command("resume", SUPERVISOR, tool="refund_order")
        for _ in range(200):
            while world.pending or world.jobs or world.questions or world.fire_timer():
                self.deliver(), self.job(), self.model()
            finals = sum(result.final for result in world.events("results"))
            if finals == len(self.requests):
                return
            for card in self.inbox():
                if card.kind == "unknown_outcome":
                    self.resolve(card, SUPERVISOR)
                else:
                    self.command("reject", OTHER_SUPERVISOR, approval_id=card.approval_id)
            # A reordered pause may have come after the resume.
            self.command("resume", SUPERVISOR, tool="refund_order")
            world.now += timedelta(seconds=20)
        raise AssertionError("a request never came to a final result")


class DeskWithFacts(Desk):
    """Refunds read their order. Large ones need two people, who may lower them."""

    PAID = 40_000
    desk = {
        "facts": True,
        "rules": """@id("large-share") @ask("supervisor") @approvals("2")
            forbid (principal, action == Action::"refund_order", resource)
            when { context.args.amount_cents * 2 > context.facts.paid_cents };""",
    }

    @rule()
    def two_people_approve_at_once(self):
        self.request(AGENT, refund(25_000), None)
        for _ in range(3):
            self.move()
            for card in self.inbox():
                for who in (SUPERVISOR, OTHER_SUPERVISOR) if card.kind == "tool_call" else ():
                    self.approve(card, who)

    def approve(self, card, who):
        amount = card.arguments.get("amount_cents")
        lower = amount and self.random.choice([None, None, amount - 1, amount // 4, 0])
        changes = None if lower is None else {"amount_cents": lower}
        self.command("approve", who, approval_id=card.approval_id, arguments=changes)

    def output(self):
        paid = self.random.choice([self.PAID] * 8 + [self.PAID - 1, None])
        return super().output() | {"total_cents": paid}

    def teardown(self):
        super().teardown()
        world, cards = self.world, self.world.cards()
        ran = [e for e in world.events("outbox") if e.tool == "refund_order"]
        ran = [effect for effect in ran if self.ledger[effect.dedup_key]]
        assert sum(effect.arguments["amount_cents"] for effect in ran) <= self.PAID
        for effect in (each for each in ran if each.arguments["amount_cents"] * 2 > self.PAID):
            assert set(cards[effect.approval_id].approved_by) >= {"sup-1", "sup-2"}
        assert faults(evidence_of(world)) == {}
        assert not [key for s in world.states.values() for key in s.values if "read:" in key]


class DeskWithErasures(Desk):
    """Each request has its own word in its metadata, by which its copies can be found."""

    desk = {"facts": True}

    def metadata(self):
        return {"word": f"<r{len(self.requests)}>"}

    def output(self):
        return super().output() | {"total_cents": 400_000}

    @rule(who=st.sampled_from([AGENT, AGENT, OTHER_AGENT, CUSTOMER]))
    def erase(self, who):
        self.command("erase", SUPERVISOR, requester_id=who["id"])
        self.move()

    @rule(operation=st.sampled_from([refund(25_000), cancel_shipment()]), agrees=st.booleans())
    def erase_just_after_a_decision(self, operation, agrees):
        """The other rules would seldom get a call this far before its erasure."""
        self.request(AGENT, operation, None)
        for _ in range(3):
            self.world.run()
            self.job()
        self.decide(SUPERVISOR, agrees)
        self.erase(AGENT)

    def teardown(self):
        super().teardown()
        world = self.world
        held = invariants.content_held(world)
        for answer in world.events("command-results"):
            erasure = world.commands[answer.command_id]
            if answer.accepted and erasure["type"] == "erase":
                for request in world.requests.values():
                    is_theirs = request["principal"]["id"] == erasure["requester_id"]
                    if is_theirs and request["number"] < erasure["number"]:
                        assert request["metadata"]["word"].encode() not in held
        assert faults(evidence_of(world)) == {}
        assert not [key for s in world.states.values() for key in s.values if "erasure:" in key]


TestDeskWithErasures = DeskWithErasures.TestCase
TestDeskWithErasures.settings = settings(max_examples=30, stateful_step_count=20)
TestDeskWithFacts = DeskWithFacts.TestCase
TestDeskWithFacts.settings = settings(max_examples=60, stateful_step_count=40)
TestDesk = Desk.TestCase
TestDesk.settings = settings(max_examples=100, stateful_step_count=40)


def test_the_machine_fails_if_timers_wait_for_no_watermark():
    class Hasty(Desk):
        world_type = invariants.TimersFirst

    search = settings(max_examples=100, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match="was in time"):
        run_state_machine_as_test(Hasty, settings=search)
