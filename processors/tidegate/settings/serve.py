"""The HTTP and MCP server."""

from datetime import timedelta

from pydantic import Field

from tidegate.core.desk.base import Duration, Section
from tidegate.settings.identity import HttpUrl

# The least patient agent framework gives up on a call after 5 s.
MCP_WAIT = timedelta(seconds=3)


class ServeSettings(Section):
    """`url` is the address at which callers reach it, where a proxy changes or hides that.

    A call is open from its first byte to its last, so waits and streams count.
    """

    host: str = "127.0.0.1"
    port: int = Field(8380, ge=1, le=65535)
    url: HttpUrl | None = None
    mcp_wait: Duration = MCP_WAIT
    max_open: int = Field(4_000, ge=1)
    max_open_per_caller: int = Field(2_000, ge=1)
