"""What is asked, and the limits that hold for every provider."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tidegate.errors import InputError
from tidegate.events.keys import nests_within
from tidegate.settings.questions import Choice, Question, Scale, YesNo

MAX_QUESTIONS = 64
MAX_INPUT_CHARACTERS = 262_144
MAX_NESTING = 32
IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")

Input = str | Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Image:
    """An image file's bytes. There is no URL form, so no provider is ever asked to fetch one."""

    data: bytes = field(repr=False)
    media_type: str = "image/png"

    def __post_init__(self) -> None:
        if self.media_type not in IMAGE_TYPES:
            raise InputError(f"An image's media_type must be one of {', '.join(IMAGE_TYPES)}.")
        if not isinstance(self.data, bytes) or not self.data:
            raise InputError("An image's data must be the bytes of the image file.")

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True, repr=False)
class Request:
    """Named questions about one input. Making one that is past a limit raises `InputError`."""

    input: Input
    questions: Mapping[str, Question]
    images: tuple[Image, ...] = ()
    model: str | None = None

    def __post_init__(self) -> None:
        _check_questions(self.questions)
        if not isinstance(self.input, str | Mapping):
            raise InputError(
                f"The input must be text or a mapping, not {type(self.input).__name__}."
            )
        if not all(isinstance(image, Image) for image in self.images):
            raise InputError("Each image must be an Image(data, media_type).")
        if not nests_within(self.input, MAX_NESTING):
            raise InputError(f"The input is nested more than {MAX_NESTING} levels deep.")
        # Copies, so that a caller's later changes cannot alter a request in flight.
        object.__setattr__(self, "questions", dict(self.questions))
        object.__setattr__(self, "input", _plain(self.input))
        if len(self.text) > MAX_INPUT_CHARACTERS:
            raise InputError(
                f"The input has {len(self.text):,} characters and the limit is "
                f"{MAX_INPUT_CHARACTERS:,}. Shorten it, or ask about its parts one by one."
            )

    @cached_property
    def text(self) -> str:
        """The input as text: itself, or a mapping as JSON."""
        if isinstance(self.input, str):
            return self.input
        try:
            return json.dumps(self.input, ensure_ascii=False, allow_nan=False)
        except ValueError:
            raise InputError("The input holds a number that JSON cannot, such as NaN.") from None

    def __repr__(self) -> str:
        return (
            f"Request(input=<{len(self.text)} characters>, questions={list(self.questions)}, "
            f"images={len(self.images)}, model={self.model!r})"
        )


def _check_questions(questions: Mapping[str, Question]) -> None:
    if not isinstance(questions, Mapping):
        raise InputError('Questions must be a mapping by name, such as {"spam": YesNo(...)}.')
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise InputError(f"A request takes 1 to {MAX_QUESTIONS} questions, not {len(questions)}.")
    for name, question in questions.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError("A question's name must be text that is not blank.")
        if not isinstance(question, YesNo | Choice | Scale):
            raise InputError(f"Question {name!r} must be a YesNo, a Choice or a Scale.")


def _plain(value: Any) -> Any:
    """A copy made only of JSON's own types."""
    if isinstance(value, str):
        # Half a surrogate pair, as left by text cut in mid-emoji, cannot be sent or tokenized.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise InputError("The input's keys must all be text.")
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    raise InputError(f"The input holds a {type(value).__name__}. Convert it to a JSON type.")
