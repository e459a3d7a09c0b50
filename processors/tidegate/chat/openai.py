"""A chat model behind an OpenAI-compatible endpoint: the connection, and which API to call."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tidegate.chat import completions, responses
from tidegate.chat.model import ChatModel, ChatReply, Message
from tidegate.chat.tools import portable, stand_ins
from tidegate.decisions import FailureKind, ProviderError
from tidegate.decisions.providers.http import HttpErrors
from tidegate.decisions.providers.rejections import complains_of
from tidegate.errors import InputError
from tidegate.settings.draft import ChatModelSettings

if TYPE_CHECKING:
    from tidegate.decisions.providers.openai_client import OpenAIClient

# On Chat Completions these call tools only with no reasoning, if at all.
_NEEDS_RESPONSES = re.compile(r"gpt-[6-9]")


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
        self._tools_need_responses = bool(
            settings.url == settings.vendor_url
            and _NEEDS_RESPONSES.match(settings.model)
            and settings.reasoning_effort != "none"
        )
        self._client: OpenAIClient | None = None
        self._connecting = asyncio.Lock()

    async def start(self) -> None:
        await self._connected()

    async def complete(self, messages: Sequence[Message], tools: Sequence[Message]) -> ChatReply:
        tools = [portable(tool) for tool in tools]
        if self._api_for(messages, tools) == "responses":
            return await self._respond(messages, tools)
        try:
            return await self._chat(messages, tools)
        except ProviderError as error:
            if self._settings.api or not complains_of(error, "v1/responses", "Responses API"):
                raise
        reply = await self._respond(messages, tools)
        self._tools_need_responses = True
        return reply

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.close()

    def _api_for(self, messages: Sequence[Message], tools: Sequence[Message]) -> str:
        # Another worker may have begun this draft on the Responses API.
        begun = any(responses.ITEMS in message for message in messages)
        needed = self._tools_need_responses and bool(tools or stand_ins(messages))
        return self._settings.api or ("responses" if begun or needed else "chat")

    async def _respond(self, messages: Sequence[Message], tools: Sequence[Message]) -> ChatReply:
        client = await self._connected()
        body = responses.request(self._settings, messages, tools)
        reply, _ = await client.post("/responses", body)
        return responses.read(reply)

    async def _chat(self, messages: Sequence[Message], tools: Sequence[Message]) -> ChatReply:
        client = await self._connected()
        body = completions.request(self._settings, messages, tools)
        try:
            reply, _ = await client.chat(body, self.max_tokens)
        except ProviderError as error:
            # Bedrock cannot forbid calls, so its gateways refuse the choice or drop the tools.
            refused = complains_of(error, "tool_choice", "toolChoice", "toolConfig")
            if not (refused and body.pop("tool_choice", None) == "none"):
                raise
            reply, _ = await client.chat(body, self.max_tokens)
        return completions.read(reply)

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

    def rejected(
        self, status: int, body: str, headers: Mapping[str, str], sent: Mapping[str, Any]
    ) -> ProviderError:
        error = super().rejected(status, body, headers, sent)
        return ProviderError(
            error.failure.kind,
            error.failure.cause,
            transient=error.transient,
            retry_after=error.retry_after,
            content=error.content,
        )
