"""The desk's tools as an MCP server. It holds no authority: each call is a request on Kafka.

An agent that retries sends the same tool and arguments, and nothing else that can be relied on.
So a write's request id is a digest of those, and a count. The count rises only when the agent
names an earlier call that has ended, which it can do only after it has seen an answer. The router
does the remembering, so a restart of this server changes nothing. Each read has a new id.
"""

import asyncio
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server

from tidegate.client import AsyncClient, WaitTimeoutError
from tidegate.client.payloads import Token, bearer, checked, new_id
from tidegate.core.desk.tools import Tool
from tidegate.errors import InputError, TidegateError
from tidegate.events import Envelope, Principal, Reason, Result, keys
from tidegate.identity import build_verifier
from tidegate.settings import Settings

STATUS_TOOL = "tidegate_call_status"
REPEAT_OF = "tidegate_repeat_of"
KEY_META = "dev.tidegate/idempotency-key"

_CALL_ID = re.compile(r"(mcp-[0-9a-f]{32})-([0-9]{1,9})")
_INSTRUCTIONS = (
    "Every call passes a policy gateway. Only the status `completed` means that it was done. "
    f"A call may wait for a person: follow it with {STATUS_TOOL}. Retrying a call is safe."
)
_FOLLOW = f"Call {STATUS_TOOL} with this call_id to learn how it ends."
_NOT_ENDED = {
    "pending_approval": f"Not done yet: a person must approve it first. {_FOLLOW}",
    "unknown": f"It may or may not have taken effect. Do not do it another way. {_FOLLOW}",
    "in_progress": f"Not finished yet. {_FOLLOW}",
}
_ENDED = {
    "completed": "Done.",
    "denied": "Not done: the gateway does not allow it.",
    "rejected": "Not done: a person rejected it.",
    "expired": "Not done: it was not approved in time.",
    "cancelled": "Not done: it was cancelled.",
    "failed": "It failed.",
}
_REPEAT_SCHEMA = {
    "type": "string",
    "description": "Leave this out, also when you retry: an identical call runs only once. To do "
    "the same thing once more on purpose, give the call_id of the earlier call, which has ended.",
}
_STATUS = types.Tool(
    name=STATUS_TOOL,
    description="Learn how an earlier call stands, or how it ended. It runs nothing.",
    input_schema={
        "type": "object",
        "properties": {
            "call_id": {"type": "string"},
            "wait": {"type": "boolean", "description": "Wait a while for the call to end."},
        },
        "required": ["call_id"],
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)


class Tools:
    """`only` narrows what is offered. A call is answered `in_progress` after `patience` seconds."""

    def __init__(
        self,
        settings: Settings,
        client: AsyncClient,
        principal: Principal | None,
        token: Token | None = None,
        *,
        only: Iterable[str] = (),
        patience: float = 25,
    ) -> None:
        self._client = client
        self._principal = principal
        self._token = token
        self._patience = patience
        self._verifier = build_verifier(settings) if settings.identity.mode == "jwt" else None
        self._tools: dict[str, Tool] = {}
        for name in only or settings.tools:
            if (tool := settings.tools.get(name)) is None:
                raise InputError(
                    f"There is no tool {name!r}. There are: {', '.join(settings.tools)}."
                )
            if name == STATUS_TOOL or REPEAT_OF in tool.arguments["properties"]:
                raise InputError(f"{name}: MCP reserves the names {STATUS_TOOL} and {REPEAT_OF}.")
            self._tools[name] = tool

    def server(self) -> Server[Any]:
        async def list_tools(*_: Any) -> types.ListToolsResult:
            return types.ListToolsResult(tools=[*map(_offer, self._tools.items()), _STATUS])

        return Server(
            "tidegate",
            version=version("tidegate"),
            instructions=_INSTRUCTIONS,
            on_list_tools=list_tools,
            on_call_tool=self._on_call,
        )

    async def _on_call(self, _: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = dict(call.arguments or {})
        try:
            if call.name == STATUS_TOOL:
                call_id = str(arguments.get("call_id"))
                wait = self._patience if arguments.get("wait") is True else 0
                return _answer(call_id, await self._status(call_id, wait))
            if call.name not in self._tools:
                raise InputError(f"There is no such tool. There are: {', '.join(self._tools)}.")
            return await self._call(call.name, arguments, dict(call.meta or {}).get(KEY_META))
        except InputError as error:
            return _reply({"status": "invalid", "message": str(error)}, is_error=True)
        except TidegateError as error:
            message = f"{error} The call may have been passed on. Sending it again is safe."
            return _reply({"status": "unavailable", "message": message}, is_error=True)

    async def _call(self, tool: str, arguments: dict[str, Any], key: Any) -> types.CallToolResult:
        earlier_id = arguments.pop(REPEAT_OF, None)
        operation = {"tool": tool, "arguments": arguments, "proposed_by": "model"}
        fields = {"principal": self._principal, "operation": operation}
        envelope = checked(Envelope, fields | {"request_id": f"mcp-{new_id()}-0"})
        is_write = not self._tools[tool].read_only
        if is_write:
            stem = "mcp-" + keys.digest("mcp/1", tool, keys.canonical(arguments), key)[:32]
            count = 0
            if earlier_id:
                match = _CALL_ID.fullmatch(str(earlier_id))
                if match is None or match[1] != stem:
                    raise InputError(f"{REPEAT_OF} must be the call_id of this very call. Omit it.")
                earlier = await self._status(earlier_id)
                if earlier is None:
                    raise InputError(f"{REPEAT_OF} names a call that is not known. Omit it.")
                if not earlier.final:
                    return _answer(earlier_id, earlier, repeated=True)
                count = int(match[2])
            envelope = envelope.model_copy(update={"request_id": f"{stem}-{count + 1}"})
        heard: list[Result] = []
        try:
            result: Result | None = await self._client.request(
                envelope,
                timeout=self._patience,
                until_pending=True,
                on_result=heard.append,
                token=self._token,
            )
        except WaitTimeoutError as timeout:
            result = timeout.last or Result(
                request_id=envelope.request_id, status="accepted", final=False, at=datetime.now(UTC)
            )
        repeated = any(each.status == "duplicate" for each in heard)
        return _answer(envelope.request_id, result, repeated=repeated)

    async def _status(self, call_id: str, wait: float = 0) -> Result | None:
        if not _CALL_ID.fullmatch(call_id):
            raise InputError("call_id must be one that an earlier answer gave.")
        return await self._client.status(call_id, *await self._requester(), wait=wait)

    async def _requester(self) -> tuple[str, str | None]:
        """The id and tenant that intake will establish. Other agents' calls have the same ids."""
        claim = self._principal
        if self._verifier is None or self._token is None:
            if claim is None:
                raise InputError("This server has no principal. Start it with --as.")
            return claim.id, claim.tenant or None
        verify = self._verifier.verify
        holder = await asyncio.to_thread(verify, bearer(self._token), datetime.now(UTC))
        if isinstance(holder, Reason):
            raise InputError(holder.message)
        return (claim.id, claim.tenant or holder.tenant) if claim else (holder.id, holder.tenant)


def _offer(entry: tuple[str, Tool]) -> types.Tool:
    name, tool = entry
    schema = tool.arguments
    if not tool.read_only:
        schema = schema | {"properties": schema["properties"] | {REPEAT_OF: _REPEAT_SCHEMA}}
    return types.Tool(
        name=name,
        description=tool.description,
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=tool.read_only, idempotent_hint=True),
    )


def _answer(call_id: str, result: Result | None, *, repeated: bool = False) -> types.CallToolResult:
    if result is None:
        message = "No result is known: the call is still under way, too old, or was never made."
        return _reply({"status": "no_result", "call_id": call_id, "message": message})
    call = result.calls[-1] if result.calls else None
    status: str = "in_progress" if result.status == "accepted" else result.status
    if call and call.verdict == "DENY" and status == "refused":
        status = "denied"  # Whether the router or the gateway applied the policy is all one here.
    message = _NOT_ENDED.get(status) or _ENDED.get(status, "Not done: the request was refused.")
    if repeated and result.final:
        message = (
            f"Nothing ran now: an identical call ended at {result.at:%Y-%m-%d %H:%M:%S %Z}. "
            f"Its result: {message} Only if it must be done once more, call again with "
            f"{REPEAT_OF} set to this call_id."
        )
    reason = result.reason or (call and call.reason)
    facts = {
        "status": status,
        "call_id": call_id,
        "message": message,
        "repeated": repeated,
        "reason": reason and reason.model_dump(),
        "approval_id": result.approval_id,
        "output": call and call.output,
    }
    return _reply(facts, is_error=status != "completed" and status not in _NOT_ENDED)


def _reply(facts: dict[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(type="text", text=json.dumps(facts, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=facts, is_error=is_error)
