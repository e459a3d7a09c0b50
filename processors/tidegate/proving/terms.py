"""Z3's terms, to and from Python's values."""

import ctypes
from collections.abc import Iterable
from typing import Any

import z3

Term = Any  # Z3 has no type annotations.

TRUE, FALSE = z3.BoolVal(True), z3.BoolVal(False)
STRING, INTEGER, BOOLEAN = z3.StringSort(), z3.IntSort(), z3.BoolSort()
LAST_CHARACTER = 0x2FFFF  # Z3's alphabet ends before Unicode does.
SMALLEST, LARGEST = -(2**63), 2**63 - 1
ANY_TEXT = z3.Full(z3.ReSort(STRING))


class UntranslatedError(Exception):
    """Names something that has no formula. Whoever catches it puts an unknown in its place."""


def constant(value: str | int | bool) -> Term:
    if isinstance(value, bool):
        return TRUE if value else FALSE
    if isinstance(value, int):
        return z3.IntVal(value)
    if any(ord(char) > LAST_CHARACTER for char in value):
        raise UntranslatedError("a character above U+2FFFF")
    # Z3 would read a backslash in the text as the start of an escape.
    return z3.StringVal(value.replace("\\", "\\u{5c}"))


def value_of(model: z3.ModelRef, term: Term) -> Any:
    value = model.eval(term, model_completion=True)
    if z3.is_bool(value):
        return z3.is_true(value)
    if z3.is_int(value):
        return value.as_long()
    if z3.is_real(value):
        return float(value.as_fraction())
    # Z3 can leave a string of its model as a sum of parts, or as a part that is repeated.
    if z3.is_app_of(value, z3.Z3_OP_SEQ_CONCAT):
        return "".join(value_of(model, part) for part in value.children())
    if value.decl().name() == "str.power":
        return value_of(model, value.arg(0)) * value_of(model, value.arg(1))
    # `as_string` gives escapes, which cannot be told from text that looks like them.
    length = z3.Z3_get_string_length(value.ctx_ref(), value.as_ast())
    codes = (ctypes.c_uint * length)()
    z3.Z3_get_string_contents(value.ctx_ref(), value.as_ast(), length, codes)
    return "".join(map(chr, codes))


def all_of(terms: Iterable[Term]) -> Term:
    kept = [term for term in terms if term is not TRUE]
    if any(term is FALSE for term in kept):
        return FALSE
    return z3.And(kept) if len(kept) > 1 else kept[0] if kept else TRUE


def any_of(terms: Iterable[Term]) -> Term:
    kept = [term for term in terms if term is not FALSE]
    if any(term is TRUE for term in kept):
        return TRUE
    return z3.Or(kept) if len(kept) > 1 else kept[0] if kept else FALSE


def both(*terms: Term) -> Term:
    return all_of(terms)


def either(*terms: Term) -> Term:
    return any_of(terms)


def negated(term: Term) -> Term:
    return FALSE if term is TRUE else TRUE if term is FALSE else z3.Not(term)


def implies(condition: Term, consequence: Term) -> Term:
    return either(negated(condition), consequence)


def in_64_bits(number: Term) -> Term:
    return z3.And(number >= SMALLEST, number <= LARGEST)


def joined(parts: list[Term]) -> Term:
    """Regular expressions, one after the other."""
    return z3.Concat(parts) if len(parts) > 1 else parts[0] if parts else z3.Re("")
