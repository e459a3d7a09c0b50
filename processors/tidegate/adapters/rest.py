"""Tools behind HTTP. One attempt is one request: nothing here redirects or resends."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import aiohttp
import orjson
from aiohttp.connector import Connection
from yarl import URL

from tidegate.adapters.protocol import Call, Reply
from tidegate.adapters.secrets import secret_headers
from tidegate.core.desk.adapters import Rest
from tidegate.core.desk.urls import UnfitValueError, UrlTemplate, quoted

# Under the 5 s after which many servers close an idle connection.
_KEEP_ALIVE_SECONDS = 4
# A reply may be indented or escaped, so more is read than the output may hold.
_READ_FACTOR = 4
_TOO_LARGE = "the output was too large, and was dropped"
_current_call: ContextVar[Call] = ContextVar("current_call")


class _Connector(aiohttp.TCPConnector):
    """Marks the last moment before a request leaves: when it has been given its connection."""

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        call = _current_call.get()
        if call.may_have_left:
            # aiohttp is back to resend a GET, PUT or DELETE whose connection dropped.
            raise aiohttp.ServerDisconnectedError
        connection = await super().connect(*arguments, **options)
        try:
            call.sending()
        except BaseException:
            connection.close()
            raise
        return connection


class RestAdapter:
    """Each has a pool of its own, so a slow target takes no other tool's connections."""

    def __init__(
        self, settings: Rest, *, keep_alive: bool, read_only: bool, output_bytes: int
    ) -> None:
        self._settings = settings
        self._keep_alive = keep_alive
        self._output_bytes = output_bytes
        self._url = UrlTemplate(settings.url)
        self._headers = settings.headers | secret_headers(settings.secret_headers)
        statuses = settings.statuses
        self._meanings = _meanings(
            succeeded=statuses.succeeded, failed=statuses.failed, unsent=statuses.retry
        )
        if read_only:
            absent = (code for code in (404, 410) if self._meanings.get(code, "failed") == "failed")
            self._meanings |= dict.fromkeys(absent, "not_found")
        self._ask_url = UrlTemplate(settings.ask.url) if settings.ask else None
        self._session: aiohttp.ClientSession | None = None

    async def send(self, call: Call) -> Reply:
        call.preparing()
        try:
            url = self._url.fill(_url_values(call))
        except UnfitValueError as error:
            return Reply("failed", error=str(error))
        used, method = self._url.placeholders, self._settings.method
        rest = {name: value for name, value in call.arguments.items() if name not in used}
        headers = {self._settings.key_header: call.dedup_key, "traceparent": call.traceparent}
        if call.deadline:
            headers["Tidegate-Deadline"] = call.deadline.isoformat()
        if method in ("GET", "DELETE"):
            url, body = _with_query(url, rest), None
        else:
            body = aiohttp.BytesPayload(orjson.dumps(rest), content_type="application/json")
        return await self._exchange(call, method, url, headers, body, self._meanings)

    async def ask(self, call: Call) -> Reply:
        ask = self._settings.ask
        if ask is None or self._ask_url is None:
            return Reply("unknown", error="the tool declares no way to ask")
        call.preparing()
        url = self._ask_url.fill(_url_values(call))
        meanings = _meanings(succeeded=ask.succeeded, failed=ask.failed, not_found=ask.not_found)
        headers = {"traceparent": call.traceparent}
        return await self._exchange(call, "GET", url, headers, None, meanings)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def _exchange(
        self,
        call: Call,
        method: str,
        url: str,
        headers: dict[str, str],
        body: aiohttp.BytesPayload | None,
        meanings: Mapping[int, Any],
    ) -> Reply:
        self._session = self._session or self._open()
        token = _current_call.set(call)
        try:
            async with self._session.request(
                method, URL(url, encoded=True), headers=headers, data=body, allow_redirects=False
            ) as response:
                status = meanings.get(response.status, "unknown")
                error = None if status == "succeeded" else f"HTTP {response.status}"
                if status not in ("succeeded", "failed"):
                    return Reply(status, error=error)
                content = bytearray()
                while chunk := await response.content.readany():
                    content += chunk
                    if len(content) > self._output_bytes * _READ_FACTOR:
                        return Reply(status, error=error or _TOO_LARGE)
                return Reply(status, _parsed(content), error)
        finally:
            _current_call.reset(token)

    def _open(self) -> aiohttp.ClientSession:
        if self._keep_alive:
            connector = _Connector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        else:
            connector = _Connector(limit=0, force_close=True)
        return aiohttp.ClientSession(
            connector=connector,
            headers=self._headers,
            # A cookie that was set for one principal's call must not ride on another's.
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # The runner keeps the time.
        )


def _meanings(**statuses: list[int]) -> dict[int, str]:
    return {status: meaning for meaning, listed in statuses.items() for status in listed}


def _url_values(call: Call) -> dict[str, Any]:
    own = {"principal_id": call.principal_id, "tenant": call.tenant, "dedup_key": call.dedup_key}
    return call.arguments | own


def _with_query(url: str, arguments: Mapping[str, Any]) -> str:
    query = "&".join(
        f"{quoted(name)}={quoted(item)}"
        for name, value in arguments.items()
        for item in (value if isinstance(value, list) else [value])
    )
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def _parsed(content: bytearray) -> Any:
    text = content.decode("utf-8-sig", errors="replace")
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text or None
