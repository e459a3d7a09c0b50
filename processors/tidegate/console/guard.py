"""What keeps other sites out of the console, and the console's page in.

Loopback is no defence by itself: any page that a person opens can post to it, or point a name of
its own at it. So the Host must be one of ours, and a write must come from our own page.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tidegate.serve.problems import Problem

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_FOR_PROGRAMS = ("/v1/", "/mcp", "/openapi.json", "/healthz", "/readyz", "/.well-known/")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Frame-Options": "DENY",
}


class Guard:
    """With `public_api`, the routes for programs answer at any address: a token guards them."""

    def __init__(self, app: ASGIApp, origins: Iterable[str], public_api: bool) -> None:
        self._app = app
        self._listed = set(origins)
        self._names = {*LOOPBACK_NAMES, *(urlsplit(origin).hostname for origin in self._listed)}
        self._public_api = public_api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        for_programs = scope["path"].startswith(_FOR_PROGRAMS)
        if for_programs and self._public_api:
            await self._app(scope, receive, send)
        elif problem := self._refusal(scope["method"], Headers(scope=scope), for_programs):
            await problem.response()(scope, receive, with_headers)
        else:
            await self._app(scope, receive, with_headers)

    def _refusal(self, method: str, headers: Headers, for_programs: bool) -> Problem | None:
        host = headers.get("Host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname
        except ValueError:
            name = None
        if name is None or name not in self._names:
            message = "The console does not answer at this address. Add it to console.origins."
            return Problem(421, "unknown_host", message)
        origin = headers.get("Origin")
        # A browser sends an Origin with every write, so a write without one is a program's.
        if method in ("GET", "HEAD") or (for_programs and origin is None):
            return None
        if origin not in self._listed and not (
            name in LOOPBACK_NAMES and origin == f"http://{host}"
        ):
            message = "Only the console's own page may send this. Check console.origins."
            return Problem(403, "cross_origin", message)
        if headers.get("Content-Type", "").split(";")[0].strip().lower() != "application/json":
            return Problem(415, "not_json", "Send application/json.")
        return None
