"""A seeded stretch of a desk's life, which can be played with outages or without.

People, models and targets make the same choices in both plays: each choice is drawn from the seed
and from what it is about, never from the order of events. People react to what they are shown, so
an outage delays them too. Each request has an order of its own, so that totals, which do depend on
the time of judging, decide nothing.
"""

import heapq
import itertools
import random
from collections import Counter
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from tests.support.invariants import READ_TOOL, Witness
from tests.support.world import (
    AGENT,
    CUSTOMER,
    START,
    SUPERVISOR,
    cancel_shipment,
    draft_answer,
    refund,
    report_of,
    route_answer,
)
from tidegate.events.models import RouteQuestion

MINUTE = timedelta(minutes=1)
STAGES = ("intake", "router", "gateway", "dispatcher")
MODELS = ("decision", "draft")
SPANS = [minutes * MINUTE for minutes in (2, 7, 7, 25, 90, 26 * 60, 3 * 7 * 24 * 60)]
SHORT_TIMES = {
    "approval_ttl": "10m",
    "review_ttl": "12m",
    "dedup_window": "20m",
    "queue_timeout": "30m",
}
# Slow retries, so that outages fall between attempts. A target that forgets its keys makes the
# answer depend on real time, so these never do.
RETRY = {"attempts": 3, "backoff": "2m", "max_backoff": "12h"}
TOOLS = [{"key_ttl": "3650d", "retry": RETRY | waiting} for waiting in ({}, {"max_wait": "1d"})]
PROMISES = [{}, {"adapter": {"ask": None}}, {"promise": "can_be_asked"}]
REQUESTS = 8


class Outage(NamedTuple):
    stages: tuple[str, ...]
    begins: timedelta
    ends: timedelta


def outages_of(seed):
    """One after another, and soon enough to catch the work that the last one held up."""
    chance, outages, begins = random.Random(seed), [], timedelta(0)
    for _ in range(chance.randint(1, 4)):
        begins += chance.uniform(0, 12) * MINUTE
        stages = chance.sample(STAGES + MODELS, chance.choice([1, 1, 2, 3, 6]))
        outages.append(Outage(tuple(stages), begins, begins + chance.choice(SPANS)))
        begins = chance.choice([begins, outages[-1].ends, outages[-1].ends])
    return outages


