"""Subcommands that send one command. They all take the same options besides their own."""

import inspect
from collections.abc import Callable
from typing import Any

import typer

from tidegate.cli import sender as who
from tidegate.cli import terminal
from tidegate.cli.options import AsJson, Config
from tidegate.client import Client
from tidegate.events import CommandResult
from tidegate.settings import Settings, load_settings

Fields = dict[str, Any]
Then = Callable[[Settings, CommandResult, bool], None]


def register(app: typer.Typer, *builders: Callable[..., Fields], then: Then | None = None) -> None:
    """A builder has the name of a type of command, and makes the fields of that type.

    `then` prints more about an accepted command, and is told whether to print JSON.
    """
    for build in builders:
        app.command(build.__name__, help=build.__doc__)(_subcommand(build, then))


def _subcommand(build: Callable[..., Fields], then: Then | None) -> Callable[..., None]:
    def run(
        *,
        note: who.Note = None,
        command_id: who.CommandId = None,
        principal_id: who.As = None,
        roles: who.Roles = None,
        tenant: who.Tenant = None,
        attributes: who.Attributes = None,
        token_file: who.TokenFile = None,
        timeout: who.Timeout = 60,
        config: Config = None,
        as_json: AsJson = False,
        **own: Any,
    ) -> None:
        settings = load_settings(config)
        sender = who.Sender(principal_id, roles, tenant, attributes, token_file)
        fields = build(settings, **own) | {
            "type": build.__name__,
            "command_id": command_id,
            "note": note,
            "principal": sender.required(settings),
        }
        with Client(settings, token=sender.token) as client:
            given = {name: value for name, value in fields.items() if value is not None}
            answer = client.command(given, timeout=timeout)
        if as_json:
            terminal.print_json(answer.model_dump(mode="json"))
        else:
            terminal.print_answer(answer)
        if not answer.accepted:
            raise typer.Exit(1)
        if then:
            then(settings, answer, as_json)

    # Typer reads the options from the signature.
    _, *own = inspect.signature(build).parameters.values()
    *shared, _ = inspect.signature(run).parameters.values()
    vars(run)["__signature__"] = inspect.Signature([*own, *shared])
    return run
