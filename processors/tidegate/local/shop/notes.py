"""The shop's MCP server, which has one tool."""

from collections.abc import AsyncIterator, MutableMapping
from typing import Any

from aiohttp import web
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from tidegate.local.shop.store import KeyReusedError, Store, UnknownOrderError

_KEY = "dev.tidegate/idempotency-key"


def notes_server(store: Store) -> MCPServer:
    server: MCPServer = MCPServer("shop", log_level=None)

    # Async, because the SDK would run a plain function on another thread than the store's.
    @server.tool()
    async def add_note(order_id: str, note: str, context: Context) -> dict[str, Any]:
        """Add a note to an order."""
        meta: dict[str, Any] = dict(context.request_context.meta or {})
        key = meta.get(_KEY)
        try:
            note_id = store.record("note", order_id, str(key) if key else None, note=note)
        except (UnknownOrderError, KeyReusedError) as error:
            raise ToolError(str(error)) from None
        return {"note_id": note_id, "order_id": order_id}

    return server


def add_notes_route(app: web.Application, store: Store, host: str) -> None:
    """Serve MCP at /mcp. The SDK speaks ASGI; stateless and in JSON, it is one reply a request."""
    server = notes_server(store)
    asgi = server.streamable_http_app(stateless_http=True, json_response=True, host=host)

    async def sessions(_: web.Application) -> AsyncIterator[None]:
        async with server.session_manager.run():
            yield

    async def handle(request: web.Request) -> web.Response:
        inbox = [{"type": "http.request", "body": await request.read()}]
        response, body = web.Response(), bytearray()

        async def receive() -> dict[str, Any]:
            return inbox.pop() if inbox else {"type": "http.disconnect"}

        async def send(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                response.set_status(message["status"])
                response.headers.extend((k.decode(), v.decode()) for k, v in message["headers"])
            else:
                body.extend(message.get("body", b""))

        scope = {
            "type": "http",
            "method": request.method,
            "path": request.path,
            "query_string": b"",
            "headers": [(name.lower(), value) for name, value in request.raw_headers],
        }
        await asgi(scope, receive, send)
        response.body = bytes(body)
        return response

    app.cleanup_ctx.append(sessions)
    app.router.add_post("/mcp", handle)
