"""OAUTHBEARER tokens, from one source for librdkafka, aiokafka and Faust."""

import asyncio
import base64
import ssl
import threading
import time
from collections.abc import Callable
from urllib.parse import quote_plus, urlencode

import orjson
from aiokafka.abc import AbstractTokenProvider

from tidegate._support.http import UnreachableError, fetch
from tidegate.errors import MissingExtraError, TidegateError
from tidegate.settings.kafka import Sasl, Secret

_TIMEOUT_SECONDS = 10
# Assumed where a token's life is not stated. A token in a file is read again this often.
_SHORT_LIFE_SECONDS = 60


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, sasl: Sasl, reveal: Callable[[Secret | None], str | None]) -> None:
        self._sasl = sasl
        self._reveal = reveal
        self._lock = threading.Lock()
        self._held = ("", 0.0)
        self._renew_at = 0.0

    def current(self) -> tuple[str, float]:
        """A token with at least half of its life left, and when it expires."""
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                token, life = self._new()
                self._held, self._renew_at = (token, now + life), now + life / 2
            return self._held

    def for_librdkafka(self, _: str) -> tuple[str, float, str, dict[str, str]]:
        return *self.current(), self._sasl.username or "tidegate", self.extensions()

    async def token(self) -> str:
        return (await asyncio.to_thread(self.current))[0]

    def extensions(self) -> dict[str, str]:
        return dict(self._sasl.extensions)

    def _new(self) -> tuple[str, float]:
        """A token, and its life in seconds."""
        if self._sasl.aws_region:
            return _signed_for_msk(self._sasl.aws_region)
        ready = self._reveal(self._sasl.token)
        return self._fetch() if ready is None else (ready, _SHORT_LIFE_SECONDS)

    def _fetch(self) -> tuple[str, float]:
        """The client credentials grant of RFC 6749."""
        sasl = self._sasl
        form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
        client = ":".join(quote_plus(s or "") for s in (sasl.username, self._reveal(sasl.password)))
        headers = {
            "Authorization": f"Basic {base64.b64encode(client.encode()).decode()}",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        url, tls = sasl.token_url or "", ssl.create_default_context()
        try:
            reply = fetch(url, urlencode(form).encode(), headers, tls=tls, timeout=_TIMEOUT_SECONDS)
            if 200 <= reply.status < 300:
                grant = orjson.loads(reply.content)
                return grant["access_token"], float(grant.get("expires_in", _SHORT_LIFE_SECONDS))
            cause = f"it answered {reply.status}"
        except UnreachableError as error:
            cause = str(error)
        except (ValueError, KeyError, TypeError):
            cause = "its answer holds no access_token"
        raise TidegateError(f"Got no token from kafka.sasl.token_url: {cause}.")


def _signed_for_msk(region: str) -> tuple[str, float]:
    """AWS's signer finds the credentials where all of AWS's libraries do."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise MissingExtraError("kafka.sasl.aws_region", "msk") from None
    try:
        token, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
    except (AttributeError, ValueError):  # How the signer fails when it has found none.
        raise TidegateError(
            "Found no AWS credentials for kafka.sasl.aws_region. Give this process an IAM role, "
            "or set AWS_PROFILE."
        ) from None
    except (BotoCoreError, ClientError) as error:
        raise TidegateError(f"Got no AWS credentials for kafka.sasl.aws_region: {error}") from None
    return token, expires_ms / 1000 - time.time()
