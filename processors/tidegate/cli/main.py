"""The `tidegate` command. A command's module is imported only when it is asked for."""

import importlib
import importlib.metadata
import sys
from typing import Annotated

import typer

from tidegate.errors import InputError, TidegateError

# Each module holds a `typer.Typer` named `app`: one command, or a group of them.
COMMANDS = {
    "demo": "Start everything, play the example requests and print what happened.",
    "init": "Write a copy of the example desk to edit.",
    "check": "Validate settings, policy, policy test cases and the cluster.",
    "policy": "Prove a policy's claims, or compare two policies.",
    "run": "Run the named stages, or all of them.",
    "status": "Print workers, lag, policy versions, paused tools and what waits.",
    "send": "Publish requests.",
    "watch": "Follow a topic.",
    "approvals": "List what waits for a person, and decide.",
    "erase": "Erase a person's requests, and say where copies remain.",
    "tools": "Pause or resume a tool.",
    "serve": "Serve the HTTP API and MCP, with each caller's own identity.",
    "console": "Serve the approvers' web console.",
    "mcp": "Offer the desk's tools to outside agents, through the gateway.",
    "audit": "Read the audit log, check it, or try another policy on it.",
    "dead-letters": "List or redrive records that could not be read.",
    "topics": "Create topics, upgrade their events, or print least-privilege ACLs.",
    "schemas": "Register or write the Avro schemas and the AsyncAPI document.",
    "train": "Train the local decision model.",
    "decide": "Run a decision model on rows of text.",
    "calibrate": "Pick the margin for a wanted wrong-route rate.",
    "eval": "Measure routing, cost and authorization on a labelled set.",
    "broker": "Run a local Apache Kafka.",
    "shop": "Run the example shop.",
}


def _overview() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, help=_SUMMARY)

    @app.callback()
    def options(
        _: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    ) -> None:
        """Only for the help: `main` answers --version itself."""

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app


_SUMMARY = "Route requests on Apache Kafka, with a deterministic gateway before every tool call."


def main() -> None:
    try:
        _run_command()
    except KeyboardInterrupt:  # Typer deals with one that comes after the imports.
        sys.exit(130)


def _run_command() -> None:
    name, *arguments = sys.argv[1:] or [""]
    if name == "--version":
        typer.echo(f"tidegate {importlib.metadata.version('tidegate')}")
        return
    if name not in COMMANDS:
        _overview()(prog_name="tidegate")
        return
    app = importlib.import_module(f"tidegate.cli.{name.replace('-', '_')}").app
    # Typer's rich tracebacks print local variables, which can hold secrets and customer text.
    app.pretty_exceptions_enable = False
    try:
        app(arguments, prog_name=f"tidegate {name}")
    except TidegateError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
