"""One blocking HTTP call, to a service that holds keys, tokens or schemas."""

import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

_REPLY_BYTES = 1_048_576
# A small compressed reply can unpack to any size.
_HEADERS = {"User-Agent": "tidegate", "Accept-Encoding": "identity"}


class UnreachableError(Exception):
    """No whole reply came. The text gives the cause, and quotes nothing that was sent."""


class Reply(NamedTuple):
    status: int
    content: bytes


def fetch(
    url: str, body: bytes | None, headers: dict[str, str], *, tls: ssl.SSLContext, timeout: float
) -> Reply:
    """GET, or POST a `body`. The content is cut off at a mebibyte; `timeout` is for each wait.

    No redirect is followed: it could lead from HTTPS to HTTP, or take credentials to another host.
    """
    import httpx2  # Most stages never make a call, and are spared its time and memory.

    method, content = "GET" if body is None else "POST", bytearray()
    try:
        with (
            httpx2.Client(
                verify=tls, proxy=_proxy(url), trust_env=False, timeout=timeout
            ) as client,
            client.stream(
                method, url, content=body, headers=_HEADERS | headers, follow_redirects=False
            ) as response,
        ):
            for chunk in response.iter_raw():
                content += chunk
                if len(content) >= _REPLY_BYTES:
                    break
    except httpx2.LocalProtocolError:  # Its text quotes the header, which may be a credential.
        raise UnreachableError("a credential holds a character that HTTP cannot carry") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise UnreachableError(str(error)) from None
    return Reply(response.status_code, bytes(content[:_REPLY_BYTES]))


def _proxy(url: str) -> str | None:
    """Left to itself, httpx2 also reads ALL_PROXY, and fails on any call if that names SOCKS."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