class Play:
    """`excused` has the requests whose answer the design lets an outage change."""

    def __init__(self, seed, outages=(), world_type=Witness):
        self.seed, self.outages = seed, outages
        promise = self.chance("promise").choice(PROMISES)
        self.honours_keys = "promise" not in promise
        tool = self.chance("tool").choice(TOOLS)
        self.world = world_type(
            tools={"refund_order": tool | promise, "cancel_shipment": tool, READ_TOOL: tool},
            timing=self.chance("timing").choice([SHORT_TIMES, SHORT_TIMES, {}]),
        )
        self.excused = set()
        self._agenda, self._serial = [], itertools.count()
        self._shown, self._cards_read, self._turns = set(), 0, Counter()
        self._scheduler = self.chance("scheduler")
        for outage in outages:
            self.after(outage.begins, self.switch)
            self.after(outage.ends, self.switch)
        for number in range(REQUESTS):
            self.plan_request(str(1000 + number))
        self.play()

    def chance(self, *about):
        return random.Random(repr((self.seed, *about)))

    def next_chance(self, *about):
        """For a choice that a request may meet several times."""
        self._turns[about] += 1
        return self.chance(*about, self._turns[about])

    def after(self, delay, action, *arguments, **fields):
        entry = self.world.now + delay, next(self._serial), partial(action, *arguments, **fields)
        heapq.heappush(self._agenda, entry)

    def back_in(self, stage):
        """How long the stage stays down for, unless another outage begins meanwhile."""
        now = self.world.now - START
        ends = (o.ends for o in self.outages if stage in o.stages and o.begins <= now < o.ends)
        return max(ends, default=now) - now

    def switch(self):
        self.world.stop(*(stage for stage in STAGES if self.back_in(stage)))
        self.world.start(*(stage for stage in STAGES if not self.back_in(stage)))

    def play(self):
        world = self.world
        while self._agenda or len(world.finals()) < REQUESTS:
            moments = [world.next_timer, self._agenda and self._agenda[0][0]]
            world.now = min(filter(None, moments), default=None)
            assert world.now and world.now.year == START.year, "a request never ended"
            while self._agenda and self._agenda[0][0] <= world.now:
                heapq.heappop(self._agenda)[2]()
            while self.work():
                self.react()

    def work(self):
        """Read from any partition, or fire a timer. A worker's watermark lags, so timers do too."""
        world = self.world
        heads = {}
        for message in world.pending:
            if message.stage not in world.stopped:
                topic = "users" if message.stage == "intake" else message.topic
                heads.setdefault((message.stage, message.task, topic), message)
        if not heads or None in (topic for _, _, topic in heads) or self._scheduler.random() < 0.3:
            return world.turn()
        message = self._scheduler.choice(list(heads.values()))
        world.pending.remove(message)
        world.deliver(message)
        return True

    def react(self):
        world = self.world
        while world.jobs:
            self.carry_out(world.jobs.popleft())
        while world.questions:
            self.plan_answer(world.questions.popleft())
        for record in world.records["approvals"][self._cards_read :]:
            if record.event and record.event.approval_id not in self._shown:
                self._shown.add(record.event.approval_id)
                self.plan_decision(record.event)
        self._cards_read = len(world.records["approvals"])

    def plan_request(self, order):
        """The request's id is that of its order."""
        chance, window = self.chance(order), self.world.desk.timing.dedup_window
        arrives = chance.uniform(0, 15) * MINUTE
        envelope = {
            "request_id": order,
            "principal": AGENT,
            "text": f"Where is order {order}",
            "operation": chance.choice([*writes(order), None, None, None, None]),
        }
        if chance.random() < 0.2:
            cancel = {"command_id": f"ahead-{order}", "type": "cancel", "request_id": order}
            self.after(arrives, self.world.post, "commands", principal=AGENT, **cancel)
            arrives += window * chance.choice([0.1, 0.9, 1.1])
        if chance.random() < 0.15:
            envelope["deadline"] = START + arrives + chance.choice([3, 8, 30]) * MINUTE
            self.excused.add(order)
        self.after(arrives, self.world.post, "requests", **envelope)
        if chance.random() < 0.5:
            again = arrives + window * chance.uniform(0.1, 0.99)
            self.after(again, self.world.post, "requests", **envelope)

    def plan_answer(self, question):
        order = question.text.split()[-1]
        chance = self.next_chance(order, "question")
        if chance.random() < 0.1:
            return
        if isinstance(question, RouteQuestion):
            route = chance.choice(["lookup", "draft", "draft", "review"])
            stage, answer = "decision", route_answer(question, route)
        else:
            read = {"tool": READ_TOOL, "arguments": {"order_id": order}}
            calls = chance.sample([*writes(order), read], chance.choice([0, 1, 1, 2]))
            reply = chance.choice(["Sorry.", "Sorry.", ""])
            stage, answer = "draft", draft_answer(question, *calls, reply=reply)
        self.after(
            chance.uniform(0, 1.5) * MINUTE, self.answer, stage, order, answer, self.world.now
        )

    def answer(self, stage, order, answer, asked_at):
        if wait := self.back_in(stage):
            self.after(wait, self.answer, stage, order, answer, asked_at)
            return
        if self.world.now >= asked_at + self.world.desk.timing.queue_timeout:
            self.excused.add(order)
        self.world.answer(answer)

    def plan_decision(self, card):
        """One person decides, early, just in time, just too late or never."""
        order, chance = card.request_id, self.next_chance(card.request_id, "card")
        command = {
            "command_id": f"{order}-{self._turns[order, 'card']}",
            "principal": SUPERVISOR,
            "approval_id": card.approval_id,
        }
        if card.kind == "unknown_outcome":
            outcome = "succeeded" if self.world.ledger[card.dedup_key] else "failed"
            command |= {"type": "resolve", "outcome": outcome}
            self.after(chance.uniform(1, 9) * MINUTE, self.world.post, "commands", **command)
            return
        if chance.random() < 0.1:
            return
        agreements = [{"type": "approve"}] * 4
        if card.kind == "review":
            ways = [{"route": "draft"}, {"reply": "Done."}, {"operation": refund(3000, order)}]
            agreements = [{"type": "review", **way} for way in ways]
        cancel = {"type": "cancel", "principal": AGENT, "approval_id": None, "request_id": order}
        stranger = agreements[0] | {"principal": CUSTOMER}
        command |= chance.choice([*agreements, *agreements, {"type": "reject"}, cancel, stranger])
        left = max(card.expires_at - self.world.now, timedelta(0))
        delay = left * chance.choice([0.05, 0.3, 0.6, 0.999, 1, 1.2])
        self.after(delay, self.world.post, "commands", **command)
        if chance.random() < 0.3:
            again = min(delay, left) + self.world.desk.timing.dedup_window * chance.uniform(
                0.2, 0.99
            )
            self.after(again, self.world.post, "commands", **command)

    def carry_out(self, job):
        effect, ledger = job.effect, self.world.ledger
        key = effect.dedup_key
        fate = self.chance(key, job.attempt).choice(
            ["fine"] * 5 + ["refused", "down", "down", "lost", "reply lost"]
        )
        if job.action == "ask":
            status = "succeeded" if ledger[key] else "not_found"
        elif fate in ("fine", "reply lost"):
            assert effect.deadline is None or self.world.now <= effect.deadline
            keyed = effect.tool == READ_TOOL or (
                effect.tool == "refund_order" and self.honours_keys
            )
            ledger[key] = 1 if keyed else ledger[key] + 1
            status = "succeeded" if fate == "fine" else "unknown"
        else:
            status = {"refused": "failed", "down": "unsent", "lost": "unknown"}[fate]
        self.world.report(report_of(job, status, output={"item": "kettle", "status": "sent"}))

    def answers(self, order):
        """All that the request's senders were told, and what its target did, without the times."""
        world = self.world
        results = [result for result in world.results(order) if result.status != "duplicate"]
        return {
            "results": [
                (r.status, r.route, r.reply, _code(r), r.usage.chat_calls, _calls(r))
                for r in results
            ],
            "duplicates": len(world.results(order)) - len(results),
            "commands": {
                (answer.command_id, answer.type, answer.accepted, _code(answer))
                for answer in world.events("command-results")
                if order in answer.command_id
            },
            "ledger": [(e.dedup_key, world.ledger[e.dedup_key]) for e in world.writes(order)],
        }


def writes(order):
    amounts = (3000, 25_000, 30_000, 500_000)
    return [*(refund(amount, order) for amount in amounts), cancel_shipment(order)]


def _calls(result):
    return [(call.tool, call.verdict, call.outcome, _code(call)) for call in result.calls]


def _code(answer):
    return answer.reason and answer.reason.code
