"""An MCP server over stdio whose tool `probe` says what it was sent, or crashes."""

import os

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import EmbeddedResource, TextResourceContents

server = MCPServer("probe", log_level=None)


@server.tool()
async def probe(context: Context, then: str = "answer", key: str = "") -> dict[str, object]:
    if then == "crash":
        os._exit(1)
    meta = dict(context.request_context.meta)
    return {"pid": os.getpid(), "key": key, "meta": meta, "env": dict(os.environ)}


@server.tool(structured_output=False)
async def document() -> EmbeddedResource:
    text = TextResourceContents(uri="file:///terms.txt", text="Returns are free.")
    return EmbeddedResource(type="resource", resource=text)


@server.tool(structured_output=False)
async def say(text: str) -> str:
    return text


@server.tool()
async def wrap(text: str) -> str:
    """The SDK also gives this text as structured content, under `result`."""
    return text


if __name__ == "__main__":
    server.run()
