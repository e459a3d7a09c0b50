"""Questions declared as the fields of a pydantic model, which comes back filled in."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum
from types import NoneType, UnionType
from typing import Any, Generic, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from tidegate.decisions.answers import Failure, Response
from tidegate.errors import InputError
from tidegate.settings.questions import Choice, Question, Scale, YesNo

Form = TypeVar("Form", bound=BaseModel)


@dataclass(frozen=True)
class Filled(Generic[Form]):
    value: Form | None
    """None if the question of a field that does not allow None failed."""
    response: Response
    """The probabilities and failures, by field name."""


@dataclass(frozen=True)
class _Blank:
    question: Question
    values: Mapping[Any, Any]
    """From an answer's value to the field's."""
    optional: bool


def questions_of(form: type[BaseModel]) -> dict[str, Question]:
    """The questions that a model's fields stand for."""
    return {name: blank.question for name, blank in _blanks(form).items()}


def fill_in(form: type[Form], response: Response) -> Filled[Form]:
    fields = {}
    for name, blank in _blanks(form).items():
        answer = response[name]
        if not isinstance(answer, Failure):
            fields[name] = blank.values[answer.value]
        elif blank.optional:
            fields[name] = None
        else:
            # Even when the field has a default, which would pass for an answer.
            return Filled(None, response)
    return Filled(form.model_validate(fields, by_name=True, by_alias=False), response)


def _blanks(form: type[BaseModel]) -> dict[str, _Blank]:
    blanks = {}
    for name, field in form.model_fields.items():
        try:
            blanks[name] = _blank(field)
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise InputError(f"{form.__name__}.{name} makes no question: {problem}.") from None
        except InputError as error:
            raise InputError(f"{form.__name__}.{name} {error}") from None
    return blanks


def _blank(field: FieldInfo) -> _Blank:
    if not field.description:
        raise InputError('needs its question, as Field(description="...").')
    asked = field.description
    kind, optional = _without_none(field.annotation)
    if kind is bool:
        return _Blank(YesNo(instructions=asked), {True: True, False: False}, optional)
    if isinstance(kind, type) and issubclass(kind, IntEnum):
        members = sorted(kind)
        levels = tuple(member.name.lower().replace("_", " ") for member in members)
        return _Blank(Scale(instructions=asked, levels=levels), dict(enumerate(members)), optional)
    if isinstance(kind, type) and issubclass(kind, Enum):
        named = {member.name.lower(): member for member in kind}
        if len(named) < len(kind):
            raise InputError("has members whose names differ only by case. Rename one.")
        options = {name: _description(member) for name, member in named.items()}
        return _Blank(Choice(instructions=asked, options=options), named, optional)
    if get_origin(kind) is Literal and all(isinstance(each, str) for each in get_args(kind)):
        names = get_args(kind)
        question = Choice(instructions=asked, options=dict.fromkeys(names))
        return _Blank(question, {name: name for name in names}, optional)
    raise InputError("must be a bool, an Enum or a Literal of strings.")


def _without_none(annotation: Any) -> tuple[Any, bool]:
    if get_origin(annotation) in (Union, UnionType):
        others = [each for each in get_args(annotation) if each is not NoneType]
        if len(others) == 1:
            return others[0], True
    return annotation, False


def _description(member: Enum) -> str | None:
    described = isinstance(member.value, str) and member.value.lower() != member.name.lower()
    return member.value if described else None
