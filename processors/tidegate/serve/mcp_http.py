"""MCP at /mcp, as a protected resource: each call is made as the holder of its token."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request
from mcp.server.context import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from tidegate.client.payloads import checked
from tidegate.events import Principal
from tidegate.serve.callers import Caller
from tidegate.serve.entrance import METADATA_PATH, Entrance
from tidegate.serve.mcp import Tools
from tidegate.serve.problems import Problem

PRINCIPAL_META = "dev.tidegate/principal"


class McpEndpoint:
    """It keeps no session, so any server behind a load balancer can take any call."""

    def __init__(self, entrance: Entrance) -> None:
        self._entrance = entrance
        patience = entrance.backend.settings.serve.mcp_wait.total_seconds()
        server = Tools(entrance.backend, self._caller, patience=patience).server()
        self._manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)

    @asynccontextmanager
    async def mounted(self, app: FastAPI) -> AsyncIterator[None]:
        app.router.add_route("/mcp", self, include_in_schema=False)  # type: ignore[arg-type]
        if self._entrance.backend.settings.identity.issuer:
            for path in (METADATA_PATH, f"{METADATA_PATH}/mcp"):
                app.add_api_route(path, self._metadata, include_in_schema=False)
        async with self._manager.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self._check_origin(request)
        async with self._entrance.admitted(request) as with_body:
            if request.method != "POST":
                # A GET would open a stream on which this server never has anything to say.
                raise Problem(405, "method_not_allowed", "Use POST.", {"Allow": "POST"})
            await self._manager.handle_request(scope, with_body, send)

    def _check_origin(self, request: Request) -> None:
        """The specification asks this of every server. Programs send no Origin."""
        ours = urlsplit(self._entrance.url(request))
        allowed = (
            f"{ours.scheme}://{ours.netloc}",
            *self._entrance.backend.settings.console.origins,
        )
        if request.headers.get("Origin") not in (None, *allowed):
            raise Problem(403, "cross_origin", "A page of another site may not call this server.")

    async def _caller(self, context: ServerRequestContext[Any, Any]) -> Caller:
        assert context.request is not None
        caller: Caller = context.request.state.caller
        # The agent's host sets `_meta`. Its model cannot, as it could an argument.
        named: Any = dict(context.meta or {}).get(PRINCIPAL_META)
        person = None if named is None else checked(Principal, named)
        return caller.speaking_for(person, self._entrance.backend.delegates)

    async def _metadata(self, request: Request) -> dict[str, Any]:
        """RFC 9728: where a client gets a token for this resource."""
        path = request.scope["path"].removeprefix(METADATA_PATH)
        return {
            "resource": self._entrance.url(request) + path,
            "resource_name": "Tidegate",
            "authorization_servers": [self._entrance.backend.settings.identity.issuer],
            "bearer_methods_supported": ["header"],
        }
