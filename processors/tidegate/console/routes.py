"""The page's HTTP interface. It is private to the page: programs use the topics."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web

from tidegate.client import BrokerError, payloads
from tidegate.client.link import Link
from tidegate.console import figures, forms, views
from tidegate.console.board import Board
from tidegate.console.guard import RefusedError, add_headers, as_json, guard
from tidegate.console.people import Door, Person, Picker
from tidegate.console.reading import Reader
from tidegate.console.viewer import Viewer
from tidegate.core.policy import Policy
from tidegate.core.stage import UnavailableError
from tidegate.events import Command, Envelope
from tidegate.settings import Settings

log = logging.getLogger("tidegate.console")

T = TypeVar("T")

_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_BODY_BYTES = 256 * 1024
_HEADER_BYTES = 40_000  # Room for the longest token that is verified.


def _found(thing: T | None) -> T:
    """What a person may not see is answered exactly as what does not exist."""
    if thing is None:
        raise RefusedError(404, "not_found", "There is no such item, or you may not see it.")
    return thing


class Routes:
    def __init__(
        self, settings: Settings, policy: Policy, door: Door, board: Board, link: Link
    ) -> None:
        self.reader = Reader(link, board, settings.console)
        self._settings = settings
        self._policy = policy
        self._door = door
        self._board = board
        self._link = link
        self._files = {path.name: path.read_bytes() for path in _STATIC.glob("*.*")}

    def application(self) -> web.Application:
        app = web.Application(
            middlewares=[guard(self._settings.console.origins)],
            client_max_size=_BODY_BYTES,
            handler_args={"max_field_size": _HEADER_BYTES},
        )
        app.on_response_prepare.append(add_headers)
        app.router.add_get("/", self._file)
        app.router.add_get("/static/{name}", self._file)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/api/door", self._describe_door)
        app.router.add_get("/api/{view}", self._view)
        app.router.add_post("/api/commands", self._command)
        if isinstance(self._door, Picker):
            app.router.add_post("/api/requests", self._request)
        return app

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        body, kind = _found(self._files.get(name)), _TYPES.get(Path(name).suffix, "image/svg+xml")
        return web.Response(body=body, content_type=kind, charset="utf-8")

    async def _health(self, request: web.Request) -> web.Response:
        problem = self.reader.problem
        return as_json({"problem": problem}, 503 if problem else 200)

    async def _describe_door(self, request: web.Request) -> web.Response:
        return as_json(self._door.description)

    def _viewer(self, person: Person) -> Viewer:
        return Viewer(self._board, self._policy, person.identity, datetime.now(UTC))

    async def _view(self, request: web.Request) -> web.Response:
        viewer = self._viewer(await self._door.admit(request.headers))
        return as_json(_found(self._look(viewer, request.match_info["view"], dict(request.query))))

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

    async def _command(self, request: web.Request) -> web.Response:
        person = await self._door.admit(request.headers)
        command = forms.read_command(await request.read(), person.claim)
        if command.approval_id:
            # Nobody decides here on what they cannot see. All else is for the pipeline to judge.
            _found(self._viewer(person).approval(command.approval_id))
        await self._publish("commands", command.command_id, command, person)
        return as_json({"command_id": command.command_id}, 202)

    async def _request(self, request: web.Request) -> web.Response:
        person = await self._door.admit(request.headers)
        envelope = forms.read_request(await request.read(), person.claim)
        await self._publish("requests", envelope.request_id, envelope, person)
        return as_json({"request_id": envelope.request_id}, 202)

    async def _publish(
        self, topic: str, key: str, event: Command | Envelope, person: Person
    ) -> None:
        try:
            await self._link.publish(topic, key, event, payloads.headers(person.token))
        except (BrokerError, UnavailableError) as error:
            log.warning("%s", error)
            raise RefusedError(503, "not_confirmed", "Kafka did not confirm it.") from None
