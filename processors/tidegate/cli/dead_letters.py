"""`tidegate dead-letters`: records that could not be read."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from tidegate.audit import printable
from tidegate.cli.options import AsJson, Config
from tidegate.cli.sender import TOKEN_VARIABLE, Sender, TokenFile
from tidegate.cli.terminal import compact, print_json
from tidegate.client import Client
from tidegate.core.intake.redrive import revived
from tidegate.errors import InputError
from tidegate.events import Command, DeadLetter, Envelope
from tidegate.kafka.registry import build_codec
from tidegate.settings import load_settings

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="List or redrive records that could not be read.",
)

Code = Annotated[str | None, typer.Option(help="Only letters with this reason code.")]


@app.command("list")
def list_letters(config: Config = None, code: Code = None, as_json: AsJson = False) -> None:
    """List the dead letters. With --json, each has its bytes, in URL-safe base64."""
    with Client(load_settings(config)) as client:
        count = 0
        for letter_id, letter in _letters(client, code):
            count += 1
            origin, reason = letter.origin, letter.reason
            _print(
                as_json,
                {"id": letter_id} | letter.model_dump(mode="json"),
                f"{letter_id}  {origin.at:%Y-%m-%d %H:%M:%S}Z  "
                f"{origin.topic}[{origin.partition}]@{origin.offset}  "
                f"{reason.code}: {reason.message}",
            )
    if not count and not as_json:
        typer.echo(
            "There are no dead letters." if code is None else "No dead letter has that code."
        )


@app.command()
def redrive(
    ids: Annotated[list[str] | None, typer.Argument(help="Ids, as `list` prints them.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every letter, in place of ids.")] = False,
    code: Code = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be sent.")] = False,
    token_file: TokenFile = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Send again the letters that can now be read. Exits 1 if any cannot be sent."""
    if bool(ids) == every:
        raise InputError("Name the letters by their ids, or give --all, but not both.")
    settings, token = load_settings(config), Sender(None, None, None, None, token_file).token
    if settings.identity.mode == "jwt" and not (token or dry_run):
        raise InputError(
            f"A dead letter keeps no token. In {TOKEN_VARIABLE} or --token-file, give its "
            "sender's, or that of a delegate who may speak for them."
        )
    codec, skipped = build_codec(settings), 0
    with Client(settings, token=token) as client:
        letters = {name: got for name, got in _letters(client, code) if not ids or name in ids}
        if missing := [name for name in ids or () if name not in letters]:
            raise InputError(f"There is no dead letter {missing[0]!r}, so none was sent.")
        for letter_id in sorted(letters, key=lambda name: _sending_order(letters[name])):
            payload = revived(letters[letter_id], settings, codec, datetime.now(UTC))
            if isinstance(payload, str):
                sent, action, detail = None, "skipped", payload
            else:
                sent = payload.model_dump(mode="json", exclude_defaults=True)
                action, detail = ("would_send", "") if dry_run else _send(client, payload)
            skipped += action == "skipped"
            row = {"id": letter_id, "action": action, "detail": detail or None, "record": sent}
            shown = compact(sent) if sent else ""
            _print(as_json, row, "  ".join(filter(None, [letter_id, action, detail, shown])))
    if skipped:
        raise typer.Exit(1)


def _letters(client: Client, code: str | None) -> Iterator[tuple[str, DeadLetter]]:
    with client.follow("dead-letters", until_end=True) as feed:
        for record in feed:
            letter_id = f"{record.partition}:{record.offset}"
            if record.event is None:
                typer.echo(
                    printable(f"{letter_id} is not a dead letter: {record.problem}"), err=True
                )
            elif code in (None, record.event.reason.code):
                yield letter_id, record.event


def _sending_order(letter: DeadLetter) -> tuple[datetime, int]:
    return letter.origin.at, letter.origin.offset


def _send(client: Client, payload: Envelope | Command) -> tuple[str, str]:
    try:
        if isinstance(payload, Envelope):
            client.submit(payload)
            return "sent", ""
        answer = client.command(payload)
    except InputError as error:
        return "skipped", str(error)
    return "sent", answer.reason.message if answer.reason else ""


def _print(as_json: bool, row: dict[str, Any], line: str) -> None:
    if as_json:
        print_json(row)
    else:
        # A reason can name a field that the sender made up, escape codes and all.
        typer.echo(printable(line))
