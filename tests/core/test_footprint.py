"""An answer that is used again must be the one that Cedar would give."""

import json
from random import Random

import cedarpy
import pytest

from tests.proving import generating
from tidegate.core.policy.cedar import Question, RuleSet
from tidegate.events import Identity

TOOL = {"type": "Tool", "id": "pay"}


def parsed(text):
    return json.loads(cedarpy.policies_to_json_str(text))["staticPolicies"]


def rule_set(condition, scope="principal"):
    return RuleSet(parsed(f"permit ({scope}, action, resource) when {{ {condition} }};"))


def question(who="a", roles=(), **args):
    return Question(Identity(id=who, roles=list(roles)), "pay", TOOL, {"args": args})


def random_question(random):
    call = generating.call(random, command=False)
    who = call["principal"]
    who["attributes"] = {name: v for name, v in who["attributes"].items() if v is not None}
    args = {name: value for name, value in call["arguments"].items() if value is not None}
    context = {"args": args} | {name: call[name] for name in ("totals", "facts", "origin")}
    return Question(Identity(**who), "pay", TOOL, context)


@pytest.fixture
def asked(monkeypatch):
    requests, real = [], cedarpy.is_authorized
    monkeypatch.setattr(cedarpy, "is_authorized", lambda *a: requests.append(a) or real(*a))
    return requests


@pytest.mark.parametrize("seed", range(3))
def test_random_rules_match_as_cedar_says(seed, asked):
    random, pairs = Random(seed), 0
    questions = [random_question(random) for _ in range(80)]
    for _ in range(3):
        for name, rule in parsed(generating.rules(random, command=False)).items():
            rules = RuleSet({name: rule})
            assert list(map(rules.evaluate, questions)) == list(map(rules.ask_cedar, questions))
            pairs += len(questions)
    assert 2 * pairs - len(asked) > pairs / 10, "too few answers were reused to prove anything"


@pytest.mark.parametrize("sign", ["<", "<=", ">", ">=", "==", "!="])
@pytest.mark.parametrize("form", ["context.args.n {} 5", "5 {} context.args.n"])
def test_a_number_counts_by_its_place_among_the_constants(form, sign, asked):
    rules = rule_set(f"context.args has n && {form.format(sign)}")
    questions = [question(who=str(n), n=n) for n in range(-20, 20)]
    answers = list(map(rules.evaluate, questions))
    assert len(asked) == 3
    assert answers == list(map(rules.ask_cedar, questions))


@pytest.mark.parametrize(
    ("rules", "one", "other"),
    [
        (rule_set("true", 'principal == User::"a"'), question("a"), question("b")),
        (rule_set('principal == User::"a"'), question("a"), question("b")),
        (rule_set('User::"a".roles.isEmpty()'), question("a"), question("a", ["x"])),
        (rule_set('User::"a" has roles'), question("a"), question("b")),
        (rule_set("context.args has n"), question(n=1), question()),
        (rule_set("context has args.n"), question(n=1), question()),
        (rule_set("context.args == {n: 1}"), question(n=1), question(n=2)),
        (rule_set("context.args.n == 1"), question(n=1), question(n=True)),
        (rule_set("context.args.n > 0 && context.args.n + 1 < 3"), question(n=1), question(n=2)),
        (rule_set("context.args.n < context.args.m"), question(n=1, m=2), question(n=1, m=1)),
        (rule_set("context.args.n > 0"), question(n=1), question(n=2**63)),
        (rule_set("true"), question(), question(unread=2**63)),
        (rule_set("true"), question(), question(unread=[None])),
        (rule_set("true"), question(), question(unread={"__expr": "1"})),
    ],
)
def test_calls_that_cedar_tells_apart_share_no_answer(rules, one, other):
    assert rules.evaluate(one).matched
    assert not rules.evaluate(other).matched


@pytest.mark.parametrize("condition", ["true", "context.args has odd || true"])
@pytest.mark.parametrize("odd", ["\ud800", json.loads("[" * 200 + "]" * 200)], ids=["text", "deep"])
def test_a_call_that_cedar_cannot_take_is_denied_and_denies_no_other(condition, odd):
    rules = rule_set(condition)
    assert rules.evaluate(question(odd=odd)).broken
    assert rules.evaluate(question(odd="plain")) == (("policy0",), False)
