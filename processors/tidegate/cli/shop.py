"""`tidegate shop`: run the example shop until stopped."""

import asyncio
import signal
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from tidegate._support.processes import LOOPBACK
from tidegate.local.shop import Store, create_app, serving
from tidegate.local.shop.notes import notes_server

app = typer.Typer(add_completion=False)


@app.command()
def shop(
    host: Annotated[str, typer.Option(help="The shop asks nobody for a password.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8400,
    directory: Annotated[
        Path, typer.Option("--dir", help="Where the ledger is kept from one run to the next.")
    ] = Path(".tidegate/shop"),
    mcp_stdio: Annotated[
        bool, typer.Option("--mcp-stdio", help="Serve only the MCP tool, on stdin and stdout.")
    ] = False,
) -> None:
    """Run the fictional shop that the example desk's tools call."""
    with closing(Store(directory)) as store:
        if mcp_stdio:
            notes_server(store).run("stdio")
        else:
            uvloop.run(_serve(store, host, port))


async def _serve(store: Store, host: str, port: int) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with serving(create_app(store, host=host), host, port):
        typer.echo(f"The shop is at http://{host}:{port}", err=True)
        typer.echo("ready")
        await stopped.wait()
