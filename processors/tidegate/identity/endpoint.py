"""Blocking JSON calls to a service that intake depends on: the issuer's keys, or the registry."""

import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from tidegate._support.http import UnreachableError, fetch
from tidegate.core.stage import UnavailableError
from tidegate.errors import InputError

# A call is made inside a Kafka transaction, so it must give up well before that times out.
_TIMEOUT_SECONDS = 3


def tls_context(
    section: str,
    base_dir: Path,
    ca_file: Path | None,
    certificate_file: Path | None = None,
    key_file: Path | None = None,
) -> ssl.SSLContext:
    setting = "ca_file"
    try:
        context = ssl.create_default_context(cafile=ca_file and base_dir / ca_file)
        if certificate_file:
            setting = "certificate_file or key_file"
            context.load_cert_chain(
                base_dir / certificate_file, key_file and base_dir / key_file, ""
            )
    except OSError as error:
        raise InputError(f"{section}.{setting} cannot be loaded: {error.strerror}") from None
    return context


class Endpoint:
    """`headers` is asked at each call, so that a credential in a file can be rotated."""

    def __init__(
        self, name: str, url: str, tls: ssl.SSLContext, headers: Callable[[], dict[str, str]] = dict
    ) -> None:
        self._name = name
        self._url = url
        self._headers = headers
        self._tls = tls

    def call(self, path: str = "", body: Any = None) -> tuple[int, Any]:
        """GET, or POST a `body`. Gives the status, and the reply if it is JSON."""
        data = None if body is None else orjson.dumps(body)
        try:
            status, content = fetch(
                self._url + path, data, self._headers(), tls=self._tls, timeout=_TIMEOUT_SECONDS
            )
        except UnreachableError as error:
            raise self.unavailable(f"cannot be reached ({error})") from None
        try:
            return status, orjson.loads(content)
        except orjson.JSONDecodeError:
            return status, None

    def unavailable(self, what: str) -> UnavailableError:
        return UnavailableError(f"The {self._name} at {self._url} {what}.")
