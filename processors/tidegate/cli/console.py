"""`tidegate console`: serve the approvers' web console until stopped."""

import asyncio
import logging
import signal
from contextlib import suppress
from typing import Annotated

import typer
import uvloop

from tidegate.cli.options import Config
from tidegate.console import DEMO_PRINCIPALS, serve
from tidegate.settings import Settings, load_settings

app = typer.Typer(add_completion=False)


@app.command()
def console(
    config: Config = None,
    host: Annotated[str | None, typer.Option(help="Default: console.host, or 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: console.port, or 8300.")
    ] = None,
    demo: Annotated[
        bool,
        typer.Option(
            "--demo", help="No sign-in: any visitor may act as a supervisor. Never in production."
        ),
    ] = False,
) -> None:
    """Serve the approvers' web console."""
    settings = load_settings(config)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # The console reports a lost broker once, where aiokafka would at every retry.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    with suppress(asyncio.CancelledError):
        uvloop.run(_serve(settings, host, port, demo))


async def _serve(settings: Settings, host: str | None, port: int | None, demo: bool) -> None:
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    principals = DEMO_PRINCIPALS if demo else None
    async with serve(settings, host=host, port=port, demo_principals=principals) as url:
        typer.echo(f"The console is at {url}", err=True)
        if demo:
            typer.echo("Demo mode: whoever can reach it can approve as a supervisor.", err=True)
        typer.echo("ready")
        await asyncio.Event().wait()
