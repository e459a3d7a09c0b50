"""A schema's `pattern` as two of Z3's regular expressions, with the truth between them.

Python parses the pattern, and the validator has an engine of its own. So only syntax that means
the same to both is read, and a class such as `\\d` may or may not hold what is not ASCII.
"""

import re
from functools import cache
from re import _parser  # type: ignore[attr-defined]  # Python has no public parser of patterns.
from typing import Any, NamedTuple

import z3

from tidegate.proving.terms import (
    ANY_TEXT,
    LAST_CHARACTER,
    STRING,
    Term,
    UntranslatedError,
    constant,
    joined,
)

_ESCAPE = r"\\[dDwWsSnrt!-/:;=?@\[-^`{-~]"
_COMMON_SYNTAX = re.compile(
    rf"""(?: {_ESCAPE} | \\[bB]
           | \[ \^?+ (?: (?!&&|--|~~) (?: {_ESCAPE} | [^\\\[\]] ) )++ \]
           | \{{ [0-9]{{1,4}} (?:,[0-9]{{0,4}})? \}}
           | \( (?: \?(?:[:=!]|<[=!]) | (?!\?) )
           | [^\\\[{{(] )*+""",
    re.VERBOSE,
)
_NOTHING = z3.Empty(z3.ReSort(STRING))
_ASCII = frozenset(range(128))
_CLASSES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"[ \t\n\r]"}
# Engines differ on whether these are white space.
_ODD_SPACES = frozenset(b"\x0b\x0c\x1c\x1d\x1e\x1f")

Ranges = list[tuple[int, int]]


class Bounds(NamedTuple):
    """All of `surely` matches the pattern, and nothing outside `at_most` does."""

    surely: Term
    at_most: Term


@cache
def bounds(pattern: str) -> Bounds:
    try:
        if _COMMON_SYNTAX.fullmatch(pattern):
            parsed = list(_parser.parse(pattern))
            return Bounds(*(_sequence(parsed, wide, True, True) for wide in (False, True)))
    except (re.error, UntranslatedError):
        pass
    return Bounds(_NOTHING, ANY_TEXT)


def _sequence(items: list[Any], wide: bool, first: bool, last: bool) -> Term:
    """`first` and `last`: the match starts or ends here, so any text may lie beyond."""
    if first and items and str(items[0][1]) == "AT_BEGINNING":
        items, first = items[1:], False
    if last and items and str(items[-1][1]) == "AT_END":
        items, last = items[:-1], False
    if not items:
        return ANY_TEXT if first or last else joined([])
    end = len(items) - 1
    return joined(
        [_item(item, wide, first and n == 0, last and n == end) for n, item in enumerate(items)]
    )


def _item(item: Any, wide: bool, first: bool, last: bool) -> Term:
    operator, body = str(item[0]), item[1]
    match operator:
        case "SUBPATTERN":
            return _sequence(list(body[3]), wide, first, last)
        case "BRANCH":
            return z3.Union([_sequence(list(each), wide, first, last) for each in body[1]])
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, inner = body[0], body[1], _sequence(list(body[2]), wide, False, False)
            if most == _parser.MAXREPEAT:
                middle = joined([_repeated(inner, least, least), z3.Star(inner)])
            else:
                middle = _repeated(inner, least, most)
        case "AT" | "ASSERT" | "ASSERT_NOT":  # These only rule matches out.
            middle = joined([]) if wide else _NOTHING
        case _:
            ranges = [
                z3.Range(constant(chr(low)), constant(chr(high)))
                for low, high in _characters(operator, body, wide)
            ]
            middle = z3.Union(ranges) if ranges else _NOTHING
    return joined([*[ANY_TEXT] * first, middle, *[ANY_TEXT] * last])


def _repeated(inner: Term, least: int, most: int) -> Term:
    return z3.Loop(inner, least, most) if most else joined([])  # To Z3, 0 is "no bound".


def _characters(operator: str, body: Any, wide: bool) -> Ranges:
    match operator:
        case "LITERAL" | "RANGE":
            low, high = (body, body) if operator == "LITERAL" else body
            if high >= LAST_CHARACTER:
                raise UntranslatedError("a character at the end of the solver's alphabet")
            return [(low, high)]
        case "NOT_LITERAL":
            return _others(_characters("LITERAL", body, wide))
        case "ANY":
            return _others([] if wide else [(10, 10), (13, 13), (0x2028, 0x2029)])
        case "IN" if str(body[0][0]) == "NEGATE":
            return _others(_characters("IN", body[1:], not wide))
        case "IN":
            return [each for kind, inner in body for each in _characters(str(kind), inner, wide)]
        case "CATEGORY" if "NOT_" in str(body):
            return _others(_characters(operator, str(body).replace("NOT_", ""), not wide))
        case "CATEGORY":
            name = str(body).removeprefix("CATEGORY_")
            codes = {code for code in _ASCII if re.match(_CLASSES[name], chr(code))}
            codes |= _ODD_SPACES if wide and name == "SPACE" else set()
            beyond = [(128, LAST_CHARACTER)] if wide else []
            return _others(_others([(code, code) for code in codes] + beyond))
    raise UntranslatedError(operator)


def _others(ranges: Ranges) -> Ranges:
    others, start = [], 0
    for low, high in [*sorted(ranges), (LAST_CHARACTER + 1, LAST_CHARACTER + 1)]:
        if start < low:
            others.append((start, low - 1))
        start = max(start, high + 1)
    return others
