"""What a call passes before its route: identity, the limit on open calls, and a strict body.

The order matters: nothing of a body is read for a caller who has no identity.
"""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.routing import APIRoute
from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from tidegate.errors import InputError
from tidegate.serve.backend import Backend
from tidegate.serve.callers import Caller, Door, named_person
from tidegate.serve.problems import Problem

BODY_BYTES = 256 * 1024
BODY_SECONDS = 10
NUMBER_LIMIT = 2**63
METADATA_PATH = "/.well-known/oauth-protected-resource"


class Entrance:
    def __init__(self, backend: Backend, door: Door) -> None:
        self.backend = backend
        self.door = door
        self._open: Counter[tuple[str | None, str]] = Counter()
        self._total = 0

    def url(self, request: Request) -> str:
        """The server's address as callers know it."""
        return (self.backend.settings.serve.url or str(request.base_url)).rstrip("/")

    async def identify(self, request: Request) -> Caller:
        try:
            holder = await self.door.admit(request.headers)
        except Problem as problem:
            if problem.status == 401:
                # This is how an MCP client finds the issuer (RFC 9728).
                path = METADATA_PATH + ("/mcp" if request.scope["path"] == "/mcp" else "")
                error = "" if problem.code == "no_token" else 'error="invalid_token", '
                challenge = f'Bearer {error}resource_metadata="{self.url(request)}{path}"'
                problem.headers["WWW-Authenticate"] = challenge
            raise
        return holder.speaking_for(named_person(request.headers), self.backend.delegates)

    @asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[Receive]:
        """Sets `request.state.caller`, and gives a channel that has the checked body."""
        caller = request.state.caller = await self.identify(request)
        limits, key = self.backend.settings.serve, (caller.identity.tenant, caller.identity.id)
        if self._open[key] >= limits.max_open_per_caller:
            message = f"You have {self._open[key]:,} calls open, which is the most for one caller."
            raise Problem(429, "too_many_calls", f"{message} Nothing was sent.")
        if self._total >= limits.max_open:
            raise Problem(503, "busy", "The server has too many calls open. Nothing was sent.")
        self._open[key] += 1
        self._total += 1
        # The records that the call publishes carry the caller's trace on.
        trace = context.attach(TraceContextTextMapPropagator().extract(request.headers))
        try:
            yield await _with_body(request) if request.method == "POST" else request.receive
        finally:
            context.detach(trace)
            self._total -= 1
            self._open[key] -= 1
            if not self._open[key]:
                del self._open[key]


class AdmittedRoute(APIRoute):
    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if request.method not in (self.methods or ()):
            return await super().handle(scope, receive, send)
        async with entrance_of(request).admitted(request) as checked:
            return await super().handle(scope, checked, send)


async def _with_body(request: Request) -> Receive:
    # A page of another site cannot send this type without asking first, and nothing says yes.
    if request.headers.get("Content-Type", "").split(";")[0].strip().lower() != "application/json":
        raise Problem(415, "not_json", "Send application/json.")
    body = await read_body(request)
    _check_json(body)
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return waiting.pop() if waiting else await request.receive()

    return receive


async def read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > BODY_BYTES:
                    message = f"That is too long to send: the most is {BODY_BYTES:,} bytes."
                    raise Problem(413, "too_large", message)
    except (TimeoutError, ClientDisconnect):
        raise Problem(408, "slow_body", f"The body did not arrive in {BODY_SECONDS} s.") from None
    return bytes(body).removeprefix(b"\xef\xbb\xbf")  # PowerShell saves a byte order mark.


def _check_json(body: bytes) -> None:
    try:
        json.loads(
            body.decode(),
            object_pairs_hook=_once_each,
            parse_int=lambda text: _in_range(int(text)),
            parse_float=lambda text: _in_range(float(text)),
            parse_constant=lambda text: _in_range(float(text)),
        )
    except json.JSONDecodeError as error:
        raise InputError(f"The body is not JSON: {error.msg}, on line {error.lineno}.") from None
    except UnicodeDecodeError:
        raise InputError("The body is not JSON in UTF-8.") from None
    except (RecursionError, ValueError):
        raise InputError("The body nests too deeply, or a number is too long.") from None


def _in_range(number: float) -> None:
    if not -NUMBER_LIMIT <= number < NUMBER_LIMIT:
        raise InputError("The body has NaN, or a number that does not fit 64 bits.")


def _once_each(pairs: list[tuple[str, Any]]) -> None:
    """Of two amounts, a parser would run the last while a person reads the first."""
    if len(dict(pairs)) != len(pairs):
        raise InputError("The body names one field twice.")


def entrance_of(request: Request) -> Entrance:
    entrance: Entrance = request.app.state.entrance
    return entrance


async def _backend(request: Request) -> Backend:
    return entrance_of(request).backend


async def _caller(request: Request) -> Caller:
    known: Caller | None = getattr(request.state, "caller", None)
    return known or await entrance_of(request).identify(request)


Served = Annotated[Backend, Depends(_backend)]
Who = Annotated[Caller, Depends(_caller)]
