"""`tidegate demo`: the whole pipeline on this machine, with no key, Docker or Java."""

import asyncio
import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from tidegate._support.processes import LOOPBACK
from tidegate.audit import printable
from tidegate.cli.options import AsJson
from tidegate.cli.terminal import print_json
from tidegate.client import AsyncClient
from tidegate.console import DEMO_PRINCIPALS, serve
from tidegate.local.demo.script import Scene, Script
from tidegate.local.demo.stack import Stack, running
from tidegate.local.demo.stopping import ending_on_stop, run_beside
from tidegate.settings import EXAMPLE_DESK

app = typer.Typer(add_completion=False)

_INTERRUPTED = 130
# The default of `bootstrap_servers`, so that other commands find a demo that stays.
_USUAL_PORT = 9092


@app.command()
def demo(
    stay: Annotated[
        bool, typer.Option("--stay", help="Keep running afterwards, with the web console.")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Kafka's port. Default: 9092 with --stay, else any."),
    ] = None,
    console_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: console.port.")
    ] = None,
    config: Annotated[
        Path, typer.Option(help="Your edited copy of the example desk.", show_default=False)
    ] = EXAMPLE_DESK,
    as_json: AsJson = False,
) -> None:
    """Start Apache Kafka, the shop and every stage, play the example requests, and stop."""
    status = _INTERRUPTED
    port = port or (_USUAL_PORT if stay else None)
    with ending_on_stop(lambda: status), running(config, port, _note) as stack:
        status = 0 if run_beside(_play(stack, as_json)) else 1
        if stay:
            run_beside(_stay(stack, config.absolute(), console_port))
    raise typer.Exit(status)


def _note(message: str) -> None:
    typer.echo(message, err=True)


async def _play(stack: Stack, as_json: bool) -> bool:
    screen, wrong = Console(highlight=False), 0
    async with AsyncClient(stack.settings) as client:
        try:
            async for scene in Script(stack.settings, client, stack.shop_url).play():
                wrong += bool(scene.unmet)
                if as_json:
                    print_json(scene._asdict())
                else:
                    _show(screen, scene)
        finally:
            stack.check()
    _note(f"\n{wrong} did not go as expected." if wrong else "\nAll went as expected.")
    return not wrong


def _show(screen: Console, scene: Scene) -> None:
    mark = ("FAIL ", "bold red") if scene.unmet else ("ok   ", "green")
    screen.print(Text.assemble("\n", mark, f"{scene.who or 'anyone'}: ", (scene.sent, "bold")))
    facts = (
        f"{scene.status}  route={scene.route or '-'}  verdict={scene.verdict or '-'}  "
        f"decision_calls={scene.decision_calls}  chat_calls={scene.chat_calls}  "
        f"{scene.seconds:.2f}s"
    )
    screen.print(Text("     " + facts, "cyan"), soft_wrap=True)
    lines = [*(scene.says or "").splitlines(), *(f"Expected: {unmet}" for unmet in scene.unmet)]
    for line in filter(None, lines):
        screen.print(Padding(Text(printable(line)), (0, 0, 0, 5), expand=False))


def curl_line(url: str) -> str:
    """In the demo, a principal's id stands in for their token."""
    envelope = '{"request_id": "curl-1", "text": "Where is order 1842?"}'
    headers = ["-H", "Authorization: Bearer cust-17", "-H", "Content-Type: application/json"]
    return shlex.join(["curl", f"{url}/v1/requests", *headers, "-d", envelope])


async def _stay(stack: Stack, config: Path, console_port: int | None) -> None:
    settings, options = stack.settings, []
    if settings.bootstrap_servers != f"{LOOPBACK}:{_USUAL_PORT}":
        options.append(f"TIDEGATE_BOOTSTRAP_SERVERS={settings.bootstrap_servers}")
    if config != EXAMPLE_DESK:
        options.append(f"TIDEGATE_CONFIG={shlex.quote(str(config))}")
    async with serve(
        settings, host=LOOPBACK, port=console_port, demo_principals=DEMO_PRINCIPALS
    ) as url:
        _note(f"\nConsole  {url}\nKafka    {settings.bootstrap_servers}")
        _note(f"Shop     {stack.shop_url}/ledger")
        _note(f"API      {url}/openapi.json\n\n{curl_line(url)}\n")
        if options:
            _note(f"For other commands: export {' '.join(options)}")
        _note("Running until Ctrl-C.")
        while True:
            stack.check()
            await asyncio.sleep(1)
