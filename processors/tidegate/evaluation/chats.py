"""The chat models of a run, shared by its systems so that no prompt is paid for twice."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass

from tidegate.chat import ChatModel, ChatReply, Message, OpenAIChat
from tidegate.events import keys
from tidegate.models.draft import Serve
from tidegate.settings.draft import ChatModelSettings


@dataclass(slots=True)
class Reuse:
    """The calls of one request that the cache answered, and the time that they first took."""

    calls: int = 0
    seconds: float = 0.0


reuse: ContextVar[Reuse] = ContextVar("reuse")


class CachedChat(ChatModel):
    """Answers an identical prompt with the first reply, tokens included. No failure is kept."""

    def __init__(self, inner: ChatModel) -> None:
        self.name, self.model, self.hosted = inner.name, inner.model, inner.hosted
        self.max_tokens, self.timeout = inner.max_tokens, inner.timeout
        self.concurrency = inner.concurrency
        self._inner = inner
        self._replies: dict[str, tuple[ChatReply, float]] = {}

    async def complete(self, messages: Sequence[Message], tools: Sequence[Message]) -> ChatReply:
        prompt = keys.digest(messages, tools)
        if prompt in self._replies:
            reply, seconds = self._replies[prompt]
            tally = reuse.get()
            tally.calls += 1
            tally.seconds += seconds
            return reply
        began = time.perf_counter()
        reply = await self._inner.complete(messages, tools)
        self._replies[prompt] = reply, time.perf_counter() - began
        return reply


class Chats:
    """Opens each distinct model once, until `stack` closes. `stand_in` replaces them all."""

    def __init__(
        self, stack: AsyncExitStack, serve: Serve, stand_in: ChatModel | None, *, cache: bool
    ) -> None:
        self._stack = stack
        self._serve = serve
        self._stand_in = stand_in
        self._cache = cache
        self._open: dict[str, ChatModel] = {}

    async def get(self, settings: ChatModelSettings) -> ChatModel:
        key = settings.model_dump_json()
        if key not in self._open:
            model = self._stand_in or await self._connect(settings)
            self._open[key] = CachedChat(model) if self._cache else model
        return self._open[key]

    async def _connect(self, settings: ChatModelSettings) -> ChatModel:
        if repository := settings.embedded:
            url = await asyncio.to_thread(self._serve, repository)
            here = {"base_url": url, "name": "local", "concurrency": 1}
            settings = settings.model_copy(update=here | {"hosted": False, "api_key_env": None})
        model = OpenAIChat(settings)
        self._stack.push_async_callback(model.aclose)
        await model.start()
        return model
