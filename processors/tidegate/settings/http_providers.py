"""Settings of the providers that are reached over HTTP. Importing them loads no SDK."""

import os
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, JsonValue

from tidegate.errors import InputError
from tidegate.settings.questions import MAX_OPTIONS, Text


def _base_url(text: str) -> str:
    try:
        url = HttpUrl(text)
    except ValueError:
        raise ValueError("must be an address that starts with http:// or https://") from None
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("must have no credentials or query; name a key with api_key_env")
    return str(url).rstrip("/")


class HttpSettings(BaseModel):
    # A key pasted where it does not belong must not be echoed by the error that says so.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    vendor: ClassVar[str] = "openai"
    vendor_url: ClassVar[str] = "https://api.openai.com/v1"
    vendor_key_env: ClassVar[str] = "OPENAI_API_KEY"

    model: Text
    base_url: Annotated[str, AfterValidator(_base_url)] | None = None
    api_key_env: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    name: Text | None = None
    """What calls, spans and price tables call this provider."""
    hosted: bool = True
    """Even on loopback, where a proxy may pass the input on. False skips redaction."""
    timeout_seconds: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    retries: int = Field(default=1, ge=0, le=10)
    concurrency: int | None = Field(default=None, ge=1)

    @property
    def url(self) -> str:
        return self.base_url or self.vendor_url

    @property
    def provider_name(self) -> str:
        """Another server never takes the vendor's name, which would give it the vendor's price."""
        host = urlsplit(self.url).hostname
        return self.name or (self.vendor if self.url == self.vendor_url else str(host))

    @property
    def key_env(self) -> str | None:
        """The vendor's key goes to no other server unless the settings name it."""
        return self.api_key_env or (self.vendor_key_env if self.url == self.vendor_url else None)

    def api_key(self) -> str:
        if self.key_env is None:
            return "no-key"  # Both SDKs refuse an empty one.
        key = os.environ.get(self.key_env, "").strip()
        if not key:
            raise InputError(
                f"Decision provider {self.provider_name} needs an API key. "
                f"Set the environment variable {self.key_env}."
            )
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise InputError(f"{self.key_env} holds characters that no API key has. Set it again.")
        return key


class SystemOneSettings(HttpSettings):
    """TypeSafe's Jev, or another server with `/v1/systemone`. `base_url` excludes `/v1`."""

    vendor: ClassVar[str] = "typesafe"
    vendor_url: ClassVar[str] = "https://api.typesafe.ai"
    vendor_key_env: ClassVar[str] = "TYPESAFE_API_KEY"

    kind: Literal["systemone"] = "systemone"
    model: Text = "jev-1.14.0"
    max_options: int = Field(default=MAX_OPTIONS, ge=2, le=MAX_OPTIONS)
    images: bool = False


class OpenAISettings(HttpSettings):
    """OpenAI's Decisions API. `base_url` includes `/v1`."""

    kind: Literal["openai"] = "openai"
    model: Text = "gpt-6-luna"


class ChatSettings(HttpSettings):
    """Any chat model behind an OpenAI-compatible API. `base_url` includes `/v1`."""

    kind: Literal["chat"] = "chat"
    mode: Literal["logprobs", "json"] = "logprobs"
    images: bool = False
    temperature: float | None = Field(default=None, ge=0, le=2)
    reasoning_effort: Text | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
