"""`tidegate erase`: remove a person's content, and say where copies remain."""

from collections.abc import Iterator
from typing import Annotated

import typer

from tidegate.cli import terminal
from tidegate.cli.commanding import Fields, register
from tidegate.events import CommandResult
from tidegate.kafka.copies import Copy, remaining_copies
from tidegate.settings import Settings

app = typer.Typer(add_completion=False)

_ELSEWHERE = (
    "The audit log has ids, digests, and the arguments and facts that the audit guide lists.",
    "Workers' state folders may keep old values until RocksDB rewrites its files. To be sure, "
    "delete them once the state topics are compacted.",
    "Tidegate cannot reach exports, training files, backups, targets, model providers or your own "
    "consumers.",
)


def erase(
    _: Settings,
    requester: Annotated[
        str, typer.Argument(metavar="PRINCIPAL_ID", help="Whom to erase, in your own tenant.")
    ],
) -> Fields:
    """End a person's open requests, and remove their text, arguments and replies for good."""
    return {"requester_id": requester}


def _print_copies(settings: Settings, answer: CommandResult, as_json: bool) -> None:
    copies = remaining_copies(settings, answer.at)
    if as_json:
        rows = [c._asdict() | {"until": c.until and c.until.isoformat()} for c in copies]
        terminal.print_json({"copies": rows, "elsewhere": list(_ELSEWHERE)})
    else:
        typer.echo("\n".join(_lines(copies)))


def _lines(copies: list[Copy]) -> Iterator[str]:
    yield "Copies may remain in these topics until the end of these days (UTC):"
    width = max(len(copy.topic) for copy in copies)
    for copy in copies:
        setting = "max.compaction.lag.ms" if copy.compacted else "retention.ms"
        until = f"{copy.until:%Y-%m-%d}" if copy.until else f"no date: {setting} sets no limit"
        how = ", by compaction" if copy.compacted and copy.until else ""
        source = "" if copy.is_read else " (by the desk: the topic's settings could not be read)"
        yield f"  {copy.topic:<{width}}  {until}{how}{source}"
    yield "The dates by compaction hold while the workers run."
    yield from _ELSEWHERE


register(app, erase, then=_print_copies)
