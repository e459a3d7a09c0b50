"""A target's expressions: those that build a request, and those that say what a reply means."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from tidegate.core.desk.base import Section
from tidegate.core.desk.expressions import Expression, ExpressionError

_OF_THE_CALL = ("args", "principal", "key")


@lru_cache(4096)
def of_request(text: str) -> Expression:
    return Expression(text, _OF_THE_CALL)


@lru_cache(4096)
def of_reply(text: str) -> Expression:
    return Expression(text, ("reply", *_OF_THE_CALL))


def _value(text: str) -> str:
    of_request(text)
    return text


def _fields(text: str) -> str:
    if not of_request(text).type_name.startswith(("MAP", "DYN")):
        raise ValueError("""must give a map, such as '{"name": args.name}'""")
    return text


def _condition(text: str) -> str:
    if of_reply(text).type_name not in ("BOOL", "DYN"):
        raise ValueError("must be a condition, such as reply.status == 200")
    return text


Value = Annotated[str, AfterValidator(_value)]
Fields = Annotated[str, AfterValidator(_fields)]
Condition = Annotated[str, AfterValidator(_condition)]


class Conditions(Section):
    """What a reply means. `retry`: the target did nothing, and may be tried again."""

    succeeded: Condition | None = None
    pending: Condition | None = None
    failed: Condition | None = None
    retry: Condition | None = None
    not_found: Condition | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not any(self.expressions()):
            raise ValueError("give at least one condition, such as succeeded")
        return self

    def expressions(self) -> Iterator[tuple[str, Expression]]:
        return ((meaning, of_reply(text)) for meaning, text in self if text)

    def met_by(self, values: Mapping[str, Any]) -> list[str]:
        """A condition that fails, as on a field that this reply lacks, is not met."""
        return [meaning for meaning, each in self.expressions() if _holds(each, values)]


def _holds(condition: Expression, values: Mapping[str, Any]) -> bool:
    try:
        return condition.evaluate(values) is True
    except ExpressionError:
        return False
