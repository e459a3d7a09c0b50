"""What comes back: for each question an answer or a failure, and every call that was made.

Nothing here holds the input, so any of these values can be logged.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from tidegate.errors import InputError
from tidegate.settings.failures import FailureKind

Details = Mapping[str, str | int | float | bool]


@dataclass(frozen=True, slots=True)
class Source:
    """The provider, and the model version, that gave an answer or a failure."""

    provider: str
    model: str | None


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a question has no answer. `cause` and `remedy` never quote the input or the reply."""

    kind: FailureKind
    cause: str
    remedy: str = ""
    source: Source | None = None

    def __str__(self) -> str:
        return f"{self.kind}: {self.cause} {self.remedy}".rstrip()


@dataclass(frozen=True, slots=True, kw_only=True)
class _Answer:
    source: Source
    probabilities: Mapping[str, float] | None = None
    """By the question's `outcomes`; None unless measured. An unmeasured outcome is left out."""
    top_probability: float | None = None
    """The probability of `value`."""
    margin: float | None = None
    """The lead of `value` over its closest rival, counting unassigned mass against it."""
    reported_confidence: float | None = None
    """The provider's own figure. Each defines it differently, so log it and never gate on it."""
    details: Details = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class YesNoAnswer(_Answer):
    value: bool
    p_yes: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ChoiceAnswer(_Answer):
    value: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ScaleAnswer(_Answer):
    value: int
    mean: float | None = None


Answer = YesNoAnswer | ChoiceAnswer | ScaleAnswer
_A = TypeVar("_A", YesNoAnswer, ChoiceAnswer, ScaleAnswer)


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts, None where unknown. Both cache counts are part of `input_tokens`."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One call to one provider. A retry or a fallback is another."""

    provider: str
    api: str
    model: str | None
    """The version that the reply named, or else the one asked for."""
    chat: bool
    """Whether a chat model was called."""
    hosted: bool
    questions: tuple[str, ...]
    usage: Usage
    seconds: float
    failure: FailureKind | None = None
    """Set when the call failed as a whole."""


@dataclass(frozen=True, slots=True)
class Response:
    """Exactly one answer or failure for each question, in the order asked."""

    answers: Mapping[str, Answer | Failure]
    calls: tuple[Call, ...] = ()
    unknown_answers: int = 0
    """How many answers were ignored because nobody asked their question."""
    seconds: float = 0.0

    def __getitem__(self, name: str) -> Answer | Failure:
        return self.answers[name]

    def yes_no(self, name: str) -> YesNoAnswer | Failure:
        return self._typed(name, YesNoAnswer)

    def choice(self, name: str) -> ChoiceAnswer | Failure:
        return self._typed(name, ChoiceAnswer)

    def scale(self, name: str) -> ScaleAnswer | Failure:
        return self._typed(name, ScaleAnswer)

    @property
    def failures(self) -> dict[str, Failure]:
        return {name: each for name, each in self.answers.items() if isinstance(each, Failure)}

    @property
    def model(self) -> str | None:
        """The model version behind the first answer. Each answer's `source` names its own."""
        answered = (each for each in self.answers.values() if not isinstance(each, Failure))
        return next((answer.source.model for answer in answered), None)

    @property
    def usage(self) -> Usage:
        """The sum over all calls. A count is None if any call's is."""

        def total(count: str) -> int | None:
            counts = [getattr(call.usage, count) for call in self.calls]
            return None if None in counts else sum(counts)

        return Usage(*map(total, Usage.__match_args__))

    def _typed(self, name: str, kind: type[_A]) -> _A | Failure:
        answer = self.answers[name]
        if isinstance(answer, kind) or isinstance(answer, Failure):  # noqa: SIM101 (narrowing)
            return answer
        raise InputError(f"{name!r} has a {type(answer).__name__}, not a {kind.__name__}.")
