"""What the providers reached over HTTP share: the client's life, and what each error means."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, Generic, TypeVar

from tidegate.decisions.provider import Capabilities, Provider, ProviderError
from tidegate.decisions.providers.rejections import explanation
from tidegate.decisions.providers.wire import CHECK_URL
from tidegate.settings.failures import FailureKind
from tidegate.settings.http_providers import HttpSettings

Client = TypeVar("Client")

# The decider keeps the deadline. An SDK's own timeout is for each read, which a slow drip defeats.
SDK_TIMEOUT_SECONDS = 3600.0

_OVERFLOW = (
    "max_tokens_exceeded",
    "context_length_exceeded",
    "exceed_context_size_error",
    "maximum context length",
)
_FILTERED = ("content_filter", "content_policy_violation")


class HttpProvider(Provider, Generic[Client]):
    def __init__(self, settings: HttpSettings, capabilities: Capabilities) -> None:
        self.name = settings.provider_name
        self.model = settings.model
        self.retries = settings.retries
        self.timeout = settings.timeout_seconds
        self.capabilities = replace(
            capabilities, hosted=settings.hosted, concurrency=settings.concurrency
        )
        self._settings = settings
        self._api_key = settings.api_key()
        self._errors = HttpErrors(settings, self._api_key)
        self._client: Client | None = None

    async def start(self) -> None:
        await self._connected()

    async def _connected(self) -> Client:
        if self._client is None:
            # Importing an SDK and loading certificates take long enough to stall the event loop.
            self._client = await asyncio.to_thread(self._connect)
        return self._client

    @abstractmethod
    def _connect(self) -> Client:
        """Import the SDK and make its client, with its own retries off."""


class HttpErrors:
    """Turns a failed call into a `ProviderError`."""

    def __init__(self, settings: HttpSettings, api_key: str) -> None:
        self._settings = settings
        self._api_key = api_key

    def unreachable(self) -> ProviderError:
        return ProviderError(
            FailureKind.UNAVAILABLE,
            f"The connection to {self._settings.url} failed.",
            "Check base_url, the network, and that the server is running.",
            transient=True,
        )

    def rejected(
        self, status: int, body: str, headers: Mapping[str, str], sent: Mapping[str, Any]
    ) -> ProviderError:
        """Error bodies can echo the request, `sent`, so they are never quoted as they are."""
        kind, meaning, remedy, transient = _status_meaning(status, body, self._settings.key_env)
        body = body.replace(self._api_key, "[key]")
        said = explanation(body, sent) if status == 400 or kind == FailureKind.INVALID else ""
        return ProviderError(
            kind,
            f"{meaning} (HTTP {status})" + (f": {said}" if said else "."),
            remedy,
            transient=transient,
            retry_after=retry_after_of(headers),
            content=body,
        )


def _status_meaning(
    status: int, body: str, key_env: str | None
) -> tuple[FailureKind, str, str, bool]:
    """The kind of failure, its cause, its remedy and whether to try again."""
    kinds = FailureKind
    if status in (401, 403):
        remedy = f"Check the key in {key_env}." if key_env else "Name a key with api_key_env."
        return kinds.UNAVAILABLE, "The server denied access", remedy, False
    if status == 402 or (status == 429 and "insufficient_quota" in body):
        return kinds.UNAVAILABLE, "The account has no credit left", "Check its billing.", False
    if status in (429, 529):
        remedy = "Lower concurrency, or add a fallback provider."
        return kinds.CAPACITY, "The server is at its limit", remedy, True
    if status == 413 or (status == 400 and any(mark in body for mark in _OVERFLOW)):
        remedy = "Shorten the input or the questions."
        return kinds.OVERLONG, "The request is too long for the model", remedy, False
    if status == 400 and any(mark in body for mark in _FILTERED):
        remedy = "Have a person look at the input."
        return kinds.REFUSED, "The server's content filter stopped the request", remedy, False
    if status in (404, 405, 501) or status < 400:
        remedy = f"{CHECK_URL} Check the model's name too."
        return kinds.UNAVAILABLE, "The server does not offer this API or model", remedy, False
    if status in (408, 504):
        return kinds.TIMEOUT, "The server timed out", "Add a fallback provider.", True
    if status == 409 or status >= 500:
        remedy = "Check the provider's status, or add a fallback provider."
        return kinds.UNAVAILABLE, "The server failed", remedy, True
    remedy = "Check the model's name and settings. Switch on capture to log the whole reply."
    return kinds.INVALID, "The server rejected the request", remedy, False


def retry_after_of(headers: Mapping[str, str]) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return float(milliseconds) / 1000
        wait = headers.get("retry-after", "")
        if wait[:1].isdigit():
            return float(wait)
        return parsedate_to_datetime(wait).timestamp() - time.time()
    except ValueError:
        return None
