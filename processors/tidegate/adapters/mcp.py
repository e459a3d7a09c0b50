"""Tools on an MCP server.

Before each call the adapter has the server list its tools. A server that has died, or lost its
session, thus shows while nothing is at stake, and not as a write with an unknown outcome.
"""

from dataclasses import replace
from typing import Any

from mcp import MCPError
from mcp.types import (
    INVALID_PARAMS,
    CallToolResult,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from tidegate.adapters import replies
from tidegate.adapters.credentials import NoCredentialsError, Presented
from tidegate.adapters.mcp_http import Refusal, refusal_in
from tidegate.adapters.mcp_server import McpServer
from tidegate.adapters.protocol import Call, Reply
from tidegate.adapters.replies import Meaning
from tidegate.core.desk.adapters import Mcp

_META_PREFIX = "dev.tidegate/"


class McpAdapter:
    def __init__(self, settings: Mcp, server: McpServer, *, read_only: bool) -> None:
        self._settings = settings
        self._server = server
        self._read_only = read_only

    async def send(self, call: Call) -> Reply:
        call.preparing()
        try:
            presented = await self._server.authenticate()
        except NoCredentialsError as error:
            return error.reply
        try:
            reply = await self._send_when_connected(call)
        except Exception as error:
            if (refusal := refusal_in(error)) is None:
                raise
            reply = self._refused(refusal, presented)
        words = reply.explanation
        return replace(reply, explanation=words and self._server.hidden_in(words, presented))

    async def aclose(self) -> None:
        await self._server.aclose()

    async def _send_when_connected(self, call: Call) -> Reply:
        was_open = self._server.is_open
        try:
            return await self._send(call)
        except Exception as error:
            if call.may_have_left or not was_open or refusal_in(error):
                raise
        return await self._send(call)  # The old connection was stale, and nothing has left.

    async def _send(self, call: Call) -> Reply:
        name, key_argument = self._settings.tool or call.tool, self._settings.key_argument
        arguments = call.arguments | ({key_argument: call.dedup_key} if key_argument else {})
        async with self._server.listing(until=name) as (client, tools):
            if not any(tool.name == name for tool in tools):
                return Reply("unsent", error=f"the MCP server lists no tool named {name}")
            call.sending()
            try:
                # The session's method sends once. The client's own may send again by itself.
                result = await client.session.call_tool(name, arguments, meta=_meta(call))
            except MCPError as error:
                if refusal_in(error):
                    raise
                # Some servers use this code for a result that is wrong, so a write may have run.
                is_final = self._read_only and error.code == INVALID_PARAMS
                return Reply(
                    "failed" if is_final else "unknown",
                    error=f"MCP error {error.code}",
                    explanation=error.message,
                )
        return self._reply(call, result)

    def _reply(self, call: Call, result: CallToolResult) -> Reply:
        text = "\n".join(filter(None, map(_text, result.content))) or None
        output = text if result.structured_content is None else result.structured_content
        # Many servers give JSON as text.
        body = (
            replies.parsed(output.encode(errors="replace")) if isinstance(output, str) else output
        )
        status, doubt = self._meaning(call, result, body)
        if status == "succeeded":
            is_dropped = output is None and result.content and None in map(_text, result.content)
            error = "the output was not text" if is_dropped else None
            return Reply(status, body if call.for_facts else output, error)
        error = "the MCP tool set is_error" if result.is_error else "the MCP tool answered"
        error += f", but the reply {doubt}" if doubt else ""
        return Reply(status, output, error, text or replies.explanation(body))

    def _meaning(self, call: Call, result: CallToolResult, body: Any) -> Meaning:
        if outcome := self._settings.outcome:
            values = replies.variables(call, call.dedup_key)
            values["reply"] = {"is_error": bool(result.is_error), "body": body}
            if meaning := replies.by_outcome(outcome, values, is_ok=not result.is_error):
                return meaning
        if result.is_error:
            return Meaning("failed" if self._read_only else self._settings.is_error)
        if isinstance(body, dict) and list(body) == ["result"]:
            body = body["result"]  # The official SDK wraps a returned string or union so.
        is_page = call.for_facts and replies.is_html(body, "")
        return replies.of_a_success(body, call, is_read=self._read_only, is_page=is_page)

    def _refused(self, refusal: Refusal, presented: Presented) -> Reply:
        reply = Reply(
            "unsent" if refusal.status == 429 else "failed",
            error=f"HTTP {refusal.status}",
            explanation=refusal.words,
            retry_after=replies.retry_after({"Retry-After": refusal.retry_after}),
        )
        if refusal.status == 401:
            return self._server.credentials.after_401(presented, reply)
        return reply


def _meta(call: Call) -> Any:
    ours = {
        "idempotency-key": call.dedup_key,
        "deadline": call.deadline and call.deadline.isoformat(),
        "principal-id": call.principal_id,
        "tenant": call.tenant,
    }
    meta = {_META_PREFIX + name: value for name, value in ours.items() if value is not None}
    return meta | {"traceparent": call.traceparent}


def _text(part: Any) -> str | None:
    match part:
        case TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text)):
            return text
        case ResourceLink(uri=uri):
            return str(uri)
    return None
