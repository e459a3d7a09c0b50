"""The interface that the draft stage calls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tidegate.decisions import Usage

Message = dict[str, Any]
"""A message or a tool, in the form of OpenAI's Chat Completions API."""


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """A call as the model wrote it. `arguments` should be a JSON object, and may be anything."""

    name: str
    arguments: str = field(repr=False)
    id: str | None = None
    echo: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    """JSON fields that this call has again in later turns' messages, such as a signature."""


@dataclass(frozen=True, slots=True)
class ChatReply:
    text: str | None = field(default=None, repr=False)
    tool_calls: Sequence[ToolRequest] = ()
    finish_reason: str | None = "stop"
    """`length` for a reply that was cut off, `content_filter` for a refusal."""
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    echo: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    """JSON fields that this turn's message has again in later turns, such as its reasoning."""


class ChatModel(ABC):
    """Subclass this and write `complete`. The draft stage adds deadlines, retries and counting."""

    name: str = "custom"
    """Who serves the model, as the price table names them."""
    model: str | None = None
    hosted: bool = False
    """Whether text leaves this machine. If so, it is redacted first."""
    max_tokens: int = 1024
    timeout: float | None = None
    concurrency: int | None = None

    async def start(self) -> None:  # noqa: B027 (optional)
        """Do slow preparation, without blocking the event loop."""

    @abstractmethod
    async def complete(self, messages: Sequence[Message], tools: Sequence[Message]) -> ChatReply:
        """Make one call. Raise `tidegate.decisions.ProviderError` to fail it."""

    async def aclose(self) -> None:  # noqa: B027 (optional)
        """Release connections."""
