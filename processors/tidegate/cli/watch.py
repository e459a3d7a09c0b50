"""`tidegate watch`: print a topic's committed records."""

import asyncio
from typing import Annotated, Any

import typer

from tidegate.cli import terminal
from tidegate.cli.options import AsJson, Config
from tidegate.client import AsyncClient, Record
from tidegate.errors import TidegateError
from tidegate.events import Approval, CommandResult, Result
from tidegate.kafka.catalogue import Topics
from tidegate.settings import load_settings

app = typer.Typer(add_completion=False)


@app.command()
def watch(
    topic: Annotated[str, typer.Argument(help="Such as results, approvals or dead-letters.")],
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin at the oldest record, instead of now.")
    ] = False,
    until_end: Annotated[
        bool, typer.Option("--until-end", help="Print what the topic holds, and stop.")
    ] = False,
    count: Annotated[
        int | None, typer.Option("--count", "-n", min=1, help="Stop after this many records.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0, help="Stop after this many seconds.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Follow a topic. It joins no consumer group, so it disturbs no worker.

    Exits 1 if --timeout comes before --count or the end.
    """
    settings = load_settings(config)
    topics = Topics(settings)
    name = topic if topic in topics else topics.bare(topic)

    async def run() -> None:
        async with (
            AsyncClient(settings) as client,
            client.follow(name, from_start=from_start, until_end=until_end) as feed,
        ):
            if not until_end:
                typer.echo(f"Watching {topics.name(name)}.", err=True)
            printed = 0
            try:
                async with asyncio.timeout(timeout):
                    async for record in feed:
                        (_print_json if as_json else _print)(record)
                        if (printed := printed + 1) == count:
                            return
            except TimeoutError:
                if count or until_end:
                    raise TidegateError(f"{timeout:g} s passed after {printed} records.") from None

    asyncio.run(run())


def _print_json(record: Record[Any]) -> None:
    headers = {name: raw.decode(errors="backslashreplace") for name, raw in record.headers.items()}
    event = record.event and record.event.model_dump(mode="json")
    at = record.at.isoformat().replace("+00:00", "Z")
    terminal.print_json(vars(record) | {"at": at, "headers": headers, "event": event})


def _print(record: Record[Any]) -> None:
    place = f"{record.partition}:{record.offset}"
    match event := record.event:
        case Result():
            terminal.print_result(event)
        case Approval():
            terminal.print_approval(event)
        case CommandResult():
            terminal.print_answer(event)
        case None:
            terminal.print_card(f"{place} {record.key or '-'}: {record.problem or 'forgotten'}", [])
        case _:
            fields = terminal.compact(event.model_dump(mode="json", exclude_none=True))
            terminal.print_card(f"{place} {type(event).__name__} {fields}", [])
