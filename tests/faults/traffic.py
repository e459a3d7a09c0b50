"""Seeded users: agents who send requests, and supervisors who work the inbox.

No two requests have the same order and amount. So a row of the shop's ledger names its request
with no help from a key that Tidegate made.
"""

import heapq
import itertools
import time
from datetime import UTC, datetime, timedelta
from random import Random

from tests.support.pipeline import SUPERVISOR, SUPPORT, operation
from tidegate.local.shop.store import find_order

LIMIT_CENTS = 10_000
CEILING_CENTS = 100_000
_SECOND_SUPERVISOR = {"id": "sup-2", "roles": ["supervisor"]}
_KINDS = {"small": 34, "crowded": 26, "greedy": 10, "large": 3, "forbidden": 2, "shipment": 25}


class Traffic:
    """`requests` and `commands` hold all that was sent, by id.

    `written_at` has, for each command, a time by which Kafka had it.
    """

    def __init__(self, pipeline, shop, seed):
        self.requests, self.commands = {}, {}
        self.duplicates = 0
        self.written_at = {}
        self.supervisors_are_away = False
        self._pipeline, self._shop, self._seed = pipeline, shop, seed
        self._random = Random(f"{seed} traffic")
        self._orders = itertools.count(100_000)
        self._shares = {"crowded": [], "greedy": []}
        self._greedy_orders = set()
        self._due = []
        self._serial = itertools.count()
        self._cards_read = 0

    @property
    def is_quiet(self):
        return not self._due and self._cards_read == len(self._pipeline.records("approvals"))

    @property
    def unread_approvals(self):
        cards = (seen.event for seen in self._pipeline.records("approvals")[self._cards_read :])
        return sum(card.kind == "tool_call" and card.state == "pending" for card in cards if card)

    def request(self, kind, delay=0):
        random = self._random
        if kind in self._shares:
            self._shares[kind] = self._shares[kind] or self._share_an_order(kind)
            order, amount = self._shares[kind].pop()
        else:
            amounts = {"large": LIMIT_CENTS + 1, "forbidden": CEILING_CENTS + 1}
            order, amount = next(self._orders), amounts.get(kind, random.randint(1, LIMIT_CENTS))
        request_id = f"r-{len(self.requests)}"
        agent = {"id": f"agent-{random.randrange(40)}", "roles": ["support"]}
        if kind == "shipment":
            envelope = operation(request_id, "cancel_shipment", agent, order_id=str(order))
        else:
            arguments = {"order_id": str(order), "amount_cents": amount}
            envelope = operation(request_id, "refund_order", agent, **arguments)
        self.requests[request_id] = envelope
        self._later(delay, "requests", envelope)
        return envelope

    def duplicate(self, envelope, delay=0):
        self.duplicates += 1
        self._later(delay, "requests", envelope)

    def anything(self):
        """One request of the mix, perhaps with a deadline, a duplicate or a cancel."""
        random = self._random
        (kind,) = random.choices(list(_KINDS), list(_KINDS.values()))
        envelope = self.request(kind, 0.05)
        if random.random() < 0.05:
            deadline = datetime.now(UTC) + timedelta(seconds=random.uniform(0.1, 10))
            envelope["deadline"] = deadline.isoformat()
        if random.random() < 0.15:
            self.duplicate(envelope, random.choice([0.05, 0.2, 3]))
        if random.random() < 0.08:
            # Ahead of its request, on its heels, or well after it.
            delay = random.choice([0, 0.06, 0.1, 0.15, 2])
            self._command(delay, "cancel", envelope["principal"], request_id=envelope["request_id"])

    def tick(self):
        """Read the inbox, and send what is due."""
        cards = self._pipeline.records("approvals")
        self._pipeline.read(0.02)
        fresh = [] if self.supervisors_are_away else cards[self._cards_read :]
        self._cards_read += len(fresh)
        for card in (seen.event for seen in fresh if seen.event):
            if card.state == "pending":
                self._decide(card, Random(f"{self._seed} {card.request_id} {card.kind}"))
        due = {"requests": [], "commands": []}
        while self._due and self._due[0][0] <= time.monotonic():
            _, serial, topic, value = heapq.heappop(self._due)
            due[topic].append(value)
        for topic, values in due.items():
            if values:
                partition = serial % self._pipeline.topics.partitions
                self._pipeline.publish(topic, *values, partition=partition)
        for command in due["commands"]:
            self.written_at.setdefault(command["command_id"], time.time())

    def _share_an_order(self, kind):
        """Three of eight `crowded` refunds fit the limit. Two of four `greedy` fit the total."""
        order = next(self._orders)
        if kind == "crowded":
            return [(order, 3000 + n) for n in range(8)]
        self._greedy_orders.add(str(order))
        third = find_order(str(order))["total_cents"] // 3
        return [(order, third + n) for n in range(1, 5)]

    def _decide(self, card, random):
        """Some cards get two decisions at once, and some get none."""
        about, luck = {"approval_id": card.approval_id}, random.random()
        if card.kind == "unknown_outcome":
            if luck < 0.85:
                kind = "refund" if card.tool == "refund_order" else card.tool
                outcome = "succeeded" if self._shop.find(kind, card.dedup_key) else "failed"
                self._command(0, "resolve", SUPERVISOR, outcome=outcome, **about)
            return
        if card.arguments["order_id"] in self._greedy_orders:
            luck /= 4  # All are approved, so that only the order's total stands in their way.
        if luck < 0.5:
            self._command(0, "approve", SUPERVISOR, **about)
        if luck < 0.15:
            self._command(0, "approve", _SECOND_SUPERVISOR, **about)
        if 0.45 < luck < 0.6:
            self._command(0, "reject", _SECOND_SUPERVISOR, **about)
        if 0.6 < luck < 0.7:
            self._command(0, "approve", SUPPORT, **about)  # who lacks the role

    def _command(self, delay, type, principal, **fields):
        command_id = f"c-{len(self.commands)}"
        command = {"command_id": command_id, "type": type, "principal": principal} | fields
        self.commands[command_id] = command
        self._later(delay, "commands", command)
        if len(self.commands) % 10 == 0:
            self._later(delay + 0.1, "commands", command)

    def _later(self, delay, topic, value):
        heapq.heappush(self._due, (time.monotonic() + delay, next(self._serial), topic, value))
