"""Tools on an MCP server, over stdio or streamable HTTP, through the official SDK.

Before each call the adapter has the server list its tools. A server that has died, or lost its
session, thus shows while nothing is at stake, and not as a write with an unknown outcome.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, TextContent

from tidegate.adapters.protocol import Call, Reply
from tidegate.adapters.secrets import secret, secret_headers
from tidegate.core.desk.adapters import Mcp

_META_PREFIX = "dev.tidegate/"
# A server may take longer to start than a call may take: it is then there for the next attempt.
_CONNECT_SECONDS = 60


def _without_traceback(record: logging.LogRecord) -> bool:
    """The SDK logs a reply that it cannot parse with an exception that quotes the reply."""
    record.exc_info = None
    return True


for _transport in ("stdio", "streamable_http"):
    logging.getLogger(f"mcp.client.{_transport}").addFilter(_without_traceback)


class _Connection:
    """An open client, which calls share. The SDK needs one task both to open and to close it."""

    def __init__(self, connect: Callable[[], AbstractAsyncContextManager[Client]]) -> None:
        self.users = 0
        self._opened: asyncio.Future[Client | Exception] = asyncio.Future()
        self._done = asyncio.Event()
        self.task = asyncio.create_task(self._hold(connect))

    @property
    def is_open(self) -> bool:
        return self._opened.done() and isinstance(self._opened.result(), Client)

    async def client(self) -> Client:
        opened = await asyncio.shield(self._opened)
        if isinstance(opened, Exception):
            raise opened
        return opened

    def close(self) -> None:
        self._done.set()
        if not self._opened.done():
            self.task.cancel()

    async def _hold(self, connect: Callable[[], AbstractAsyncContextManager[Client]]) -> None:
        failure: Exception = ConnectionAbortedError()
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as limit, connect() as client:
                limit.reschedule(None)
                self._opened.set_result(client)
                await self._done.wait()
        except Exception as error:
            # Once it is open, each call in flight gets an error of its own from the SDK.
            failure = error
        finally:
            if not self._opened.done():
                self._opened.set_result(failure)


class McpAdapter:
    def __init__(self, settings: Mcp, *, keep_alive: bool) -> None:
        self._settings = settings
        self._keep_alive = keep_alive
        self._headers = secret_headers(settings.secret_headers)
        self._environment = {variable: secret(variable) for variable in settings.secret_env}
        self._current: _Connection | None = None
        self._connections: set[_Connection] = set()

    async def send(self, call: Call) -> Reply:
        call.preparing()
        was_open = self._current is not None and self._current.is_open
        try:
            return await self._send(call)
        except Exception:
            if call.may_have_left or not was_open:
                raise
        return await self._send(call)  # The old connection was stale, and nothing has left.

    async def aclose(self) -> None:
        self._current = None
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*(each.task for each in self._connections), return_exceptions=True)

    async def _send(self, call: Call) -> Reply:
        connection = self._take_connection()
        name = self._settings.tool or call.tool
        try:
            client = await connection.client()
            try:
                if not await _lists(client, name):
                    return Reply("unsent", error=f"the MCP server lists no tool named {name}")
            except BaseException:
                self._retire(connection)
                raise
            call.sending()
            return await self._call_tool(client, name, call)
        finally:
            connection.users -= 1
            if connection is not self._current and not connection.users:
                connection.close()

    async def _call_tool(self, client: Client, name: str, call: Call) -> Reply:
        key_argument = self._settings.key_argument
        arguments = call.arguments | ({key_argument: call.dedup_key} if key_argument else {})
        try:
            # The session's method sends once. The client's own may send again by itself.
            result = await client.session.call_tool(name, arguments, meta=_meta(call))
        except MCPError as error:
            return Reply("unknown", error=f"MCP error {error.code}")
        if result.is_error:
            return Reply(self._settings.is_error, _output(result), "the MCP tool set is_error")
        return Reply("succeeded", _output(result))

    def _take_connection(self) -> _Connection:
        if self._current is None or self._current.task.done():
            new = self._current = _Connection(self._connect)
            self._connections.add(new)
            new.task.add_done_callback(lambda _: self._connections.discard(new))
        self._current.users += 1
        return self._current

    def _retire(self, connection: _Connection) -> None:
        """Later calls connect anew. It closes once the calls in flight on it have ended."""
        if connection is self._current:
            self._current = None

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        async with AsyncExitStack() as stack:
            target: Any
            if self._settings.url:
                http = await stack.enter_async_context(self._http_client())
                # Or one call's dropped connection would end every other call in flight.
                target = streamable_http_client(
                    self._settings.url, http_client=http, keep_open_on_network_error=True
                )
            else:
                command, *arguments = self._settings.command or []
                target = StdioServerParameters(
                    command=command, args=arguments, env=self._environment
                )
            # A result that fails its output schema still says that the tool ran.
            client = Client(target, cache=None, validate_tool_results=False)
            yield await stack.enter_async_context(client)

    def _http_client(self) -> httpx2.AsyncClient:
        idle = 32 if self._keep_alive else 0
        return httpx2.AsyncClient(
            headers=self._headers,
            timeout=None,  # The runner keeps the time.
            max_redirects=0,
            limits=httpx2.Limits(max_keepalive_connections=idle, keepalive_expiry=4),
            # As for REST tools: no proxy from the environment, and the system's authorities.
            trust_env=False,
            verify=ssl.create_default_context(),
        )


async def _lists(client: Client, name: str) -> bool:
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        if any(tool.name == name for tool in page.tools):
            return True
        if not (cursor := page.next_cursor):
            return False


def _meta(call: Call) -> Any:
    ours = {
        "idempotency-key": call.dedup_key,
        "deadline": call.deadline and call.deadline.isoformat(),
        "principal-id": call.principal_id,
        "tenant": call.tenant,
    }
    meta = {_META_PREFIX + name: value for name, value in ours.items() if value is not None}
    return meta | {"traceparent": call.traceparent}


def _output(result: CallToolResult) -> Any:
    if result.structured_content is not None:
        return result.structured_content
    return "\n".join(part.text for part in result.content if isinstance(part, TextContent)) or None
