"""Requests, approvals and commands. The docstrings of the routes are the OpenAPI document's."""

import re
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field, field_validator

from tidegate.client import matching, payloads
from tidegate.events import Approval, Command, CommandResult, Envelope, Result
from tidegate.events.approvals import Kind
from tidegate.events.base import Name
from tidegate.serve.entrance import AdmittedRoute, Served, Who
from tidegate.serve.problems import Problem

T = TypeVar("T")

MOST_WAIT_SECONDS = 300
_USUAL_WAIT_SECONDS = 10
# Until intake has read a request, only the server that took it knows of it.
_UNKNOWN_REQUEST = (
    "No request of yours is known here by this id. If you sent one, it may still be queued and "
    "will then run. Ask again, or send it again under the same request_id, never under a new one."
)

Wait = Annotated[float, Query(ge=0, le=MOST_WAIT_SECONDS, description="In seconds.")]
Id = Annotated[str, Path(min_length=1, max_length=256)]

requests = APIRouter(route_class=AdmittedRoute, tags=["requests"])
decisions = APIRouter(route_class=AdmittedRoute, tags=["approvals"])


class Page(BaseModel):
    """Give `next` as `after` to get the following page. It is null on the last."""

    items: list[Approval]
    next: str | None


class NewRequest(Envelope):
    """A request: text, an operation, or both."""

    @field_validator("deadline", mode="before")
    @classmethod
    def _is_a_date(cls, given: object) -> object:
        """As a time, 30 would be a moment in 1970, where its sender meant half a minute."""
        if given is not None and not re.match(r"\d{4}-\d\d-\d\d", str(given)):
            raise ValueError("write a time with its zone, such as 2030-01-31T17:00:00Z")
        return given


class NewCommand(Command):
    """A person's or an operator's decision. Choose its id yourself to make a retry safe."""

    command_id: Name = Field(default_factory=payloads.new_id)


class Unanswered(BaseModel):
    """Kafka has the command, and the pipeline has not answered it yet."""

    command_id: str
    status: Literal["queued"] = "queued"


def _found(thing: T | None, message: str) -> T:
    """What a caller may not see is answered exactly as what does not exist."""
    if thing is None:
        raise Problem(404, "not_found", message)
    return thing


def _settled(result: Result, response: Response) -> Result:
    if not matching.ends_wait(result, until_pending=True):
        response.status_code = 202
    return result


_UNDER_WAY = {"model": Result, "description": "The request is under way: its status is `accepted`."}


@requests.post("/requests", responses={202: _UNDER_WAY})
async def send_request(
    given: NewRequest,
    backend: Served,
    caller: Who,
    response: Response,
    wait: Wait = _USUAL_WAIT_SECONDS,
) -> Result:
    """Send a request, and wait until it is final or waits for a person. A retry is safe."""
    envelope = payloads.checked(Envelope, dict(given))
    caller = caller.speaking_for(envelope.principal, backend.delegates)
    result = (await backend.send(envelope, caller, wait)).result
    if result.status == "conflict":
        raise Problem(409, "conflict", "You have used this request_id for other content.")
    return _settled(result, response)


@requests.get("/requests/{request_id:path}", responses={202: _UNDER_WAY})
async def get_request(
    request_id: Id, backend: Served, caller: Who, response: Response, wait: Wait = 0
) -> Result:
    """The latest result of your own request. With `wait`, wait until it is final."""
    result = await backend.status(caller.identity, request_id, wait)
    return _settled(_found(result, _UNKNOWN_REQUEST), response)


@decisions.get("/approvals")
async def list_approvals(
    backend: Served,
    caller: Who,
    kind: Literal[Kind, ""] = "",
    after: Annotated[str | None, Query(max_length=256)] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 100,
) -> Page:
    """What waits for a person: unknown outcomes, then held calls, then reviews."""
    backend.require_current()
    sight, tenant = backend.sight(caller.identity), caller.identity.tenant

    def visible(requester: str, its_kind: str, tool: str | None) -> bool:
        return kind in ("", its_kind) and sight.sees(tenant, requester, its_kind, tool)

    last = backend.index.approval(after) if after else None
    if after:
        _found(last and sight.shown(last), "The item in `after` is gone. Start at the first page.")
    found = backend.index.pending(tenant, visible, last, limit + 1)
    items = [shown for item in found[:limit] if (shown := sight.shown(item))]
    return Page(items=items, next=found[limit - 1].approval_id if len(found) > limit else None)


@decisions.get("/approvals/{approval_id}")
async def get_approval(approval_id: Id, backend: Served, caller: Who) -> Approval:
    """One item, whether it waits or has been decided."""
    item = await backend.approval(caller.identity, approval_id)
    return _found(item, "There is no such item, or you may not see it.")


@decisions.post(
    "/commands",
    response_model=None,
    responses={200: {"model": CommandResult}, 202: {"model": Unanswered}},
)
async def send_command(
    command: NewCommand,
    backend: Served,
    caller: Who,
    response: Response,
    wait: Wait = _USUAL_WAIT_SECONDS,
) -> CommandResult | Unanswered:
    """Send a command, and wait for its answer. `accepted` says whether it was carried out."""
    sent = payloads.checked(Command, dict(command))
    caller = caller.speaking_for(sent.principal, backend.delegates)
    if answer := await backend.command(sent, caller, wait):
        return answer
    response.status_code = 202
    return Unanswered(command_id=sent.command_id)


@decisions.get("/commands/{command_id:path}")
async def get_command(
    command_id: Id, backend: Served, caller: Who, wait: Wait = 0
) -> CommandResult:
    """The answer to a recent command of your own. With `wait`, wait for it."""
    answer = await backend.answer(caller.identity, command_id, wait)
    return _found(answer, "No command of yours has been answered under this id.")
