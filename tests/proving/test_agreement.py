"""The translation against the gateway, on random policies and calls."""

import operator
import re
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from random import Random

import pytest

from tests.proving import generating
from tests.proving.pinning import call_is
from tests.support.world import START
from tidegate.core.gateway import Gateway
from tidegate.core.policy import Policy
from tidegate.core.policy.cases import Case, input_of
from tidegate.core.stage import Task
from tidegate.errors import InputError
from tidegate.events import Identity, keys
from tidegate.events.calls import Reading, ToolCall
from tidegate.proving import expressions, values
from tidegate.proving.calls import Call
from tidegate.proving.terms import TRUE, all_of, both, implies, negated
from tidegate.proving.verdicts import Verdicts

SEEDS = range(3)
POLICIES_EACH, CALLS_EACH = 4, 4


@dataclass
class Totals:
    """A gateway's state."""

    stored: dict[str, bytes]
    task = Task("gateway", 0, 1)

    def get(self, key):
        return self.stored.get(key)


def real_verdict(policy, case):
    """What the gateway stage itself does with the call: only an ALLOW reaches the outbox."""
    who = Identity(**case.principal.model_dump())
    if case.command:
        may = policy.may(who, case.command, kind=case.kind, tool=case.tool, own=case.own)
        return "ALLOW" if may else "DENY"
    counters = policy.counters(input_of(policy, case, START))
    state = Totals({f"total:{c.key}": str(case.totals[c.limit]).encode() for c in counters})
    later = START + timedelta(hours=1)
    call = ToolCall(
        request_id="r",
        requester=who,
        tool=case.tool,
        arguments=case.arguments,
        dedup_key=keys.dedup_key(who.tenant, who.id, "r", case.tool, case.arguments, None),
        partition_key=policy.partition_key(case.tool, who, case.arguments),
        submission=1,
        origin=case.origin,
        reading=Reading(facts=case.facts, policy_hash=policy.hash, at=START, fresh_until=later),
        trace="",
    )
    records = Gateway(generating.DESK, policy).step(state, call, START).records
    sent = {record.topic: record.event for record in records}
    return "ALLOW" if "outbox" in sent else sent["verdicts"].ruling


def policy_of(random, command):
    while True:
        try:
            rules = generating.rules(random, command=command)
            return Policy.of(generating.DESK, {"rules.cedar": rules})
        except InputError as error:
            if "impossible" not in str(error) and "never matches" not in str(error):
                raise


def same_rules_match(verdicts, case):
    """A verdict hides most of its rules. The gateway reports on each observed rule by itself."""
    policy = verdicts.policy
    # Cedar cannot hold such a number. If only an observed rule reads it, every observed rule fails
    # and the verdict stands, which the caller still compares.
    if case.command or re.search(rf"(?<!-){2**63}", str(case.arguments)):
        return TRUE
    matched, broken = policy.observe(input_of(policy, case, START))
    results = {name: verdicts.evaluate(policy.rules.parsed[name]) for name in policy.rules.observed}
    same = [
        both(value == (name in matched), fails == (name in broken))
        for name, (value, fails) in sorted(results.items())
    ]
    return implies(verdicts.admitted, all_of(same))


def comparisons(seeds):
    """For each call: the gateway's verdict under each policy, and whether the formulas agree."""
    for seed in seeds:
        random, command = Random(seed), seed % 5 == 2
        call = Call("command:approve" if command else "pay", 60)
        policies = [Verdicts(call, policy_of(random, command)) for _ in range(POLICIES_EACH)]
        for _ in range(CALLS_EACH):
            case = Case(
                name=f"seed {seed}", expect="DENY", **generating.call(random, command=command)
            )
            real = {each: real_verdict(each.policy, case) for each in policies}
            agree = all_of(
                both(each.gives()[real[each]], same_rules_match(each, case)) for each in real
            )
            this = call_is(call, policies[0].policy, case)
            # The first keeps proofs true. The second shows that nothing was left unknown.
            agrees = not call.space.is_impossible(both(this, agree))
            agrees = agrees and call.space.is_impossible(both(this, negated(agree)))
            yield list(real.values()), None if agrees else case


@pytest.mark.parametrize("seeds", [SEEDS, pytest.param(range(3, 20), marks=pytest.mark.heavy)])
def test_the_translation_gives_the_gateways_verdict_and_no_other(seeds):
    verdicts, differences = zip(*comparisons(seeds), strict=True)
    assert [each for each in differences if each] == []
    counts = Counter(chain(*verdicts))
    assert min(counts[ruling] for ruling in ("DENY", "ASK", "ALLOW")) >= 5


@pytest.mark.parametrize(
    "plant",
    [
        lambda patch: patch.setattr(expressions, "in_64_bits", lambda _: TRUE),
        lambda patch: patch.setitem(expressions._ARITHMETIC, "-", operator.add),
        lambda patch: patch.setitem(expressions._OF_SETS, "containsAll", values.contains_any),
    ],
    ids=["no overflow", "plus for minus", "any for all"],
)
def test_a_planted_mistake_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    assert any(difference for _, difference in comparisons(SEEDS))
