"""Serving an application on a port, for the length of a block."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from tidegate.errors import InputError

HEADER_BYTES = 80_000  # Room for the longest token that is verified, and a delegate's principal.
_REACHED_AT = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_HEADERS = [("Cache-Control", "no-store"), ("X-Content-Type-Options", "nosniff")]
# Longer than load balancers keep an idle connection, or they would send on one as it closes.
_IDLE_SECONDS = 75
_DRAIN_SECONDS = 5


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Signals belong to the program that opens the block."""
        return nullcontext()


def bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        is_name = isinstance(error, socket.gaierror) or (error.errno or 0) <= 0
        cause = "there is no such host" if is_name else os.strerror(error.errno or 0)
        raise InputError(f"The server cannot listen on {host}:{port}: {cause}.") from None
    # Connections inherit it. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def listening(app: ASGIApp, listener: socket.socket) -> AsyncIterator[str]:
    """Gives the URL. Calls that are under way at the end get a few seconds to finish."""
    host, port, *_ = listener.getsockname()
    options = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        # An access log would hold the ids of people's requests.
        access_log=False,
        server_header=False,
        headers=_HEADERS,
        h11_max_incomplete_event_size=HEADER_BYTES,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = _Server(options)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        name = _REACHED_AT.get(host, host)
        yield f"http://{f'[{name}]' if ':' in name else name}:{port}"
    finally:
        server.should_exit = True
        await serving
