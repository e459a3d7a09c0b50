"""`tidegate run`: run stages until stopped."""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from tidegate._support.processes import until_stopped
from tidegate.cli.options import Config
from tidegate.errors import InputError, TidegateError
from tidegate.runtime.supervisor import READY, supervise
from tidegate.settings import Settings, load_settings
from tidegate.settings.kafka import StageName
from tidegate.settings.notify import NOTIFY

app = typer.Typer(add_completion=False)

_STAGES = (*get_args(StageName), NOTIFY)
_MODEL_STAGES = ("decision", "draft")
# What a stage needs after its drain, to leave its group and close its store.
_LEAVING_SECONDS = 15


@app.command()
def run(
    stages: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(_STAGES)}. Default: all.")
    ] = None,
    config: Config = None,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(help="Logs go to stderr.")
    ] = "warning",
    skip_lost_input: Annotated[
        bool,
        typer.Option(
            "--skip-lost-input", help="Go on although Kafka has dropped input that was never read."
        ),
    ] = False,
    status_file: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run stages, a process each, until stopped. Prints `ready` once all are consuming."""
    names = list(dict.fromkeys(stages or _STAGES))
    if unknown := [name for name in names if name not in _STAGES]:
        raise InputError(f"There is no stage {unknown[0]!r}. There are: {', '.join(_STAGES)}.")
    settings = load_settings(config)
    if not (stages or settings.notify):
        names.remove(NOTIFY)
    if not settings.has_models:
        names = [name for name in names if name not in _MODEL_STAGES]
        if not names:
            raise InputError("This desk has no models, so it runs no decision or draft stage.")

    def ready() -> None:
        if status_file is None:
            typer.echo(READY)
        else:
            # The supervisor's folder is gone if it was killed, and this process is about to be.
            with suppress(OSError):
                status_file.write_text(READY, encoding="utf-8")

    if len(names) > 1:
        options = ["--log-level", log_level, *(["--config", str(config)] if config else [])]
        options += ["--skip-lost-input"] if skip_lost_input else []
        program = [sys.executable, "-P", "-m", "tidegate", "run"]
        commands = {name: [*program, name, *options, "--status-file"] for name in names}
        supervise(commands, ready, settings.kafka.drain_timeout.total_seconds() + _LEAVING_SECONDS)
        return

    logging.basicConfig(format=f"%(asctime)s {names[0]} %(levelname)s %(message)s")
    # Other libraries' finer levels quote the records that they handle.
    logging.getLogger("tidegate").setLevel(log_level.upper())
    try:
        _run_one(settings, names[0], ready, skip_lost_input)
    except TidegateError as error:
        if status_file is None:
            raise
        try:
            status_file.write_text(str(error), encoding="utf-8")
        except OSError:  # The disk is full, so this stage must say the cause itself.
            raise error from None
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


def _run_one(
    settings: Settings, name: str, ready: Callable[[], None], skip_lost_input: bool
) -> None:
    with until_stopped(), ExitStack() as servers:
        if name == NOTIFY:
            from tidegate.notify.service import run_notifier

            run_notifier(settings, ready)
            return

        from tidegate.runtime.wiring import run_stage

        def serve(repository: str) -> str:
            from tidegate.local.chat_server import ChatServer

            return servers.enter_context(ChatServer(repository)).base_url

        run_stage(settings, name, ready=ready, serve=serve, skip_lost_input=skip_lost_input)
