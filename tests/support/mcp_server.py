"""An MCP server over stdio whose one tool says what it was sent, or crashes."""

import os

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("probe", log_level=None)


@server.tool()
async def probe(context: Context, then: str = "answer", key: str = "") -> dict[str, object]:
    if then == "crash":
        os._exit(1)
    meta = dict(context.request_context.meta)
    return {"pid": os.getpid(), "key": key, "meta": meta, "env": dict(os.environ)}


if __name__ == "__main__":
    server.run()
