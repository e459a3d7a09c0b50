"""The three kinds of question. They are pydantic models, so settings files can hold them.

A question has no name of its own: requests and settings map names to questions.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, StringConstraints, Tag

MAX_OPTIONS = 255
MAX_LEVELS = 10

Kind = Literal["yes_no", "choice", "scale"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
# Not stripped: two names that differ only by a space would silently become one option.
OptionName = Annotated[str, StringConstraints(pattern=r"^\S(.*\S)?$")]


class _Question(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    instructions: Text


class YesNo(_Question):
    """Is something true of the input?"""

    kind: Literal["yes_no"] = "yes_no"
    # Not `yes` and `no`, which YAML reads as booleans.
    yes_when: Text | None = None
    no_when: Text | None = None

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The keys of this question's probabilities."""
        return ("yes", "no")


class Choice(_Question):
    """Which one option fits the input? `options` maps each name to its description."""

    kind: Literal["choice"] = "choice"
    options: Mapping[OptionName, Text | None] = Field(min_length=2, max_length=MAX_OPTIONS)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The keys of this question's probabilities."""
        return tuple(self.options)


class Scale(_Question):
    """Where does the input stand? `levels` describes each level, from level 0 upward."""

    kind: Literal["scale"] = "scale"
    levels: tuple[Text, ...] = Field(min_length=2, max_length=MAX_LEVELS)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The keys of this question's probabilities."""
        return tuple(str(level) for level in range(len(self.levels)))


def _kind_of(question: Any) -> Any:
    """Let settings leave `kind` out, since `options` or `levels` already gives it away."""
    if not isinstance(question, Mapping):
        return getattr(question, "kind", None)
    implied = "choice" if "options" in question else "scale" if "levels" in question else "yes_no"
    return question.get("kind", implied)


Question = Annotated[
    Annotated[YesNo, Tag("yes_no")]
    | Annotated[Choice, Tag("choice")]
    | Annotated[Scale, Tag("scale")],
    Discriminator(_kind_of),
]


def rubric_hash(question: Question) -> str:
    """Sixteen hex digits that change whenever what a model is shown changes.

    Order counts, because models favour some positions. Thresholds are stored against this hash,
    so the layout below is a stored format.
    """
    criteria: object
    match question:
        case YesNo():
            criteria = [question.yes_when, question.no_when]
        case Choice():
            criteria = list(question.options.items())
        case Scale():
            criteria = question.levels
    rubric = json.dumps([1, question.kind, question.instructions, criteria], separators=(",", ":"))
    return hashlib.sha256(rubric.encode()).hexdigest()[:16]
