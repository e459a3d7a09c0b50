"""Chat models: the interface that the draft stage calls, and any OpenAI-compatible endpoint."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tidegate.decisions import FailureKind, ProviderError, Usage
from tidegate.decisions.providers import wire
from tidegate.decisions.providers.http import HttpErrors
from tidegate.errors import InputError
from tidegate.settings.draft import ChatModelSettings

if TYPE_CHECKING:
    from tidegate.decisions.providers.openai_client import OpenAIClient

__all__ = ["ChatModel", "ChatReply", "Message", "OpenAIChat", "ToolRequest"]

Message = dict[str, Any]
"""A message or a tool, in the form of OpenAI's Chat Completions API."""


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """A call as the model wrote it. `arguments` should be a JSON object, and may be anything."""

    name: str
    arguments: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class ChatReply:
    text: str | None = field(default=None, repr=False)
    tool_calls: Sequence[ToolRequest] = ()
    finish_reason: str | None = "stop"
    """`length` for a reply that was cut off, `content_filter` for a refusal."""
    model: str | None = None
    usage: Usage = field(default_factory=Usage)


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


class OpenAIChat(ChatModel):
    def __init__(self, settings: ChatModelSettings) -> None:
        self.name = settings.provider_name
        self.model = settings.model
        self.hosted = settings.hosted
        self.max_tokens = settings.max_tokens
        self.timeout = settings.timeout_seconds
        self.concurrency = settings.concurrency
        self._settings = settings
        try:
            self._api_key = settings.api_key()
        except InputError:
            raise InputError(
                f"The chat model {self.model} needs an API key in the environment variable "
                f"{settings.key_env}, and that is unset or holds something else."
            ) from None
        # Left out unless set, since many models reject one or the other.
        tuning = settings.model_dump(include={"temperature", "reasoning_effort"}, exclude_none=True)
        self._fields = {"max_completion_tokens": self.max_tokens, **tuning, **settings.extra_body}
        self._client: OpenAIClient | None = None
        self._connecting = asyncio.Lock()

    async def start(self) -> None:
        await self._connected()

    async def complete(self, messages: Sequence[Message], tools: Sequence[Message]) -> ChatReply:
        client = await self._connected()
        body = {"model": self.model, "messages": messages, **self._fields}
        reply, _ = await client.post(
            "/chat/completions", body | ({"tools": tools} if tools else {})
        )
        return _read(reply)

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.close()

    async def _connected(self) -> "OpenAIClient":
        async with self._connecting:
            if self._client is None:
                # Importing the SDK takes long enough to stall the event loop.
                self._client = await asyncio.to_thread(self._connect)
        return self._client

    def _connect(self) -> "OpenAIClient":
        from tidegate.decisions.providers.openai_client import OpenAIClient

        errors = _ChatErrors(self._settings, self._api_key)
        return OpenAIClient(self._settings, self._api_key, errors, many_in_flight=True)


class _ChatErrors(HttpErrors):
    """These can reach a requester, so they give no address and no advice on settings."""

    def unreachable(self) -> ProviderError:
        cause = "The connection to the chat model's server failed."
        return ProviderError(FailureKind.UNAVAILABLE, cause, transient=True)

    def rejected(self, status: int, body: str, headers: Mapping[str, str]) -> ProviderError:
        error = super().rejected(status, body, headers)
        kind, cause = error.failure.kind, error.failure.cause
        return ProviderError(kind, cause, transient=error.transient, retry_after=error.retry_after)


def _read(body: wire.JsonObject) -> ChatReply:
    message = wire.at(body, "choices", 0, "message")
    if not isinstance(message, dict):
        raise ProviderError(FailureKind.UNPARSEABLE, "The reply has no message.", wire.CHECK_URL)
    calls = message.get("tool_calls") or []
    finish = wire.at(body, "choices", 0, "finish_reason")
    return ChatReply(
        text=_text(message.get("content")),
        tool_calls=[_request(call) for call in (calls if isinstance(calls, list) else [calls])],
        finish_reason="content_filter" if message.get("refusal") else _text(finish),
        model=wire.model_of(body),
        usage=wire.chat_usage(body),
    )


def _request(call: Any) -> ToolRequest:
    """A call of the wrong shape is passed on as one that cannot be parsed, and still paid for."""
    name, arguments = wire.at(call, "function", "name"), wire.at(call, "function", "arguments")
    return ToolRequest(_text(name) or "", arguments if isinstance(arguments, str) else "null")


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None
