"""`tidegate send`: publish requests, and print their results."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from tidegate.audit import printable
from tidegate.cli import sender as who
from tidegate.cli import terminal
from tidegate.cli.envelopes import read_envelopes
from tidegate.cli.options import AsJson, Config
from tidegate.client import AsyncClient
from tidegate.client.matching import PENDING
from tidegate.client.payloads import checked, new_id
from tidegate.errors import InputError, TidegateError
from tidegate.events import Envelope, Result
from tidegate.settings import load_settings

app = typer.Typer(add_completion=False)

T = TypeVar("T")
_IN_FLIGHT = 256


@app.command()
def send(
    text: Annotated[str | None, typer.Argument(help="The request's text.")] = None,
    tool: Annotated[str | None, typer.Option(help="Send an operation on this tool.")] = None,
    args: who.Args = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="JSON envelopes; - is standard input.")
    ] = None,
    request_id: Annotated[
        str | None, typer.Option("--id", help="The request's id. A repeat runs nothing again.")
    ] = None,
    deadline: Annotated[
        str | None, typer.Option(help="An RFC 3339 time after which nothing may run.")
    ] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Echoed in the results.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for each result, and print it.")] = True,
    final: Annotated[
        bool, typer.Option("--final", help="Go on waiting while a request waits for a person.")
    ] = False,
    principal_id: who.As = None,
    roles: who.Roles = None,
    tenant: who.Tenant = None,
    attributes: who.Attributes = None,
    token_file: who.TokenFile = None,
    timeout: who.Timeout = 60,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Publish text, an operation, or a file of envelopes.

    Exits 1 unless every request completed or waits for a person.
    """
    settings = load_settings(config)
    sender = who.Sender(principal_id, roles, tenant, attributes, token_file)
    operation = who.operation(settings, tool, args)
    if final and not wait:
        raise InputError("--final waits, so it does not go with --no-wait.")
    if file is not None:
        if text is not None or operation or request_id or deadline or metadata:
            raise InputError("--file takes no text, --tool, --id, --deadline or --metadata.")
        usual = sender.principal(settings)
        envelopes = [
            envelope.model_copy(update={"principal": envelope.principal or usual})
            for envelope in read_envelopes(file)
        ]
    elif text is None and operation is None:
        raise InputError("Give the request's text, or --tool, or --file.")
    else:
        fields = {
            "request_id": new_id() if request_id is None else request_id,
            "principal": sender.required(settings),
            "text": text,
            "operation": operation,
            "deadline": deadline,
            "metadata": who.pairs("--metadata", metadata),
        }
        envelopes = [checked(Envelope, fields)]

    async def run() -> bool:
        async with AsyncClient(settings, token=sender.token) as client:
            if wait:
                return await _request_all(client, envelopes, timeout, final, as_json)
            await _submit_all(client, envelopes, as_json)
            return True

    if not asyncio.run(run()):
        raise typer.Exit(1)


async def _submit_all(client: AsyncClient, envelopes: list[Envelope], as_json: bool) -> None:
    async with aclosing(_in_order(envelopes, client.submit)) as sent:
        async for envelope, _ in sent:
            if as_json:
                terminal.print_json({"request_id": envelope.request_id})
            else:
                terminal.print_card(f"{envelope.request_id}: sent", [])


async def _request_all(
    client: AsyncClient, envelopes: list[Envelope], timeout: float, final: bool, as_json: bool
) -> bool:
    def remark(result: Result) -> None:
        if result.status == "duplicate":
            news = "sent before, so nothing runs again"
        elif final and result.status in PENDING:
            news = f"{result.status}, as {result.approval_id}"
        else:
            return
        typer.echo(printable(f"{result.request_id}: {news}"), err=True)

    async def request(envelope: Envelope) -> Result:
        return await client.request(
            envelope, timeout=timeout, until_pending=not final, on_result=remark
        )

    fine = True
    async with aclosing(_in_order(envelopes, request)) as results:
        async for _, result in results:
            fine &= result.status in ("completed", "pending_approval", "pending_review")
            if as_json:
                terminal.print_json(result.model_dump(mode="json"))
            else:
                terminal.print_result(result)
    return fine


async def _in_order(
    envelopes: list[Envelope], act: Callable[[Envelope], Coroutine[Any, Any, T]]
) -> AsyncGenerator[tuple[Envelope, T]]:
    """Keep many under way, and give their outcomes in the envelopes' order."""
    tasks: deque[asyncio.Task[T]] = deque()
    try:
        for done, envelope in enumerate(envelopes):
            ahead = envelopes[done + len(tasks) : done + _IN_FLIGHT]
            tasks += (asyncio.create_task(act(later)) for later in ahead)
            try:
                outcome = await tasks.popleft()
            except TidegateError:
                if len(envelopes) > 1:
                    typer.echo(
                        f"Stopped after {done} of {len(envelopes)}; later ones may be published. "
                        "Send the same file again to go on: nothing runs twice.",
                        err=True,
                    )
                raise
            yield envelope, outcome
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
