"""The HTTP under an MCP client. The SDK hides a reply's status, and this brings it back."""

import ssl
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import httpx2
from mcp import MCPError
from yarl import URL

from tidegate.adapters import replies
from tidegate.adapters.proxies import Proxies

# These come from what guards a server, before any tool runs. The SDK needs to see the others.
_REFUSALS = (401, 402, 403, 413, 429)
_MARK = "dev.tidegate/refusal"
_MOST_BYTES = 64 * 1024


class Refusal(NamedTuple):
    status: int
    retry_after: str
    words: str | None


def refusal_in(error: BaseException) -> Refusal | None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    data = error.data if isinstance(error, MCPError) else None
    return Refusal(*data[_MARK]) if isinstance(data, dict) and _MARK in data else None


def http_client(
    url: str, headers: Callable[[], Mapping[str, str]], *, keep_alive: bool
) -> httpx2.AsyncClient:
    transport = _Transport(
        headers,
        limits=httpx2.Limits(max_keepalive_connections=32 if keep_alive else 0, keepalive_expiry=4),
        # As for REST tools: the system's authorities.
        verify=ssl.create_default_context(),
        proxy=Proxies().for_url(URL(url)),
    )
    # The runner keeps the time.
    return httpx2.AsyncClient(transport=transport, timeout=None, max_redirects=0, trust_env=False)


class _Transport(httpx2.AsyncHTTPTransport):
    """Only a connection's first request may be redirected, so a call is never sent twice."""

    def __init__(self, headers: Callable[[], Mapping[str, str]], **options: Any) -> None:
        super().__init__(**options)
        self._headers = headers
        self._url: httpx2.URL | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        is_first = self._url is None
        request.url = self._url = self._url or request.url
        request.headers.update(self._headers())
        response = await super().handle_async_request(request)
        if is_first and (moved := _moved_by_a_slash(request.url, response)):
            await response.aclose()
            request.url = self._url = moved
            response = await super().handle_async_request(request)
        return await _marked(response) if response.status_code in _REFUSALS else response


def _moved_by_a_slash(url: httpx2.URL, response: httpx2.Response) -> httpx2.URL | None:
    """Only the path is taken: behind a proxy, a server often has its own origin wrong."""
    if response.status_code not in (307, 308):
        return None
    path = url.join(response.headers.get("Location", "")).path
    is_twin = path != url.path and path.rstrip("/") == url.path.rstrip("/")
    return url.copy_with(path=path) if is_twin else None


async def _marked(response: httpx2.Response) -> httpx2.Response:
    """The same refusal as a JSON-RPC error, which the SDK hands to the call that it answers."""
    content = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > _MOST_BYTES:
                break
    finally:
        await response.aclose()
    body = replies.parsed(content)
    is_page = replies.is_html(body, response.headers.get("Content-Type", ""))
    words = None if is_page else replies.explanation(body)
    status = response.status_code
    refusal = Refusal(status, response.headers.get("Retry-After", ""), words)
    error = {"code": -32000, "message": f"HTTP {status}", "data": {_MARK: refusal}}
    return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error})
