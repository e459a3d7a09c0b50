from decimal import Decimal

import pytest

from tidegate.decisions import Call, FailureKind, Usage
from tidegate.models.prices import Prices
from tidegate.settings.prices import Price

TOKENS = Usage(100_000, 10_000)


def call(provider, api, model, usage, failure=None):
    rest = {"chat": False, "hosted": True, "questions": (), "seconds": 0, "failure": failure}
    return Call(provider=provider, api=api, model=model, usage=usage, **rest)


@pytest.mark.parametrize(
    ("made", "cost"),
    [
        (call("openai", "chat", "gpt-6-luna", TOKENS), "0.015"),
        (call("openai", "decisions", "gpt-6-luna", TOKENS), "0.01"),
        (call("openai", "chat", "gpt-6-luna", Usage(100_000, 0, 50_000, 40_000)), "0.0065"),
        (call("openai", "chat", "gpt-4o-2024-08-06", TOKENS), "0.35"),
        (call("openai", "chat", "gpt-4o-2024-05-13", TOKENS), "0.65"),
        (call("local", "chat", "SmolLM2-360M-Instruct", Usage()), "0"),
        (call("openai", "chat", "gpt-6-luna", Usage(), FailureKind.CAPACITY), "0"),
        (call("openai", "chat", "gpt-6-luna", Usage(), FailureKind.TIMEOUT), None),
        (call("openai", "chat", "gpt-6-luna", Usage()), None),
        (call("openai", "chat", "gpt-6-luna", Usage(300_000, 1)), None),
        (call("typesafe", "systemone", "jev-1.16.0", TOKENS), None),
        (call("127.0.0.1", "chat", "gpt-6-luna", TOKENS), None),
    ],
)
def test_cost(made, cost):
    assert Prices().cost(made) == (cost and Decimal(cost))


def test_settings_win_over_the_snapshot():
    prices = Prices([Price(provider="openai", model="gpt-6*", input=1, output=0)])
    assert prices.cost(call("openai", "chat", "gpt-6-luna", TOKENS)) == Decimal("0.1")
