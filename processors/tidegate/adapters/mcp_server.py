"""The connection to one MCP server, over stdio or streamable HTTP, through the official SDK."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client import session, stdio, streamable_http
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Tool

from tidegate.adapters import secrets
from tidegate.adapters.credentials import Credentials, Keyring, Presented
from tidegate.adapters.mcp_http import http_client
from tidegate.core.desk.adapters import Mcp

# A server may take longer to start than a call may take: it is then there for the next attempt.
_CONNECT_SECONDS = 60


def _without_traceback(record: logging.LogRecord) -> bool:
    """The SDK logs a reply that it cannot parse with an exception that quotes the reply."""
    record.exc_info = None
    return True


for _part in (session, stdio, streamable_http):
    _part.logger.addFilter(_without_traceback)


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


class McpServer:
    """Call `authenticate` before each use."""

    def __init__(self, settings: Mcp, keyring: Keyring, *, keep_alive: bool = False) -> None:
        self.credentials = Credentials(settings, keyring)
        self._settings = settings
        self._keep_alive = keep_alive
        self._headers: dict[str, str] = {}
        self._environment = {name: secrets.variable(name) for name in settings.secret_env}
        self._current: _Connection | None = None
        self._connections: set[_Connection] = set()

    @property
    def is_open(self) -> bool:
        return self._current is not None and self._current.is_open

    async def authenticate(self) -> Presented:
        presented = await self.credentials.present()
        self._headers = presented.headers
        return presented

    def hidden_in(self, text: str, presented: Presented) -> str:
        return secrets.hidden_in(text, [*presented.headers.values(), *self._environment.values()])

    @asynccontextmanager
    async def listing(self, until: str | None = None) -> AsyncIterator[tuple[Client, list[Tool]]]:
        """A client that has just listed the server's tools, as far as the one named `until`."""
        connection = self._take_connection()
        try:
            client = await connection.client()
            try:
                tools = await _list(client, until)
            except BaseException:
                self._retire(connection)
                raise
            yield client, tools
        finally:
            connection.users -= 1
            if connection is not self._current and not connection.users:
                connection.close()

    async def aclose(self) -> None:
        self._current = None
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*(each.task for each in self._connections), return_exceptions=True)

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
                http = await stack.enter_async_context(
                    http_client(
                        self._settings.url, lambda: self._headers, keep_alive=self._keep_alive
                    )
                )
                # Or one call's dropped connection would end every other call in flight.
                target = streamable_http_client(
                    self._settings.url, http_client=http, keep_open_on_network_error=True
                )
            else:
                command, *arguments = self._settings.command or []
                server = StdioServerParameters(
                    command=command, args=arguments, env=self._environment
                )
                # A child needs a real file, and `sys.stderr` may have been replaced by a buffer.
                target = stdio_client(server, errlog=sys.__stderr__ or sys.stderr)
            # A result that fails its output schema still says that the tool ran.
            client = Client(target, cache=None, validate_tool_results=False)
            yield await stack.enter_async_context(client)


async def _list(client: Client, until: str | None) -> list[Tool]:
    tools: list[Tool] = []
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor) or any(tool.name == until for tool in page.tools):
            return tools
