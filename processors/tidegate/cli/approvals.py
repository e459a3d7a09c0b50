"""`tidegate approvals`: list what waits for a person, and send any command."""

from typing import Annotated, Literal

import typer

from tidegate.cli import sender as who
from tidegate.cli import terminal
from tidegate.cli.commanding import Fields, register
from tidegate.cli.options import AsJson, Config
from tidegate.cli.tools import pause, resume
from tidegate.client import Client
from tidegate.errors import InputError
from tidegate.events.approvals import Kind
from tidegate.settings import Settings, load_settings

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="List what waits for a person, and decide. Exits 1 when a command is not accepted.",
)

ApprovalId = Annotated[str, typer.Argument(help="As `tidegate approvals list` prints it.")]


@app.command("list")
def list_pending(
    kind: Annotated[Kind | None, typer.Option(help="Only this kind.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Print what waits: unknown outcomes, held calls, then reviews by urgency."""
    with Client(load_settings(config)) as client:
        inbox = [a for a in client.inbox() if kind in (None, a.kind) and tenant in (None, a.tenant)]
    for approval in inbox:
        if as_json:
            terminal.print_json(approval.model_dump(mode="json"))
        else:
            terminal.print_approval(approval)
    if not (inbox or as_json):
        typer.echo("Nothing waits for a person.")


def approve(settings: Settings, approval_id: ApprovalId, args: who.Args = None) -> Fields:
    """Approve a held call as it is shown, or with the changes given by --arg."""
    if not args:
        return {"approval_id": approval_id}
    # The tool's schema says whether 200 is a number or text.
    with Client(settings) as client:
        tool = next((a.tool for a in client.inbox() if a.approval_id == approval_id), None)
    changed = who.operation(settings, tool or "", args) or {}
    return {"approval_id": approval_id, "arguments": changed["arguments"]}


def reject(
    _: Settings,
    approval_id: ApprovalId,
    reply: Annotated[str | None, typer.Option(help="What the requester is told.")] = None,
) -> Fields:
    """Reject a held call or a review. Its request ends."""
    return {"approval_id": approval_id, "reply": reply}


def review(
    settings: Settings,
    approval_id: ApprovalId,
    reply: Annotated[str | None, typer.Option(help="Answer with this text.")] = None,
    route: Annotated[
        Literal["lookup", "draft"] | None, typer.Option(help="Send the request this way.")
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Call this tool, on your authority.")] = None,
    args: who.Args = None,
) -> Fields:
    """Decide a review, with a reply, a route or an operation."""
    choice = {"reply": reply, "route": route, "operation": who.operation(settings, tool, args)}
    if (route is None) == (reply is None and tool is None):
        raise InputError("Give exactly one of --reply, --route and --tool, or --tool with --reply.")
    return {"approval_id": approval_id, **choice}


def resolve(
    _: Settings,
    approval_id: ApprovalId,
    outcome: Annotated[
        Literal["succeeded", "failed"], typer.Option(help="What you found at the target.")
    ],
) -> Fields:
    """Say what became of a call whose outcome is unknown."""
    return {"approval_id": approval_id, "outcome": outcome}


def cancel(
    _: Settings,
    request_id: Annotated[str, typer.Argument(help="The request's id.")],
    requester: Annotated[
        str | None, typer.Option(help="Whose request it is, if not your own.")
    ] = None,
) -> Fields:
    """Cancel a request, unless its call has been dispatched."""
    return {"request_id": request_id, "requester_id": requester}


register(app, approve, reject, review, resolve, cancel, pause, resume)
