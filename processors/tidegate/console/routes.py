"""The page, and the views that only it needs. It sends everything through the `/v1` routes."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Query, Request, Response
from pydantic import TypeAdapter, ValidationError

from tidegate.console import figures, views
from tidegate.console.board import Board
from tidegate.console.reading import Reader
from tidegate.console.sign_in import Code, Provider, Renewal
from tidegate.console.viewer import Viewer
from tidegate.errors import InputError
from tidegate.serve.backend import Backend
from tidegate.serve.callers import Caller, Door, Picker
from tidegate.serve.entrance import AdmittedRoute, Who, read_body
from tidegate.serve.problems import Problem

T = TypeVar("T")
Search = Annotated[str, Query(max_length=256)]

_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_GRANT: TypeAdapter[Code | Renewal] = TypeAdapter(Code | Renewal)


def _found(thing: T | None) -> T:
    """What a person may not see is answered exactly as what does not exist."""
    if thing is None:
        raise Problem(404, "not_found", "There is no such item, or you may not see it.")
    return thing


def _json(value: Any) -> Response:
    return Response(orjson.dumps(value), media_type="application/json")


class Routes:
    """Every handler is a coroutine, because the board changes on the event loop and has no lock."""

    def __init__(self, backend: Backend, door: Door, board: Board) -> None:
        settings = self._settings = backend.settings
        self.reader = Reader(backend.link, board, settings.console)
        self._backend = backend
        self._door = door
        self._board = board
        self._files = {path.name: path.read_bytes() for path in _STATIC.glob("*.*")}
        client = None if isinstance(door, Picker) else settings.console.sign_in
        self._provider = Provider(settings, client) if client else None

    def router(self) -> APIRouter:
        router, signed_in = APIRouter(), APIRouter(prefix="/api", route_class=AdmittedRoute)
        router.get("/")(self._file)
        router.get("/static/{name}")(self._file)
        router.get("/api/door")(self._describe_door)
        router.get("/api/sign-in")(self._describe_provider)
        router.post("/api/sign-in")(self._sign_in)
        signed_in.get("/session")(self._session)
        signed_in.get("/pulse")(self._pulse)
        signed_in.get("/inbox")(self._inbox)
        signed_in.get("/approval")(self._approval)
        signed_in.get("/requests")(self._requests)
        signed_in.get("/request")(self._request)
        signed_in.get("/overview")(self._overview)
        signed_in.get("/tools")(self._tools)
        router.include_router(signed_in)
        return router

    async def _file(self, request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        body, kind = _found(self._files.get(name)), _TYPES.get(Path(name).suffix, "image/svg+xml")
        return Response(body, media_type=kind)

    async def _describe_door(self) -> Response:
        return _json({"sign_in": "oidc"} if self._provider else self._door.description)

    async def _describe_provider(self) -> Response:
        return _json(await _found(self._provider).description())

    async def _sign_in(self, request: Request) -> Response:
        provider = _found(self._provider)
        try:
            grant = _GRANT.validate_json(await read_body(request))
        except ValidationError:
            raise InputError("Send a code with its verifier, or a refresh token.") from None
        return _json(await provider.redeem(grant))

    def _viewer(self, person: Caller) -> Viewer:
        policy = self._backend.policy.current
        return Viewer(self._board, policy, person.identity, datetime.now(UTC))

    async def _session(self, person: Who) -> Response:
        viewer, settings = self._viewer(person), self._settings
        needs_tools = isinstance(self._door, Picker) or viewer.may_review
        session = {
            "who": viewer.who.model_dump(include={"id", "tenant", "roles"}),
            "is_staff": viewer.is_staff,
            "may_pause": any(map(viewer.may_switch, settings.tools)),
            "tools": views.tools(settings) if needs_tools else [],
            "has_lookup": bool(settings.lookup),
            "has_draft": settings.has_models,
            "window_seconds": settings.console.window.total_seconds(),
            "max_requests": settings.console.max_requests,
        }
        return _json(session)

    async def _pulse(self, person: Who) -> Response:
        viewer, reader = self._viewer(person), self.reader
        mine = viewer.count_mine(up_to=100)
        return _json({"mine": mine, "problem": reader.problem, "loading": reader.loading})

    async def _inbox(
        self,
        person: Who,
        shelf: views.InboxShelf = "waiting",
        q: Search = "",
        kind: str = "",
        page: int = 1,
    ) -> Response:
        return _json(views.inbox(self._viewer(person), shelf, q, kind, page))

    async def _approval(self, person: Who, id: str) -> Response:
        viewer = self._viewer(person)
        return _json(views.approval(viewer, _found(viewer.approval(id))))

    async def _requests(
        self, person: Who, shelf: str = "all", q: Search = "", page: int = 1
    ) -> Response:
        return _json(views.requests(self._viewer(person), q, shelf == "open", page))

    async def _request(self, person: Who, principal: str, id: str) -> Response:
        viewer = self._viewer(person)
        return _json(views.timeline(viewer, _found(viewer.trail(principal, id))))

    async def _overview(self, person: Who) -> Response:
        return _json(figures.overview(self._viewer(person)))

    async def _tools(self, person: Who) -> Response:
        return _json({"tools": views.switches(self._viewer(person), self._settings)})
