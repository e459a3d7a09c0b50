"""The headers that authenticate a request: secrets as they are now, and an OAuth2 token."""

import asyncio
import re
import time
from base64 import b64encode
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote_plus

import aiohttp
from yarl import URL

from tidegate.adapters import replies, secrets
from tidegate.adapters.protocol import Reply
from tidegate.adapters.proxies import Proxies
from tidegate.core.desk.adapters import Mcp, Rest
from tidegate.core.desk.secrets import OAuth2
from tidegate.core.dispatcher.moves import NO_TOKEN
from tidegate.errors import InputError

# A token is renewed this long before it ends, or halfway through a shorter life.
_RENEW_SECONDS = 60
# For a token whose reply does not say. If it ends sooner, a 401 has it renewed.
_DEFAULT_LIFE_SECONDS = 3600
# Of RFC 6749, section 5.2. A server's other words may quote the credentials.
_ERROR_CODES = (
    *("invalid_request", "invalid_client", "invalid_grant", "invalid_scope"),
    *("unauthorized_client", "unsupported_grant_type"),
)


class NoCredentialsError(Exception):
    """Nothing was sent to the target. `reply` is how the attempt ends."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


@dataclass(frozen=True, slots=True)
class _Token:
    header: str = field(repr=False)
    got_at: float
    renew_at: float


@dataclass(frozen=True, slots=True)
class Presented:
    """What one request carries. `is_new`: its token was issued during this very attempt."""

    headers: dict[str, str] = field(repr=False)
    is_new: bool


class _Tokens:
    def __init__(self, settings: OAuth2, base_dir: Path) -> None:
        self._settings = settings
        self._base_dir = base_dir
        self._lock = asyncio.Lock()
        self._token: _Token | None = None
        secrets.read(settings.client_secret, base_dir)

    async def get(self) -> _Token:
        async with self._lock:
            if self._token is None or time.monotonic() >= self._token.renew_at:
                self._token = await self._fetch()
            return self._token

    def drop(self, header: str) -> None:
        if self._token and self._token.header == header:
            self._token = None

    async def _fetch(self) -> _Token:
        url, asked_at = URL(self._settings.token_url), time.monotonic()
        form, headers = self._request()
        proxy = Proxies().for_url(url)
        async with aiohttp.request(
            "POST", url, data=form, headers=headers, proxy=proxy, allow_redirects=False
        ) as response:
            body = replies.parsed(await response.read())
        token = body.get("access_token") if isinstance(body, dict) else None
        if response.status != 200 or not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
            code = replies.words_in(body).get("error")
            cause = f"HTTP {response.status}" + (f", {code}" if code in _ERROR_CODES else "")
            raise NoCredentialsError(
                Reply(
                    "failed" if response.status in (400, 401, 403) else "unsent",
                    error=f"{NO_TOKEN} ({cause})",
                    retry_after=replies.retry_after(response.headers),
                )
            )
        # Some servers give the number as text.
        said = re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", str(body.get("expires_in")))
        life = float(said[0]) if said else _DEFAULT_LIFE_SECONDS
        renew_at = asked_at + max(life - _RENEW_SECONDS, life / 2)
        return _Token(f"Bearer {token}", time.monotonic(), renew_at)

    def _request(self) -> tuple[dict[str, str], dict[str, str]]:
        settings = self._settings
        secret = secrets.read(settings.client_secret, self._base_dir)
        form = settings.parameters | {"grant_type": "client_credentials"}
        if settings.scopes:
            form["scope"] = " ".join(settings.scopes)
        headers = {"Accept": "application/json"}
        if settings.credentials_in == "body":
            return form | {"client_id": settings.client_id, "client_secret": secret}, headers
        # RFC 6749, section 2.3.1, has each part form-encoded first.
        pair = f"{quote_plus(settings.client_id)}:{quote_plus(secret)}"
        return form, headers | {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}


class Keyring:
    """One for each worker. Tools share a client's token, since a new one may end the last."""

    def __init__(self, base_dir: Path) -> None:
        self.base_dir = base_dir
        self._tokens: dict[str, _Tokens] = {}

    def tokens(self, settings: OAuth2) -> _Tokens:
        key = settings.model_dump_json()
        if key not in self._tokens:
            self._tokens[key] = _Tokens(settings, self.base_dir)
        return self._tokens[key]


class Credentials:
    """Making one reads each secret, so that a missing one stops the worker at its start."""

    def __init__(self, settings: Rest | Mcp, keyring: Keyring) -> None:
        self._named = settings.secret_headers
        self._base_dir = keyring.base_dir
        self._tokens = keyring.tokens(settings.auth.oauth2) if settings.auth else None
        self._read()

    async def present(self) -> Presented:
        began = time.monotonic()
        try:
            headers = self._read()
            if self._tokens is None:
                return Presented(headers, is_new=False)
            token = await self._tokens.get()
        except InputError as error:
            # A file can be missing or empty for a moment, while it is replaced.
            raise NoCredentialsError(Reply("unsent", error=str(error))) from None
        return Presented(headers | {"Authorization": token.header}, token.got_at >= began)

    def after_401(self, presented: Presented, reply: Reply) -> Reply:
        """A refusal of credentials that have been replaced since, or can be, is not final."""
        if self._tokens:
            self._tokens.drop(presented.headers["Authorization"])
        try:
            has_rotated = not self._read().items() <= presented.headers.items()
        except InputError:
            has_rotated = True
        can_renew = self._tokens is not None and not presented.is_new
        if reply.status == "failed" and (has_rotated or can_renew):
            return replace(reply, status="unsent")
        return reply

    def _read(self) -> dict[str, str]:
        return {name: secrets.read(each, self._base_dir) for name, each in self._named.items()}
