"""`tidegate console`: serve the approvers' web console until stopped."""

from typing import Annotated

import typer

from tidegate.cli.options import Config
from tidegate.cli.serving import serve_until_stopped
from tidegate.console import DEMO_PRINCIPALS, serve
from tidegate.settings import load_settings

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
    principals = DEMO_PRINCIPALS if demo else None
    warning = "\nDemo mode: whoever can reach it can approve as a supervisor." if demo else ""
    server = serve(load_settings(config), host=host, port=port, demo_principals=principals)
    serve_until_stopped(server, lambda url: f"The console is at {url}{warning}")
