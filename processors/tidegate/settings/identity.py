"""How intake establishes who sent a record."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from tidegate.core.desk.base import Duration, Identifier, Section

# Only public-key algorithms: with a shared secret, whoever can verify a token can forge one.
Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or len(url.split()) != 1:
        raise ValueError("write a URL that starts with https:// or http://")
    if "@" in parts.netloc:
        raise ValueError("a URL may be logged, so it must not hold a user name or password")
    return url


def _tamper_proof(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("use https: whoever can alter this reply can be any principal")
    return url


HttpUrl = Annotated[str, AfterValidator(_http_url)]


class Claims(Section):
    """Where a token holds each part of a principal: a claim's name, or a dotted path."""

    id: str = "sub"
    tenant: str | None = None
    roles: str = "roles"
    attributes: dict[Identifier, str] = Field(default_factory=dict)


class Delegate(Section):
    """A program that may speak for people who hold `roles`, in its own tenant or `tenants`."""

    id: str
    tenant: str | None = None
    roles: list[str]
    tenants: list[str] = Field(default_factory=list)


class IdentitySettings(Section):
    mode: Literal["trusted", "jwt"] = "trusted"
    jwks_url: Annotated[HttpUrl, AfterValidator(_tamper_proof)] | None = None
    issuer: str | None = None
    audience: str | list[Annotated[str, Field(min_length=1)]] | None = None
    algorithms: list[Algorithm] = Field(["RS256", "PS256", "ES256", "EdDSA"], min_length=1)
    leeway: Duration = timedelta(seconds=30)
    refresh: Duration = timedelta(minutes=5)
    ca_file: Path | None = None
    claims: Claims = Claims()
    delegates: list[Delegate] = Field(default_factory=list)

    @property
    def audiences(self) -> list[str]:
        return [self.audience] if isinstance(self.audience, str) else self.audience or []

    @model_validator(mode="after")
    def _fits_the_mode(self) -> Self:
        if self.mode == "jwt":
            needed = ("jwks_url", "issuer", "audience")
            if missing := [name for name in needed if not getattr(self, name)]:
                raise ValueError(f"mode: jwt needs {', '.join(missing)}")
        elif "mode" not in self.model_fields_set and (self.jwks_url or self.delegates):
            # Otherwise a forgotten line would leave every claim believed.
            raise ValueError("add mode: jwt, or no token will be checked")
        return self
