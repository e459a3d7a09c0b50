"""`tidegate tools`: pause or resume a tool."""

from typing import Annotated

import typer

from tidegate.cli.commanding import Fields, register
from tidegate.settings import Settings

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="Pause or resume a tool. Exits 1 when the command is not accepted.",
)

ToolName = Annotated[str, typer.Argument(help="A tool of the desk.")]


def pause(_: Settings, tool: ToolName) -> Fields:
    """Hold a tool's effects, unsent, until it is resumed."""
    return {"tool": tool}


def resume(_: Settings, tool: ToolName) -> Fields:
    """Send a paused tool's effects again."""
    return {"tool": tool}


register(app, pause, resume)
