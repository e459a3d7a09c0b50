"""A tool's reads and facts, as the desk states them."""

from collections.abc import Mapping
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from tidegate.core.desk.base import Identifier, Section, ValueType
from tidegate.core.desk.expressions import Expression

# What every expression sees, besides the reads. A read with `for_each` also sees `item`.
GIVEN = ("args", "principal", "now")
ITEM = "item"
MOST_READS = 16
MOST_FACTS = 64
_PRINCIPAL_FIELDS = ("id", "tenant", "roles", "attributes")
# The types that CEL's checker may find for a fact. Where it finds DYN, only the input tells.
_CEL_TYPES: dict[ValueType, tuple[str, ...]] = {
    "boolean": ("BOOL",),
    "integer": ("INT", "UINT"),
    "string": ("STRING",),
    "strings": ("LIST<STRING>", "LIST<DYN>"),
}


class Read(Section):
    """A call of a read-only tool. Each argument, and `for_each`, is an expression."""

    tool: Identifier
    arguments: dict[str, str] = {}
    for_each: str | None = None


class Fact(Section):
    type: ValueType
    value: str


def check_expressions(
    reads: Mapping[str, Read], facts: Mapping[str, Fact], schema: dict[str, Any]
) -> None:
    """Compile them all. A read may use the reads above it, and a fact any read."""
    seen = list(GIVEN)
    for name, read in reads.items():
        if name in (*GIVEN, ITEM) or not _is_a_name(name):
            refuse(("reads", name), f"expressions have another use for the name {name}: rename it")
        if read.for_each is not None:
            place = ("reads", name, "for_each")
            kind = _compiled(place, read.for_each, seen, schema).type_name
            if kind != "DYN" and not kind.startswith("LIST"):
                refuse(place, f"it must give a list, and gives {kind.lower()}")
        visible = seen if read.for_each is None else [*seen, ITEM]
        for argument, text in read.arguments.items():
            _compiled(("reads", name, "arguments", argument), text, visible, schema)
        seen.append(name)
    for name, fact in facts.items():
        kind = _compiled(("facts", name, "value"), fact.value, seen, schema).type_name
        if kind not in ("DYN", *_CEL_TYPES[fact.type]):
            advice = ". For money, use minor_units(AMOUNT, DIGITS)" if kind == "DOUBLE" else ""
            message = f"it gives {kind.lower()}, and the fact's type is {fact.type}{advice}"
            refuse(("facts", name, "value"), message)


def refuse(place: tuple[str, ...], message: str) -> NoReturn:
    """Raised in a section's validator, it names this place inside the section, and so its line."""
    mistake = PydanticCustomError("mistake", "{message}", {"message": message})
    details = InitErrorDetails(type=mistake, loc=place, input="")
    raise ValidationError.from_exception_data("desk", [details], hide_input=True)


def _is_a_name(name: str) -> bool:
    """CEL keeps words such as `in`, `null` and `true` for itself."""
    try:
        return Expression(name, [name]).type_name == "DYN"
    except ValueError:
        return False


def _compiled(
    place: tuple[str, ...], text: str, variables: list[str], schema: dict[str, Any]
) -> Expression:
    try:
        expression = Expression(text, variables)
    except ValueError as error:
        refuse(place, str(error))
    # `has(args.misspelt)` would be false for ever, and a rule on that fact would never match.
    for variable, fields in (("args", schema["properties"]), ("principal", _PRINCIPAL_FIELDS)):
        if unknown := expression.fields_of(variable) - set(fields):
            refuse(place, f"there is no {variable}.{min(unknown)}. There are: {', '.join(fields)}")
    return expression
