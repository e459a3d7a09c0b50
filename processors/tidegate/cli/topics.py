"""`tidegate topics`: create the topics, upgrade their events, or print who may use them."""

import shlex
from collections import defaultdict
from typing import Annotated

import orjson
import typer

from tidegate.cli.options import AsJson, Config
from tidegate.errors import InputError
from tidegate.events.versions import NEWEST
from tidegate.kafka import topics
from tidegate.kafka.acls import rights, roles
from tidegate.kafka.connection import Connection
from tidegate.kafka.deployment import move_on
from tidegate.settings import Settings, load_settings

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Tidegate's topics in Kafka.")


@app.command()
def apply(config: Config = None, as_json: AsJson = False) -> None:
    """Create the topics that are missing, and mend the settings of the others."""
    for applied in topics.apply(load_settings(config)):
        if as_json:
            typer.echo(orjson.dumps(applied._asdict()))
        else:
            changes = "".join(f" {name}={value}" for name, value in applied.changed.items())
            if applied.refused:
                changes += f" (the cluster sets {', '.join(applied.refused)})"
            typer.echo(f"{applied.action:<10} {applied.topic}{changes}")


@app.command()
def upgrade(config: Config = None, as_json: AsJson = False) -> None:
    """Write the newest version of the events, once every reader knows it. There is no way back."""
    before = move_on(load_settings(config))
    if as_json:
        typer.echo(orjson.dumps({"before": before, "version": NEWEST}))
    elif before == NEWEST:
        typer.echo(f"The deployment is already at version {NEWEST}.")
    else:
        typer.echo(
            f"Moved from version {before} to {NEWEST}. Restart the workers, in any order: each "
            f"writes version {before} until then."
        )


@app.command()
def acls(
    chosen: Annotated[
        list[str] | None, typer.Argument(metavar="[ROLE]...", help="Stages or roles. Default: all.")
    ] = None,
    config: Config = None,
    principal: Annotated[
        str | None,
        typer.Option(
            help="Each role's Kafka principal, such as 'User:CN={role}'. "
            "Default: a stage's own SASL user, or else User:tidegate-{role}."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the least rights of each stage and outside role, as kafka-acls commands."""
    settings = load_settings(config)
    catalogue = topics.Topics(settings)
    known = roles(catalogue)
    if unknown := [role for role in chosen or () if role not in known]:
        raise InputError(f"There is no role {unknown[0]!r}. There are: {', '.join(known)}.")
    for role in chosen or known:
        who = principal.replace("{role}", role) if principal else _principal(settings, role)
        needed = rights(catalogue, role)
        if as_json:
            for right in needed:
                typer.echo(orjson.dumps({"role": role, "principal": who} | right._asdict()))
            continue
        resources: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        for right in needed:
            resources[right.pattern, right.operations] += [f"--{right.resource_type}", right.name]
        typer.echo(f"# {role}")
        for (pattern, operations), names in resources.items():
            words = ["kafka-acls.sh", "--bootstrap-server", settings.bootstrap_servers]
            words += ["--add", "--allow-principal", who, "--resource-pattern-type", pattern]
            words += [word for operation in operations for word in ("--operation", operation)]
            # Run as a script, it hands `--command-config FILE` on to every command.
            typer.echo(shlex.join([*words, *names]) + ' "$@"')


def _principal(settings: Settings, role: str) -> str:
    sasl = Connection(settings, role).sasl
    is_own = sasl is not None and sasl is not settings.kafka.sasl
    return f"User:{sasl.username if sasl and is_own and sasl.username else f'tidegate-{role}'}"
