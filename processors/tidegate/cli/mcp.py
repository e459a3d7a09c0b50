"""`tidegate mcp`: offer the desk's tools to an outside agent."""

import asyncio
import os
import socket
from typing import Annotated, Any

import typer
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tidegate._support.processes import LOOPBACK
from tidegate.cli import sender as who
from tidegate.cli.options import Config
from tidegate.client import AsyncClient
from tidegate.client.payloads import bearer
from tidegate.errors import TidegateError
from tidegate.serve.mcp import Tools
from tidegate.settings import load_settings

app = typer.Typer(add_completion=False)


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
    timeout: who.Timeout = 25,
    config: Config = None,
) -> None:
    """Serve MCP. Each call crosses the gateway, as an operation that a model proposed."""
    settings = load_settings(config)
    sender = who.Sender(principal_id, roles, tenant, attributes, token_file)
    principal, token = sender.required(settings), sender.token
    if token is not None:
        bearer(token)

    async def run() -> None:
        async with AsyncClient(settings) as client:
            tools = Tools(settings, client, principal, token, only=only or (), patience=timeout)
            # A wrong address is for whoever starts this to see, not for the agent.
            async with client.results():
                pass
            await (_on_stdio(tools.server()) if port is None else _on_http(tools.server(), port))

    asyncio.run(run())


async def _on_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


async def _on_http(server: Server[Any], port: int) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise TidegateError(f"Cannot listen on port {port}: {cause}.") from None
    # For a loopback host the SDK checks Host and Origin, which keeps web pages out.
    asgi = server.streamable_http_app(stateless_http=True, json_response=True, host=LOOPBACK)
    options = uvicorn.Config(asgi, log_level="warning", timeout_graceful_shutdown=5)
    with listener:
        typer.echo(f"MCP is at http://{LOOPBACK}:{listener.getsockname()[1]}/mcp", err=True)
        typer.echo("ready")
        await uvicorn.Server(options).serve([listener])
