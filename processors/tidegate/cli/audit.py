"""`tidegate audit`: read the log, check it, export it, or try another policy on it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, TextIO

import typer
from pydantic import TypeAdapter, ValidationError

from tidegate.audit import printable, printing
from tidegate.audit.chains import SavedHeads
from tidegate.audit.evidence import Evidence, Filter, Finding
from tidegate.audit.exports import Format, read_export, write_export
from tidegate.audit.log import Log
from tidegate.audit.observed import observations
from tidegate.audit.replay import Change
from tidegate.audit.replay import replay as replay_log
from tidegate.audit.report import Head
from tidegate.audit.timeline import timelines
from tidegate.audit.topics import TopicReader
from tidegate.audit.training import write_training
from tidegate.audit.verify import verify as verify_log
from tidegate.cli.options import AsJson, Config
from tidegate.core.desk.base import Duration
from tidegate.errors import InputError, TidegateError
from tidegate.events.audit import AuditRecord
from tidegate.settings import load_policy, load_settings
from tidegate.settings.loading import read_text

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="Read the audit log, check it, or try another policy on it. Nothing is written to Kafka.",
)

_TIMES = "a date (UTC), a time with its zone such as 2026-03-01T09:00Z, or an age such as 24h or 7d"
Export = Annotated[Path | None, typer.Option("--file", help="Read this export, and not Kafka.")]
Since = Annotated[str | None, typer.Option(help=f"From this time: {_TIMES}.")]
Tenant = Annotated[str | None, typer.Option(help="Only this tenant.")]


@app.command()
def show(
    request: Annotated[str, typer.Argument(help="The request's id.")],
    principal: Annotated[str | None, typer.Option(help="Only this requester's.")] = None,
    tenant: Tenant = None,
    file: Export = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Tell one request's story: who asked, its route, each verdict and approval, and its end."""
    found = {
        owner: links
        for owner, links in timelines(_records(file, config), request).items()
        if tenant in (None, owner[0]) and principal in (None, owner[1])
    }
    if not found:
        raise InputError(printable(f"The audit log has no request {request!r} that fits."))
    for (its_tenant, requester), links in found.items():
        _print(printing.timeline(request, its_tenant, requester, links, as_json))


@app.command()
def observed(
    since: Since = None, file: Export = None, config: Config = None, as_json: AsJson = False
) -> None:
    """List the calls that each @observe rule would have stopped, and count them."""
    found = observations(_records(file, config), _moment("--since", since))
    _print(printing.observed(found, as_json))


@app.command()
def verify(
    file: Export = None,
    heads: Annotated[
        Path | None, typer.Option(help="Compare the chains with heads that were saved earlier.")
    ] = None,
    save_heads: Annotated[
        Path | None, typer.Option(help="Write the chains' heads here, if the chains are intact.")
    ] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Accept a filtered export, and check what it holds.")
    ] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Check the chains, derive every verdict again, and match each effect to its ALLOW."""
    saved = _read_heads(heads) if heads else []
    with Log(_evidence(file, config)) as log:
        if (chosen := log.scope.filter) and (save_heads or not partial):
            raise InputError(
                printable(
                    f"{file} is filtered ({chosen}), so it cannot vouch for the whole log or its "
                    "heads. To check what it holds, pass --partial, without --save-heads."
                )
            )
        report = verify_log(log, saved)
        _print(printing.verification(report, log.scope, heads is not None, as_json))
    if save_heads and report.chains_intact:
        with _replacing(save_heads) as out:
            out.write(SavedHeads(format=1, heads=report.heads).model_dump_json(indent=1) + "\n")
    elif save_heads:
        _warn(f"the chains are damaged, so {save_heads} was not written.")
    if report.faults:
        raise typer.Exit(1)


@app.command()
def replay(
    policy: Annotated[
        Path | None,
        typer.Option(help="A folder of .cedar files. Tools and limits come from --config."),
    ] = None,
    margin: Annotated[
        float | None, typer.Option(help="The margin that an automatic route needs, from 0 to 1.")
    ] = None,
    since: Since = None,
    limit: Annotated[int, typer.Option(min=0, help="Changes to list. --json lists all.")] = 20,
    file: Export = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Say what another policy or margin would have done differently."""
    if policy is None and margin is None:
        raise InputError("Say what to try: --policy DIR, --margin X, or both.")
    if margin is not None and not 0 <= margin <= 1:
        raise InputError("--margin must be from 0 to 1.")
    if policy and not policy.is_dir():
        raise InputError(f"--policy takes a folder of .cedar files, and {policy} is none.")
    start, listed = _moment("--since", since), 0
    candidate = load_policy(load_settings(config), policy) if policy else None

    def on_change(change: Change) -> None:
        nonlocal listed
        listed += 1
        if as_json or listed <= limit:
            print(printing.change(change, as_json))

    with Log(_evidence(file, config)) as log:
        if next(log.unread(), None):
            _warn("some records could not be read. Run `tidegate audit verify`.")
        tally = replay_log(log, candidate, margin=margin, since=start, on_change=on_change)
        _print(printing.summary(tally, log.scope, max(listed - limit, 0), as_json))


