"""The web console."""

from datetime import timedelta
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from tidegate.core.desk.base import Duration, Section

_DEFAULT_PORTS = {"http": 80, "https": 443}


def _origin(url: str) -> str:
    """Spell it as a browser does in its Origin header."""
    parts = urlsplit(url.strip().lower())
    stray = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or "*" in url or stray:
        raise ValueError("write a scheme and a host only, such as https://desk.example.com")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"


class SignIn(Section):
    """The console as an OpenID Connect client of `identity.issuer`.

    `parameters` go on the authorization request, such as the `audience` that Auth0 asks for.
    """

    client_id: str = Field(min_length=1)
    client_secret_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    scopes: list[str] = Field(["openid"], min_length=1)
    parameters: dict[str, str] = Field(default_factory=dict)


class ConsoleSettings(Section):
    """`origins` are the addresses, besides loopback, at which browsers reach the console.

    People sign in through `sign_in`, or at a reverse proxy that puts a token in `token_header`.
    """

    host: str = "127.0.0.1"
    port: int = Field(8300, ge=1, le=65535)
    origins: list[Annotated[str, AfterValidator(_origin)]] = Field(default_factory=list)
    token_header: str | None = Field(None, pattern=r"^[A-Za-z0-9-]{1,64}$")
    sign_in: SignIn | None = None
    window: Duration = timedelta(hours=24)
    max_requests: int = Field(5_000, ge=1, le=100_000)
    max_megabytes: int = Field(256, ge=1)

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if self.sign_in and self.token_header:
            raise ValueError("give sign_in or token_header, and not both")
        return self
