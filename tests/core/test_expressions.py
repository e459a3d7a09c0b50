from datetime import UTC, datetime

import pytest

from tidegate.core.desk.expressions import Expression, ExpressionError


def value(text, **values):
    return Expression(text, ["args", "now", "order"]).evaluate(values)


@pytest.mark.parametrize(
    ("amount", "digits", "units"),
    [(19.99, 2, 1999), ("19.99", 2, 1999), (20, 2, 2000), ("-0.10", 2, -10), (1e3, 0, 1000)],
)
def test_minor_units_are_exact(amount, digits, units):
    assert value(f"minor_units(args, {digits})", args=amount) == units


@pytest.mark.parametrize(
    "amount", [19.999, "19.991", "1,000", "1e2", " 5", "NaN", 0.1 + 0.2, 1e17, 2**62, None, True]
)
def test_what_is_not_an_exact_amount_is_an_error(amount):
    with pytest.raises(ExpressionError):
        value("minor_units(args, 2)", args=amount)


def test_the_extensions_and_the_clock_are_there():
    text = """cel.bind(n, math.greatest(args.?a.orValue(1), 2),
        {"n": lists.range(n), "s": "A".lowerAscii(), "h": now.getHours("Europe/Berlin")})"""
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    assert value(text, args={}, now=noon) == {"n": [0, 1], "s": "a", "h": 13}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("order.total", {"order": None}),
        ("order.total", {}),
        ('args.s == "ok"', {"args": {"s": "ok\x00 or not"}}),
        ("args.map(a, args.map(b, 1))", {"args": list(range(200))}),
        ("[1, args.x]", {"args": {}}),
        ("args / 0.0", {"args": 1.0}),
    ],
)
def test_a_failure_is_an_error_that_quotes_nothing(text, values):
    with pytest.raises(ExpressionError, match=r"^$"):
        value(text, **values)


def test_text_that_only_looks_like_a_nul_is_text():
    assert value("args", args=r"C:\u0000") == r"C:\u0000"


def test_a_mistake_is_found_when_it_is_compiled():
    with pytest.raises(ValueError, match=r"column 9: undeclared reference to 'ordr.*args, now"):
        value("1 + ordr.total")


def test_it_knows_what_it_uses():
    expression = Expression(
        'args.now > 1 ?order.a : args.size() + size("now")', ["args", "now", "order"]
    )
    assert (expression.uses, expression.fields_of("args")) == ({"args", "order"}, {"now"})
