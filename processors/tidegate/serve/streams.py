"""Results and approvals as server-sent events.

An event's id holds an offset for each partition. Offsets are Kafka's and not this process's, so
any server can resume a stream. A stream reads the index at its own pace, and nothing queues for it.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from tidegate.core.policy.sight import for_requester
from tidegate.events import Result
from tidegate.serve.callers import Caller
from tidegate.serve.entrance import AdmittedRoute, Served, Who, entrance_of
from tidegate.serve.index import owner
from tidegate.serve.problems import Problem

_RECHECK_SECONDS = 15
_EVENT_ID = r"^(start|[0-9]{1,5}:[0-9]{1,18}(,[0-9]{1,5}:[0-9]{1,18})*)$"

results = APIRouter(route_class=AdmittedRoute, tags=["requests"])
approvals = APIRouter(route_class=AdmittedRoute, tags=["approvals"])


async def _resume_at(
    last_event_id: Annotated[
        str | None,
        Header(pattern=_EVENT_ID, description="An event's id, or `start` for all that is kept."),
    ] = None,
) -> dict[int, int] | None:
    if last_event_id is None:
        return None
    pairs = (pair.split(":") for pair in last_event_id.split(",") if pair != "start")
    return {int(partition): int(offset) for partition, offset in pairs}


async def _has_results(backend: Served) -> None:
    backend.require_current(history=True)


async def _has_approvals(backend: Served) -> None:
    backend.require_current()


ResumeAt = Annotated[dict[int, int] | None, Depends(_resume_at)]


@results.get(
    "/events/results", response_class=EventSourceResponse, dependencies=[Depends(_has_results)]
)
async def follow_results(
    request: Request, caller: Who, after: ResumeAt
) -> AsyncIterable[ServerSentEvent]:
    """Each result of your own requests from now on, as an event named `result`."""
    async for event in _events("results", request, caller, after):
        yield event


@approvals.get(
    "/events/approvals", response_class=EventSourceResponse, dependencies=[Depends(_has_approvals)]
)
async def follow_approvals(
    request: Request, caller: Who, after: ResumeAt
) -> AsyncIterable[ServerSentEvent]:
    """The latest snapshot of each item that changes from now on, as an event named `approval`."""
    async for event in _events("approvals", request, caller, after):
        yield event


async def _events(
    topic: str, request: Request, caller: Caller, after: dict[int, int] | None
) -> AsyncIterator[ServerSentEvent]:
    entrance, who = entrance_of(request), caller.identity
    backend, changed = entrance.backend, asyncio.Event()
    at = dict(backend.index.positions[topic]) if after is None else after
    key = owner(who.tenant, who.id) if topic == "results" else who.tenant
    with backend.follower.listening(topic, key, lambda _: changed.set()):
        # A stream that drops before its first change can then still be resumed.
        yield ServerSentEvent(event="open", id=_event_id(at), data={})
        while not (backend.closing or backend.follower.problem):
            try:
                await entrance.identify(request)  # A stream must not outlive its token.
            except Problem:
                return
            changed.clear()
            sight, idle = backend.sight(who), True
            for partition, offset, event in backend.index.changes(topic, who, at):
                at[partition], idle = offset, False
                shown = for_requester(event) if isinstance(event, Result) else sight.shown(event)
                if shown:
                    name, data = topic.removesuffix("s"), shown.model_dump_json()
                    yield ServerSentEvent(event=name, id=_event_id(at), raw_data=data)
            if idle:
                async with backend.patience(_RECHECK_SECONDS):
                    await changed.wait()


def _event_id(at: dict[int, int]) -> str:
    return ",".join(f"{partition}:{offset}" for partition, offset in sorted(at.items())) or "start"
