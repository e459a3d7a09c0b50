"""`tidegate mcp`: the MCP server for one principal, who is named when it starts."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from mcp.server.lowlevel import Server

from tidegate.client.payloads import Token, bearer
from tidegate.errors import InputError
from tidegate.events import Identity, Principal
from tidegate.serve.backend import Backend
from tidegate.serve.callers import Caller, Tokens
from tidegate.serve.mcp import PREFIX, Tools
from tidegate.settings import Settings


@asynccontextmanager
async def local_server(
    settings: Settings,
    principal: Principal | None,
    token: Token | None = None,
    *,
    only: Iterable[str] = (),
    patience: float,
) -> AsyncIterator[Server[Any]]:
    tokens = Tokens(settings) if settings.identity.mode == "jwt" else None
    backend = Backend(settings, ["results"], PREFIX.encode())

    async def identify(_: object) -> Caller:
        if tokens:
            holder = await tokens.holder(bearer(token) if token else "")
            return holder.speaking_for(principal, backend.delegates)
        if principal is None:
            raise InputError("This server has no principal. Start it with --as.")
        return Caller(Identity(**dict(principal) | {"tenant": principal.tenant or None}), principal)

    tools = Tools(backend, identify, only=only, patience=patience)
    async with backend.running():
        yield tools.server()
