"""What a provider implements.

A provider only translates: one `answer` is one call to its model. Deadlines, retries, fallback,
concurrency, redaction, tracing and the checking of answers all belong to the `Decider`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tidegate.decisions.answers import Details, Failure, Usage
from tidegate.decisions.request import MAX_INPUT_CHARACTERS, MAX_QUESTIONS, Request
from tidegate.settings.failures import FailureKind
from tidegate.settings.questions import MAX_LEVELS, MAX_OPTIONS, Kind, Question


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    probabilities: bool = True
    """Whether answers come with measured probabilities."""
    hosted: bool = True
    """Whether the input leaves this machine. If so, it is redacted first."""
    chat: bool = False
    """Whether each call is a call to a chat model."""
    images: bool = False
    kinds: frozenset[Kind] = frozenset({"yes_no", "choice", "scale"})
    max_options: int = MAX_OPTIONS
    max_levels: int = MAX_LEVELS
    max_input_characters: int = MAX_INPUT_CHARACTERS
    questions_per_call: int = MAX_QUESTIONS
    """A request with more is split into concurrent calls."""
    concurrency: int | None = None
    """Calls that the provider wants in flight, in place of the decider's own bound."""


@dataclass(frozen=True, slots=True)
class RawAnswer:
    """An answer as a provider gave it, not yet checked."""

    kind: str
    """`yes_no`, `choice` or `scale`."""
    value: bool | str | int | None = None
    """A bool, an option's name or a level. Leave it out to take the most probable outcome."""
    probabilities: Mapping[str, float] | None = None
    """By the question's `outcomes`: "yes" and "no", option names, or "0", "1" and so on."""
    reported_confidence: float | None = None
    details: Details = field(default_factory=dict)
    """Anything else worth keeping, such as a finer intent. Never the input."""
    reported_mean: float | None = None
    """A scale's mean as the provider gave it. It is only checked: ours comes from probabilities."""
    model: str | None = None
    """The version that gave this answer, where that differs by question. Else the reply's."""


@dataclass(frozen=True, slots=True)
class Reply:
    """The outcome of one call. A `Failure` in place of an answer fails that question alone."""

    answers: Sequence[tuple[str, RawAnswer | Failure]]
    """Pairs and not a mapping, so that a repeated name can be seen."""
    model: str | None = None
    """The version that the call is traced and priced under, and that of answers naming none."""
    usage: Usage = field(default_factory=Usage)
    content: str | None = field(default=None, repr=False)
    """The reply as received, which is logged on failure if capture is on."""


class ProviderError(Exception):
    """Raised by a provider to fail a whole call. Only `content` may quote the input or reply."""

    def __init__(
        self,
        kind: FailureKind,
        cause: str,
        remedy: str = "",
        *,
        transient: bool = False,
        retry_after: float | None = None,
        content: str | None = None,
    ) -> None:
        self.failure = Failure(kind, cause, remedy)
        self.transient = transient
        self.retry_after = retry_after
        self.content = content
        super().__init__(str(self.failure))


class Provider(ABC):
    """Subclass this, set the attributes that differ, and write `answer`."""

    name: str = "custom"
    """Who serves the model, as a price table would name them: `openai`, `typesafe`, `local`."""
    api: str = "custom"
    """How it is called: `systemone`, `decisions`, `chat`, `local`."""
    model: str | None = None
    """The model used when a request names none."""
    capabilities: Capabilities = Capabilities()
    retries: int = 0
    """Further attempts after a transient error, while the deadline allows."""
    timeout: float | None = None
    """This provider's share of a request's deadline, in seconds."""

    async def start(self) -> None:  # noqa: B027 (optional)
        """Do slow preparation, such as loading a model, without blocking the event loop."""

    def unsupported(self, name: str, question: Question) -> Failure | None:
        """Why this question cannot be taken, if that is known without the input.

        It spares a call: the question goes to the next provider. It may be consulted before
        `start`, and must not raise.
        """
        return None

    @abstractmethod
    async def answer(self, request: Request) -> Reply:
        """Make one call. Never block the event loop: a deadline cannot interrupt that."""

    async def aclose(self) -> None:  # noqa: B027 (optional)
        """Release connections and threads."""
