"""The server's half of OpenID Connect. The page holds the PKCE verifier and the tokens.

The server only relays a grant, so that the provider need not allow calls from browsers and a
client secret can stay out of the page. It keeps nothing, and verifies the token like any other.
"""

import asyncio
import base64
import logging
import os
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import orjson

from tidegate._support.http import UnreachableError, fetch
from tidegate.console.guard import LOOPBACK_NAMES
from tidegate.errors import InputError
from tidegate.events.base import Input
from tidegate.identity.endpoint import tls_context
from tidegate.serve.problems import Problem
from tidegate.settings import Settings
from tidegate.settings.console import SignIn

log = logging.getLogger("tidegate.console")

_TIMEOUT_SECONDS = 10
_TOKENS = ("access_token", "refresh_token", "id_token", "expires_in")


class Code(Input):
    code: str
    code_verifier: str
    redirect_uri: str


class Renewal(Input):
    refresh_token: str


def _is_tamper_proof(url: object) -> bool:
    parts = urlsplit(url if isinstance(url, str) else "")
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK_NAMES)


def _unavailable(cause: str) -> Problem:
    log.warning("Signing in failed: the identity provider %s.", cause)
    message = "The identity provider cannot be used. The console's log says why."
    return Problem(503, "provider_unavailable", message)


class Provider:
    def __init__(self, settings: Settings, client: SignIn) -> None:
        self._issuer = settings.identity.issuer or ""
        if not _is_tamper_proof(self._issuer):
            raise InputError("console.sign_in needs identity.issuer to be an https:// address.")
        self._client = client
        self._tls = tls_context("identity", settings.base_dir, settings.identity.ca_file)
        self._headers = {"Content-Type": "application/x-www-form-urlencoded"}
        self._metadata: dict[str, Any] | None = None
        if name := client.client_secret_env:
            if not (secret := os.environ.get(name, "").strip()):
                raise InputError(f"console.sign_in.client_secret_env names {name}, which is empty.")
            pair = f"{quote(client.client_id, safe='')}:{quote(secret, safe='')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"

    async def description(self) -> dict[str, Any]:
        """Where the page sends a person to sign in and out."""
        metadata, client = await self._discover(), self._client
        end_session = metadata.get("end_session_endpoint")
        return {
            "authorize": metadata["authorization_endpoint"],
            "end_session": end_session if _is_tamper_proof(end_session) else None,
            "parameters": client.parameters
            | {"client_id": client.client_id, "scope": " ".join(client.scopes)},
        }

    async def redeem(self, grant: Code | Renewal) -> dict[str, Any]:
        kind = "authorization_code" if isinstance(grant, Code) else "refresh_token"
        form = grant.model_dump() | {"grant_type": kind, "client_id": self._client.client_id}
        endpoint = (await self._discover())["token_endpoint"]
        status, reply = await self._call(endpoint, urlencode(form).encode(), self._headers)
        if reply.get("error") == "invalid_grant":
            raise Problem(401, "sign_in_ended", "Your sign-in has ended. Sign in again.")
        if status != 200 or not isinstance(reply.get("access_token"), str):
            raise _unavailable(f"gave no token ({status}, {str(reply.get('error'))[:40]!r})")
        return {name: reply.get(name) for name in _TOKENS}

    async def _discover(self) -> dict[str, Any]:
        if self._metadata is None:
            url = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
            status, found = await self._call(url, None, {})
            if found.get("issuer") != self._issuer:
                raise _unavailable(f"answered {status} at {url}, and did not name identity.issuer")
            for name in ("authorization_endpoint", "token_endpoint"):
                if not _is_tamper_proof(found.get(name)):
                    raise _unavailable(f"names no https {name} at {url}")
            self._metadata = found
        return self._metadata

    async def _call(
        self, url: str, body: bytes | None, headers: dict[str, str]
    ) -> tuple[int, dict[str, Any]]:
        try:
            status, content = await asyncio.to_thread(
                fetch, url, body, headers, tls=self._tls, timeout=_TIMEOUT_SECONDS
            )
            reply = orjson.loads(content)
        except UnreachableError as error:
            raise _unavailable(f"cannot be reached ({error})") from None
        except orjson.JSONDecodeError:
            reply = None
        return status, reply if isinstance(reply, dict) else {}