@app.command()
def export(
    out: Annotated[
        Path | None, typer.Option(help="The file to write. Default: standard output.")
    ] = None,
    form: Annotated[
        Literal["jsonl", "csv"] | None,
        typer.Option("--format", help="Default: csv if --out ends in .csv, or else jsonl."),
    ] = None,
    since: Since = None,
    until: Annotated[str | None, typer.Option(help="Before this time.")] = None,
    tenant: Tenant = None,
    principal: Annotated[
        str | None, typer.Option(help="Only what this person asked for or decided.")
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Only entries about this tool.")] = None,
    training: Annotated[
        bool,
        typer.Option(
            "--training", help="Write reviewers' routing decisions, with customers' text, instead."
        ),
    ] = False,
    file: Export = None,
    config: Config = None,
) -> None:
    """Write the log, or part of it, to a file that verify and replay can read with no broker."""
    start, end = _moment("--since", since), _moment("--until", until)
    if start and end and start >= end:
        raise InputError("--since must be before --until.")
    if training and (file or tool):
        raise InputError("--training reads reviews from Kafka, and takes no --file or --tool.")
    chosen = Filter(since=start, until=end, tenant=tenant, principal=principal, tool=tool)
    written: Format = form or ("csv" if out and out.suffix.lower() == ".csv" else "jsonl")
    # Without a byte order mark, Excel reads a CSV file in a legacy encoding.
    with _replacing(out, "utf-8-sig" if written == "csv" else "utf-8") as stream:
        if training:
            snapshots = TopicReader(load_settings(config)).approvals()
            count = write_training(snapshots, chosen, written, stream)
        else:
            with Log(_evidence(file, config)) as log:
                count = write_export(log, chosen, written, stream)
    what = ("training row" if training else "audit record") + ("" if count == 1 else "s")
    typer.echo(f"Wrote {count:,} {what}{f' to {out}' if out else ''}.", err=True)


def _evidence(file: Path | None, config: Path | None) -> Iterator[Evidence]:
    return read_export(file) if file else TopicReader(load_settings(config)).evidence()


def _print(lines: Iterator[str]) -> None:
    for line in lines:
        print(printable(line))


def _records(file: Path | None, config: Path | None) -> Iterator[AuditRecord]:
    """The records that can be read, and at their end a warning if others cannot."""
    damaged = False
    for item in read_export(file) if file else TopicReader(load_settings(config)).records():
        damaged |= isinstance(item, Finding)
        if isinstance(item, AuditRecord):
            yield item
    if damaged:
        _warn("some records could not be read. Run `tidegate audit verify`.")


def _warn(message: str) -> None:
    typer.echo(f"warning: {message}", err=True)


def _moment(option: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        try:
            age = TypeAdapter(Duration).validate_python(text)
        except ValidationError:
            raise InputError(f"{option} {text!r} is not {_TIMES}.") from None
        return datetime.now(UTC) - age
    if moment.tzinfo is None and len(text.strip()) > len("2026-03-01"):
        raise InputError(f"{option} {text!r} has no zone. Add Z for UTC, or an offset: +01:00.")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _read_heads(path: Path) -> list[Head]:
    try:
        return SavedHeads.model_validate_json(read_text(path)).heads
    except ValidationError:
        raise InputError(f"{path} is not a file that --save-heads wrote.") from None


@contextmanager
def _replacing(path: Path | None, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A run that fails leaves the earlier file as it was."""
    if path is None:
        yield sys.stdout
        return
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    target = path.resolve()
    try:
        folder = TemporaryDirectory(prefix=".tidegate-", dir=target.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    with folder:
        draft = Path(folder.name) / target.name
        try:
            with draft.open("w", encoding=encoding, newline="") as stream:
                yield stream
            draft.replace(target)
        except OSError as error:
            raise TidegateError(f"Cannot write {path}: {error.strerror}.") from None
