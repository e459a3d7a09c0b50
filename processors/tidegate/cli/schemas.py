"""`tidegate schemas`: the contract for programs in other languages."""

import json
from pathlib import Path
from typing import Annotated

import typer
import yaml

from tidegate.cli.options import AsJson, Config
from tidegate.errors import InputError
from tidegate.events.codec import PUBLIC_EVENTS
from tidegate.events.versions import NEWEST, OLDEST, schema_in
from tidegate.kafka.asyncapi import asyncapi
from tidegate.kafka.catalogue import Topics
from tidegate.kafka.registry import SchemaRegistry
from tidegate.settings import load_settings

app = typer.Typer(
    add_completion=False, no_args_is_help=True, help="The contract for programs in other languages."
)

Version = Annotated[int, typer.Option(min=OLDEST, max=NEWEST, help="The version of the events.")]


@app.command()
def write(
    directory: Annotated[Path, typer.Argument(help="It is made if need be.")],
    version: Version = NEWEST,
) -> None:
    """Write the Avro schema of each event that users write or read."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for event in PUBLIC_EVENTS:
            path = directory / f"{event.__name__}.avsc"
            text = json.dumps(schema_in(event, version).document, indent=2)
            path.write_text(text + "\n", encoding="utf-8")
            typer.echo(path)
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from None


@app.command("asyncapi")
def print_asyncapi(config: Config = None, as_json: AsJson = False) -> None:
    """Print the desk's topics and events as an AsyncAPI 3 document."""
    document = asyncapi(Topics(load_settings(config)))
    text = json.dumps(document) if as_json else yaml.safe_dump(document, sort_keys=False, width=100)
    typer.echo(text.rstrip())


@app.command()
def register(config: Config = None, version: Version = NEWEST, as_json: AsJson = False) -> None:
    """Register each users' topic's schemas, up to a version. It is safe to repeat."""
    settings = load_settings(config)
    if settings.registry is None:
        raise InputError("No registry is set. Set registry.url, or TIDEGATE_REGISTRY__URL.")
    registry = SchemaRegistry(settings)
    for topic in Topics(settings):
        if event := topic.event_type:
            # Clients write the oldest version that holds a record, so each must be there.
            *_, number = (
                registry.register(event, each, topic.name) for each in range(OLDEST, version + 1)
            )
            subject = registry.subject(topic.name)
            row = {"subject": subject, "event": event.__name__, "id": number}
            typer.echo(json.dumps(row) if as_json else f"{subject}: {event.__name__}, id {number}")
