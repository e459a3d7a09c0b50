"""`tidegate mcp`: offer the desk's tools to an outside agent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Annotated, Any

import typer
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tidegate._support.processes import LOOPBACK
from tidegate.cli import sender as who
from tidegate.cli.options import Config
from tidegate.cli.serving import serve_until_stopped
from tidegate.client.payloads import bearer
from tidegate.serve.hosting import bind, listening
from tidegate.serve.mcp_local import local_server
from tidegate.settings import load_settings
from tidegate.settings.serve import MCP_WAIT

app = typer.Typer(add_completion=False)

_WAIT_SECONDS = MCP_WAIT.total_seconds()


@app.command()
def mcp(
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Serve HTTP on this loopback port, instead of stdio."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option("--tool", help="Offer only this tool. Repeat it for more.")
    ] = None,
    principal_id: who.As = None,
    roles: who.Roles = None,
    tenant: who.Tenant = None,
    attributes: who.Attributes = None,
    token_file: who.TokenFile = None,
    timeout: who.Timeout = _WAIT_SECONDS,
    config: Config = None,
) -> None:
    """Serve MCP. Each call crosses the gateway, as an operation that a model proposed."""
    settings = load_settings(config)
    sender = who.Sender(principal_id, roles, tenant, attributes, token_file)
    principal, token = sender.required(settings), sender.token
    if token is not None:
        bearer(token)

    opened = local_server(settings, principal, token, only=only or (), patience=timeout)
    if port is None:
        asyncio.run(_on_stdio(opened))
    else:
        serve_until_stopped(_on_http(opened, port), lambda url: f"MCP is at {url}/mcp")


async def _on_stdio(opened: AbstractAsyncContextManager[Server[Any]]) -> None:
    async with opened as server, stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


@asynccontextmanager
async def _on_http(
    opened: AbstractAsyncContextManager[Server[Any]], port: int
) -> AsyncIterator[str]:
    with bind(LOOPBACK, port) as listener:
        async with opened as server:
            # For a loopback host the SDK checks Host and Origin, which keeps web pages out.
            app = server.streamable_http_app(stateless_http=True, json_response=True, host=LOOPBACK)
            async with server.session_manager.run(), listening(app, listener) as url:
                yield url
