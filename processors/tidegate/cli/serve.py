"""`tidegate serve`: the HTTP API, MCP and the console, until stopped."""

from typing import Annotated

import typer

from tidegate.cli.options import Config
from tidegate.cli.serving import serve_until_stopped
from tidegate.console.server import serve_api
from tidegate.settings import load_settings

app = typer.Typer(add_completion=False)


@app.command()
def serve(
    config: Config = None,
    host: Annotated[str | None, typer.Option(help="Default: serve.host, or 127.0.0.1.")] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Default: serve.port, or 8380. 0 takes a free one."),
    ] = None,
    console: Annotated[bool, typer.Option(help="Serve the approvers' console too.")] = True,
) -> None:
    """Serve the HTTP API and MCP. Each caller is judged as the holder of their token."""
    server = serve_api(load_settings(config), host=host, port=port, console=console)
    serve_until_stopped(server, lambda url: f"The API is at {url}/v1, and MCP at {url}/mcp")
