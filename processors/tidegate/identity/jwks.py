"""The issuer's public keys, kept fresh."""

import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import jwt

from tidegate.identity.endpoint import Endpoint

# Tokens with made-up key ids must not turn intake into a flood on the issuer.
_SECONDS_BETWEEN_FETCHES = 0.5


class Key(NamedTuple):
    id: Any
    algorithm: Any
    public: Any


class KeySet:
    """Threads may share one."""

    def __init__(self, endpoint: Endpoint, refresh: timedelta) -> None:
        self._endpoint = endpoint
        self._refresh = refresh.total_seconds()
        self._lock = threading.Lock()
        self._keys: list[Key] = []
        self._fetched = self._tried = self._covers = float("-inf")

    def find(self, key_id: str | None, at: datetime) -> list[Key]:
        """The keys that could have signed a token shown at `at`. May raise `UnavailableError`."""
        # A token with a made-up key id must not keep those with a known one behind its fetch.
        if not self._is_stale() and (known := self._matching(key_id)):
            return known
        with self._lock:
            # An unknown id may be a new key, unless the set was fetched after the token was shown.
            # So one fetch settles a whole backlog of forgeries.
            if self._is_stale() or (not self._matching(key_id) and at.timestamp() > self._covers):
                self._fetch()
            return self._matching(key_id)

    def _is_stale(self) -> bool:
        return time.monotonic() - self._fetched > self._refresh

    def _matching(self, key_id: str | None) -> list[Key]:
        return [key for key in self._keys if key_id is None or key.id == key_id]

    def _fetch(self) -> None:
        time.sleep(max(0.0, self._tried + _SECONDS_BETWEEN_FETCHES - time.monotonic()))
        self._tried, started = time.monotonic(), time.time()
        status, document = self._endpoint.call()
        if status != 200:
            raise self._endpoint.unavailable(f"answered HTTP {status}")
        keys = _signing_keys(document)
        if not keys:
            raise self._endpoint.unavailable("holds no public signing key")
        self._keys, self._fetched, self._covers = keys, self._tried, started


def _signing_keys(document: Any) -> list[Key]:
    entries = document.get("keys") if isinstance(document, dict) else None
    keys = []
    for entry in entries if isinstance(entries, list) else []:
        # One key of a kind that PyJWT lacks must not hide the others.
        with suppress(jwt.PyJWTError, AttributeError, KeyError, TypeError, ValueError):
            if entry.get("use", "sig") == "sig" and entry["kty"] != "oct":
                keys.append(Key(entry.get("kid"), entry.get("alg"), jwt.PyJWK(entry).key))
    return keys
