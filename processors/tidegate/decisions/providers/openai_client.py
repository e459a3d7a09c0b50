"""The one client of OpenAI-compatible servers, for decision providers and chat models alike.

Importing the SDK takes long enough to stall an event loop, so import this module in a thread.
"""

from typing import Any

from openai import APIConnectionError, APIStatusError, AsyncOpenAI, DefaultAioHttpClient

from tidegate.decisions.providers import wire
from tidegate.decisions.providers.http import SDK_TIMEOUT_SECONDS, HttpErrors
from tidegate.settings.http_providers import HttpSettings


class OpenAIClient:
    """It never retries. Set `many_in_flight` where hundreds of calls may be open at once."""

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

    async def post(self, path: str, body: dict[str, Any]) -> tuple[wire.JsonObject, str]:
        """The reply's JSON object and its text, or else a `ProviderError`."""
        try:
            # The SDK's typed methods check no reply, and walk every request at some cost.
            content = await self._sdk.post(
                path, body=body, cast_to=bytes, options={"security": {"bearer_auth": True}}
            )
        except APIStatusError as error:
            reply = error.response
            raise self._errors.rejected(reply.status_code, reply.text, reply.headers) from None
        except APIConnectionError:
            raise self._errors.unreachable() from None
        return wire.read_body(content)

    async def close(self) -> None:
        await self._sdk.close()
