"""`tidegate tools`: import tools for a desk, and pause or resume one."""

from pathlib import Path
from typing import Annotated

import typer

from tidegate.cli.commanding import Fields, register
from tidegate.errors import InputError
from tidegate.settings import Settings

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="Import, pause or resume tools. Exits 1 when a command is not accepted.",
)

ToolName = Annotated[str, typer.Argument(help="A tool of the desk.")]


def pause(_: Settings, tool: ToolName) -> Fields:
    """Hold a tool's effects, unsent, until it is resumed."""
    return {"tool": tool}


def resume(_: Settings, tool: ToolName) -> Fields:
    """Send a paused tool's effects again."""
    return {"tool": tool}


register(app, pause, resume)


@app.command("import")
def import_tools(
    openapi: Annotated[
        Path | None, typer.Option(help="An OpenAPI 3 file, in JSON or YAML.")
    ] = None,
    mcp: Annotated[str | None, typer.Option(help="An MCP server's URL, or its command.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Only this tool. Repeatable.")] = None,
    base_url: Annotated[str | None, typer.Option(help="With --openapi: the API's address.")] = None,
    secret_header: Annotated[
        list[str] | None, typer.Option(help="With an MCP URL: HEADER=VARIABLE. Repeatable.")
    ] = None,
    secret_env: Annotated[
        list[str] | None, typer.Option(help="With an MCP command: a variable to pass on.")
    ] = None,
    trust_reads: Annotated[
        bool, typer.Option("--trust-reads", help="Promise read_only for GET and readOnlyHint.")
    ] = False,
) -> None:
    """Print tools for a desk, from an OpenAPI document or an MCP server."""
    # Pausing a tool is urgent, and must not wait for these imports.
    from tidegate.adapters.importing.printing import Imported

    imported = Imported(only or ())
    imported.notes.append("Delete the tools that you do not need, and narrow the arguments.")
    if openapi and not (mcp or secret_header or secret_env):
        from tidegate.adapters.importing.openapi import from_openapi

        if base_url and not base_url.startswith(("http://", "https://")):
            raise InputError("--base-url must start with http:// or https://.")
        from_openapi(openapi, imported, base_url=base_url, trust_reads=trust_reads)
    elif mcp and not (openapi or base_url):
        from tidegate.adapters.importing.mcp import from_mcp

        from_mcp(
            mcp.strip(),
            imported,
            secret_headers=secret_header or (),
            secret_env=secret_env or (),
            trust_reads=trust_reads,
        )
    else:
        raise InputError(
            "Give either --openapi FILE, which takes --base-url, or --mcp URL_OR_COMMAND, "
            "which takes --secret-header and --secret-env."
        )
    for line in imported.left_out:
        typer.echo(line, err=True)
    imported.check_found()
    typer.echo(imported.as_yaml(), nl=False)
