"""A desk's CEL expressions: compiled when the desk loads, and evaluated on plain JSON.

CEL has no loops but its macros, and the library stops an evaluation after 10,000 of their steps.
"""

import re
from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

import orjson

MOST_CHARACTERS = 8192
_MOST_DIGITS = 18
_AMOUNT = re.compile(r"[+-]?[0-9]{1,30}(\.[0-9]{1,30})?")
_PLACE = re.compile(r"ERROR: <input>:(\d+):(\d+): (.*)")
_LITERAL = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//[^\n]*""")
# A float holds 15 decimal digits for certain. With more, it may not be the number that was sent.
_FLOAT_DIGITS = 15


class ExpressionError(Exception):
    """An expression failed on this input. It has no message, since CEL's would quote the input."""


class Expression:
    """`variables` are the names that it may use. A mistake in the text raises `ValueError`."""

    def __init__(self, text: str, variables: Collection[str]) -> None:
        if len(text) > MOST_CHARACTERS:
            raise ValueError(f"an expression may have {MOST_CHARACTERS:,} characters at most")
        self.text = text
        self._code = _LITERAL.sub('""', text)
        self.uses = frozenset(name for name in variables if self._names(name))
        try:
            self._compiled = _environment(self.uses).compile(text)
        except RuntimeError as error:
            raise ValueError(_explained(str(error), variables)) from None

    @property
    def type_name(self) -> str:
        """CEL's name for what it gives, such as INT or LIST<STRING>. DYN: only the input tells."""
        return str(self._compiled.return_type().name())

    def fields_of(self, variable: str) -> set[str]:
        """The fields that it names, such as `order_id` in `args.order_id` or `args["order_id"]`."""
        start = rf"(?<![\w.]){variable}\s*"
        dotted = re.findall(rf"{start}\.\??\s*(\w+)\b(?!\s*\()", self._code)
        # Literals are matched too, so that nothing inside one counts.
        index = rf"""{start}\[\??\s*["']([\w-]+)["']\s*\]|{_LITERAL.pattern}"""
        return {*dotted, *filter(None, re.findall(index, self.text))}

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Its value as JSON. A variable that `values` lacks is an error where it is needed."""
        data = {name: values[name] for name in self.uses if name in values}
        # The library cuts a string short at a NUL, so "ok\0 or not" would equal "ok".
        if _holds_nul(data):
            raise ExpressionError
        try:
            result = self._compiled.eval(data=data)
            if result.type().name() == "ERROR":
                raise ExpressionError
            return _as_json(result.plain_value())
        except (RuntimeError, ValueError, TypeError, OverflowError):
            raise ExpressionError from None

    def _names(self, variable: str) -> bool:
        return re.search(rf"(?<![\w.?]){variable}\b|(?<!\.)\?{variable}\b", self._code) is not None


def minor_units(amount: float | int | str, digits: int) -> int:
    """19.99 or "19.99" with 2 digits is exactly 1999. An amount with more digits is an error."""
    if not 0 <= digits <= _MOST_DIGITS or (
        isinstance(amount, str) and not _AMOUNT.fullmatch(amount)
    ):
        raise ValueError("not an amount")
    exact = Decimal(str(amount))
    if isinstance(amount, float) and len(exact.normalize().as_tuple().digits) > _FLOAT_DIGITS:
        raise ValueError("too many digits")
    numerator, denominator = exact.as_integer_ratio()
    units, rest = divmod(numerator * 10**digits, denominator)
    if rest or abs(units) >= 2**63:
        raise ValueError("too many digits")
    return int(units)


@lru_cache(256)
def _environment(variables: frozenset[str]) -> Any:
    # Only a desk that has expressions pays for loading the library.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

    types = cel.Type
    overloads = [
        cel.Overload(f"minor_units_{kind.name()}", types.INT, [kind, types.INT], impl=minor_units)
        for kind in (types.DOUBLE, types.INT, types.STRING)
    ]
    return cel.NewEnv(
        variables={name: types.TIMESTAMP if name == "now" else types.DYN for name in variables},
        functions=[cel.FunctionDecl("minor_units", overloads)],
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )


def _explained(message: str, variables: Collection[str]) -> str:
    if not (found := _PLACE.search(message)):
        return f"the expression is not valid CEL: {message.splitlines()[0]}"
    line, column, problem = found.groups()
    problem = problem.removesuffix(" (in container '')")
    place = f"column {column}" if line == "1" else f"its line {line}, column {column}"
    known = f". It may use: {', '.join(variables)}" if problem.startswith("undeclared") else ""
    return f"the expression has a mistake at {place}: {problem}{known}"


def _holds_nul(value: Any) -> bool:
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError:
        raise ExpressionError from None
    return b"\\u0000" in text and b"\\u0000" in text.replace(b"\\\\", b"")


def _as_json(value: Any) -> Any:
    match value:
        case None | bool() | int() | str():
            return value
        case float() if abs(value) < float("inf"):
            return value
        case list():
            return [_as_json(item) for item in value]
        case dict() if all(isinstance(name, str) for name in value):
            return {name: _as_json(item) for name, item in value.items()}
        case datetime():
            return value.isoformat().replace("+00:00", "Z")
    raise ExpressionError
