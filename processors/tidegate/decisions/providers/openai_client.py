"""The one client of OpenAI-compatible servers, for decision providers and chat models alike.

Importing the SDK takes long enough to stall an event loop, so import this module in a thread.
"""

import re
from typing import Any

from openai import APIConnectionError, APIStatusError, AsyncOpenAI, DefaultAioHttpClient

from tidegate.decisions.provider import ProviderError
from tidegate.decisions.providers import wire
from tidegate.decisions.providers.http import SDK_TIMEOUT_SECONDS, HttpErrors
from tidegate.decisions.providers.rejections import complains_of
from tidegate.settings.http_providers import HttpSettings

# OpenAI's reasoning models refuse the old name. Mistral refuses the new one, and Ollama ignores it.
_OLD_LIMIT, _NEW_LIMIT = "max_tokens", "max_completion_tokens"
_OPENAI_REASONING = re.compile(r"gpt-[5-9]|o\d")


class OpenAIClient:
    """It retries no failure. Set `many_in_flight` where hundreds of calls may be open at once."""

    def __init__(
        self,
        settings: HttpSettings,
        api_key: str,
        errors: HttpErrors,
        *,
        many_in_flight: bool = False,
    ) -> None:
        self._errors = errors
        self._sdk = AsyncOpenAI(
            api_key=api_key,
            base_url=settings.url,
            timeout=SDK_TIMEOUT_SECONDS,
            max_retries=0,
            # The default transport walks its whole pool for each call.
            http_client=DefaultAioHttpClient() if many_in_flight else None,
        )
        if settings.url != settings.vendor_url:
            # The SDK fills these from the environment, and they are no other server's business.
            self._sdk.organization = self._sdk.project = None
            self._sdk._custom_headers = {}  # From OPENAI_CUSTOM_HEADERS. It has no public switch.
        is_openai = settings.url == settings.vendor_url or _OPENAI_REASONING.match(settings.model)
        self._limit = _NEW_LIMIT if is_openai else _OLD_LIMIT

    async def chat(self, body: dict[str, Any], max_tokens: int) -> tuple[wire.JsonObject, str]:
        """A chat completion, with its token limit under the name that this server takes."""
        path, limit = "/chat/completions", self._limit
        if _OLD_LIMIT in body or _NEW_LIMIT in body:
            return await self.post(path, body)
        try:
            return await self.post(path, body | {limit: max_tokens})
        except ProviderError as error:
            # Azure and gateways serve OpenAI's models under any name.
            if limit == _NEW_LIMIT or not complains_of(error, _NEW_LIMIT):
                raise
        reply = await self.post(path, body | {_NEW_LIMIT: max_tokens})
        self._limit = _NEW_LIMIT
        return reply

    async def post(self, path: str, body: dict[str, Any]) -> tuple[wire.JsonObject, str]:
        """The reply's JSON object and its text, or else a `ProviderError`."""
        try:
            # The SDK's typed methods check no reply, and walk every request at some cost.
            content = await self._sdk.post(
                path, body=body, cast_to=bytes, options={"security": {"bearer_auth": True}}
            )
        except APIStatusError as error:
            reply = error.response
            raise self._errors.rejected(
                reply.status_code, reply.text, reply.headers, body
            ) from None
        except APIConnectionError:
            raise self._errors.unreachable() from None
        return wire.read_body(content)

    async def close(self) -> None:
        await self._sdk.close()
