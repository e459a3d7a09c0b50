"""The pure stages under duplicated, reordered and late events, judged by the target's ledger."""

import random
from collections import Counter
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.support.world import (
    AGENT,
    CUSTOMER,
    OTHER_AGENT,
    OTHER_SUPERVISOR,
    SUPERVISOR,
    World,
    cancel_shipment,
    draft_answer,
    refund,
    report_of,
    route_answer,
)
from tidegate.events import keys
from tidegate.events.audit import GENESIS, link_hash
from tidegate.events.models import RouteQuestion

PEOPLE = st.sampled_from([AGENT, AGENT, OTHER_AGENT, SUPERVISOR, OTHER_SUPERVISOR, CUSTOMER])
OPERATIONS = [refund(3000), refund(6000), refund(25_000), refund(500_000), cancel_shipment()]
READ = {"tool": "get_order", "arguments": {"order_id": "1842"}}
PROMISES = [
    {},
    {"adapter": {"ask": None}},
    {"promise": "can_be_asked"},
]


class Desk(RuleBasedStateMachine):
    """Each rule adds input or a fault, and then lets a seeded scheduler make a few moves."""

    @initialize(seed=st.integers(0, 2**32), promise=st.sampled_from(PROMISES))
    def start(self, seed, promise):
        small = {"concurrency": 2, "retry": {"attempts": 3}}
        self.world = World(tools={"refund_order": small | promise, "cancel_shipment": small})
        self.honours_keys = "promise" not in promise
        self.random = random.Random(seed)
        self.ledger = Counter()
        self.requests = []
        self.commands = []
        self.delivered = []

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
            "operation": operation,
            "deadline": seconds and self.world.now + timedelta(seconds=seconds),
        }
        self.requests.append(envelope)
        self.world.post("requests", **envelope)
        self.move()

    @rule()
    def send_again(self):
        if self.requests:
            self.world.post("requests", **self.random.choice(self.requests))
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
                self.command("approve", who, approval_id=card.approval_id)
            else:
                choices = [{"route": "draft"}, {"operation": self.random.choice(OPERATIONS)}]
                choice = self.random.choice(choices)
                self.command("review", who, approval_id=card.approval_id, **choice)
        self.move()

    @rule(kind=st.sampled_from(["pause", "resume", "resume"]))
    def switch(self, kind):
        self.command(kind, SUPERVISOR, tool="refund_order")
        self.move()

    @rule(seconds=st.sampled_from([1, 4, 15, 15, 300, 5000]))
    def time_passes(self, seconds):
        self.world.now += timedelta(seconds=seconds)
        self.move()

    def inbox(self):
        cards = {card.approval_id: card for card in self.world.events("approvals")}
        return [card for card in cards.values() if card.state == "pending"]

    def command(self, kind, who, **fields):
        self.commands.append(f"c{len(self.commands)}")
        self.world.post(
            "commands", command_id=self.commands[-1], type=kind, principal=who, **fields
        )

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
        if pending:
            message = self.random.choice(pending)
            if lane := self.lane(message):
                message = next(other for other in pending if self.lane(other) == lane)
            pending.remove(message)
            self.world.deliver(message)
            self.delivered.append(message)

    @staticmethod
    def lane(message):
        source = getattr(message.event, "source", None)
        return source and (message.stage, message.task, source.topic)

    def repeat(self):
        if self.delivered:
            self.world.deliver(self.random.choice(self.delivered))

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
        if self.world.now > job.send_by or fate == "down":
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
            self.world.report(report_of(job, status, output={"item": "kettle", "status": "sent"}))

    @invariant()
    def no_effect_twice(self):
        assert max(self.ledger.values(), default=0) <= 1
        released = [effect.dedup_key for effect in self.world.events("outbox")]
        assert len(released) == len(set(released))
        assert set(+self.ledger) <= set(released)

    @invariant()
    def one_final_result_that_tells_the_truth(self):
        finals = [result for result in self.world.events("results") if result.final]
        assert len(finals) == len({result.request_id for result in finals})
        for result in finals:
            listed = {call.dedup_key: call.outcome for call in result.calls if call.outcome}
            assert "unknown" not in listed.values()
            for effect in self.world.events("outbox"):
                if effect.request_id == result.request_id and effect.tool != "get_order":
                    ran = self.ledger[effect.dedup_key]
                    assert listed[effect.dedup_key] == ("succeeded" if ran else "failed")

    def teardown(self):
        self.come_to_rest()
        self.no_effect_twice()
        self.one_final_result_that_tells_the_truth()
        self.check_everything_was_answered()
        self.check_authority()
        self.check_chains()

    def come_to_rest(self):
        world = self.world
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

    def check_everything_was_answered(self):
        answers = Counter(result.command_id for result in self.world.events("command-results"))
        assert answers == Counter(self.commands)
        assert not self.inbox()

    def check_authority(self):
        """Judged from the desk's stated policy, and not by the gateway's own function."""
        world = self.world
        cards = {card.approval_id: card for card in world.events("approvals")}
        allowed = {e.dedup_key: e for e in world.entries("verdict") if e.ruling == "ALLOW"}
        unapproved = Counter()
        for effect in world.events("outbox"):
            facts, card = allowed[effect.dedup_key].facts, cards.get(effect.approval_id)
            identity = effect.tenant, effect.principal_id, effect.request_id
            assert effect.dedup_key == keys.dedup_key(
                *identity, effect.tool, effect.arguments, effect.step
            )
            assert effect.deadline is None or effect.at < effect.deadline
            if effect.tool == "get_order":
                continue
            assert (effect.proposer_id or effect.principal_id) != CUSTOMER["id"]
            assert card or facts.origin != "model"
            if card:
                assert (card.state, card.arguments) == ("approved", effect.arguments)
                assert card.decided_by not in (effect.principal_id, effect.proposer_id)
            if effect.tool == "refund_order" and self.ledger[effect.dedup_key]:
                assert effect.arguments["amount_cents"] <= 100_000
                if not (card and card.decided_by.startswith("sup-")):
                    unapproved[effect.arguments["order_id"]] += effect.arguments["amount_cents"]
        assert max(unapproved.values(), default=0) <= 10_000 or self.spans_a_day()

    def spans_a_day(self):
        times = [effect.at for effect in self.world.events("outbox")]
        return max(times) - min(times) >= timedelta(hours=24)

    def check_chains(self):
        heads = {}
        for r in self.world.events("audit"):
            assert (r.sequence - 1, r.previous) == heads.get((r.stage, r.task), (0, GENESIS))
            assert r.hash == link_hash(r.stage, r.task, r.sequence, r.previous, r.entry)
            heads[r.stage, r.task] = r.sequence, r.hash


TestDesk = Desk.TestCase
TestDesk.settings = settings(max_examples=100, stateful_step_count=40)
