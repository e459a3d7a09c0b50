"""The web console."""

from datetime import timedelta
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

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


class ConsoleSettings(Section):
    """`origins` are the addresses, besides loopback, at which browsers reach the console.

    `token_header` is where a reverse proxy puts the person's token. Without it the page asks.
    """

    host: str = "127.0.0.1"
    port: int = Field(8300, ge=1, le=65535)
    origins: list[Annotated[str, AfterValidator(_origin)]] = Field(default_factory=list)
    token_header: str | None = Field(None, pattern=r"^[A-Za-z0-9-]{1,64}$")
    window: Duration = timedelta(hours=24)
    max_requests: int = Field(5_000, ge=1, le=100_000)
    max_megabytes: int = Field(128, ge=1)
