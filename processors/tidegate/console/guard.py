"""What keeps other sites out of the console, and the console's page in.

Loopback is no defence by itself: any page that a person opens can post to it, or point a name of
its own at it. So the Host must be one of ours, and a write must come from our own page.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tidegate.errors import InputError
from tidegate.events import Reason

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class RefusedError(Exception):
    """Ends an HTTP request with a reason that the page shows."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = Reason(code=code, message=message)


def as_json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.popall("Server", None)


def guard(origins: Iterable[str]) -> Middleware:
    listed = set(origins)
    names = {*LOOPBACK_NAMES, *(urlsplit(origin).hostname for origin in listed)}

    def check(request: web.Request) -> None:
        host = request.headers.get("Host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname
        except ValueError:
            name = None
        if name is None or name not in names:
            message = "The console does not answer at this address. Add it to console.origins."
            raise RefusedError(421, "unknown_host", message)
        if request.method in ("GET", "HEAD"):
            return
        origin = request.headers.get("Origin")
        if origin not in listed and not (name in LOOPBACK_NAMES and origin == f"http://{host}"):
            message = "Only the console's own page may send this. Check console.origins."
            raise RefusedError(403, "cross_origin", message)
        if request.content_type != "application/json":
            raise RefusedError(415, "not_json", "Send application/json.")

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            check(request)
            return await handler(request)
        except RefusedError as refused:
            return as_json(refused.reason.model_dump(), refused.status)
        except InputError as error:
            return as_json({"code": "invalid", "message": str(error)}, 400)
        except web.HTTPRequestEntityTooLarge:
            return as_json({"code": "too_large", "message": "That is too long to send."}, 413)

    return middleware
