"""The page's HTTP interface. It is private to the page: programs use the topics."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import orjson
from fastapi import APIRouter, Request, Response

from tidegate.console import figures, forms, views
from tidegate.console.board import Board
from tidegate.console.reading import Reader
from tidegate.console.viewer import Viewer
from tidegate.serve.backend import Backend
from tidegate.serve.callers import Caller, Door, Picker
from tidegate.serve.entrance import AdmittedRoute, Who
from tidegate.serve.problems import Problem

T = TypeVar("T")

_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def _found(thing: T | None) -> T:
    """What a person may not see is answered exactly as what does not exist."""
    if thing is None:
        raise Problem(404, "not_found", "There is no such item, or you may not see it.")
    return thing


def as_json(value: object, status: int = 200) -> Response:
    return Response(orjson.dumps(value), status, media_type="application/json")


class Routes:
    def __init__(self, backend: Backend, door: Door, board: Board) -> None:
        self.reader = Reader(backend.link, board, backend.settings.console)
        self._backend = backend
        self._settings = backend.settings
        self._door = door
        self._board = board
        self._files = {path.name: path.read_bytes() for path in _STATIC.glob("*.*")}

    def router(self) -> APIRouter:
        router, signed_in = APIRouter(), APIRouter(route_class=AdmittedRoute)
        router.get("/")(self._file)
        router.get("/static/{name}")(self._file)
        router.get("/api/door")(self._describe_door)
        signed_in.get("/api/{view}")(self._view)
        signed_in.post("/api/commands")(self._command)
        if isinstance(self._door, Picker):
            signed_in.post("/api/requests")(self._request)
        router.include_router(signed_in)
        return router

    async def _file(self, request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        body, kind = _found(self._files.get(name)), _TYPES.get(Path(name).suffix, "image/svg+xml")
        return Response(body, media_type=kind)

    async def _describe_door(self) -> Response:
        return as_json(self._door.description)

    def _viewer(self, person: Caller) -> Viewer:
        policy = self._backend.policy.current
        return Viewer(self._board, policy, person.identity, datetime.now(UTC))

    async def _view(self, view: str, request: Request, person: Who) -> Response:
        return as_json(_found(self._look(self._viewer(person), view, dict(request.query_params))))

    def _look(self, viewer: Viewer, view: str, query: dict[str, str]) -> dict[str, Any] | None:
        wanted = query.get("id", "")
        match view:
            case "session":
                return self._session(viewer)
            case "pulse":
                return {"waiting": len(viewer.pending()), "problem": self.reader.problem}
            case "inbox":
                return views.inbox(viewer, decided=query.get("shelf") == "decided")
            case "approval":
                return views.approval(viewer, _found(viewer.approval(wanted)))
            case "requests":
                return views.requests(viewer, query.get("q", "")[:256])
            case "request":
                trail = viewer.trail(query.get("principal", ""), wanted)
                return views.timeline(viewer, _found(trail))
            case "overview":
                return figures.overview(viewer.trails(), viewer.since, viewer.now)
            case "answer":
                answer = viewer.answer(query.get("command_id", ""))
                return {"answer": answer and answer.model_dump(include={"accepted", "reason"})}
        return None

    def _session(self, viewer: Viewer) -> dict[str, Any]:
        settings = self._settings
        needs_tools = isinstance(self._door, Picker) or viewer.may_review
        return {
            "who": viewer.who.model_dump(include={"id", "tenant", "roles"}),
            "tools": views.tools(settings) if needs_tools else [],
            "has_lookup": settings.lookup is not None,
            "window_seconds": settings.console.window.total_seconds(),
            "max_requests": settings.console.max_requests,
        }

    async def _command(self, request: Request, person: Who) -> Response:
        command = forms.read_command(await request.body(), person.claim)
        if command.approval_id:
            # Nobody decides here on what they cannot see. All else is for the pipeline to judge.
            _found(self._viewer(person).approval(command.approval_id))
        await self._backend.publish("commands", command.command_id, command, person)
        return as_json({"command_id": command.command_id}, 202)

    async def _request(self, request: Request, person: Who) -> Response:
        envelope = forms.read_request(await request.body(), person.claim)
        await self._backend.publish("requests", envelope.request_id, envelope, person)
        return as_json({"request_id": envelope.request_id}, 202)
