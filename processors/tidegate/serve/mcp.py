"""The desk's tools as an MCP server. It holds no authority: each call is a request on Kafka.

An agent that retries sends the same tool and arguments, and nothing else that can be relied on.
So a write's request id is a digest of those, and a count. The count rises only when the agent
names an earlier call that has ended, which it can do only after it has seen an answer. The router
does the remembering, so a restart of this server changes nothing. Each read has a new id.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterable
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from tidegate.client.payloads import checked, new_id
from tidegate.core.desk.tools import Tool
from tidegate.errors import InputError
from tidegate.events import Envelope, Result, keys
from tidegate.serve.backend import Backend
from tidegate.serve.callers import Caller
from tidegate.serve.problems import Problem

PREFIX = "mcp-"
STATUS_TOOL = "tidegate_call_status"
REPEAT_OF = "tidegate_repeat_of"
USER_WORDS = "tidegate_user_words"
WORDS_META = "dev.tidegate/user-words"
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
_AMENDED = "An approver changed the call: `arguments` has what counts, in place of what you sent."
_REFUSED = "Not done: the request was refused."
_WORDS_SCHEMA = {
    "type": "string",
    "description": "What the user asked for, in their own words. A person may read it to approve.",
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


# Says who makes a call. It raises a `Problem` if nobody does.
Identify = Callable[[ServerRequestContext[Any, Any]], Awaitable[Caller]]


class Tools:
    """`only` narrows what is offered. A call is answered `in_progress` after `patience` seconds."""

    def __init__(
        self, backend: Backend, identify: Identify, *, only: Iterable[str] = (), patience: float
    ) -> None:
        self._backend = backend
        self._identify = identify
        self._patience = patience
        self._tools: dict[str, Tool] = {}
        tools = backend.settings.tools
        for name in only or tools:
            if (tool := tools.get(name)) is None:
                raise InputError(f"There is no tool {name!r}. There are: {', '.join(tools)}.")
            if name == STATUS_TOOL or {REPEAT_OF, USER_WORDS} & tool.arguments["properties"].keys():
                raise InputError(
                    f"{name}: MCP reserves the names {STATUS_TOOL}, {REPEAT_OF} and {USER_WORDS}."
                )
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

    async def _on_call(
        self, context: ServerRequestContext[Any, Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        arguments = dict(call.arguments or {})
        try:
            caller = await self._identify(context)
            if call.name == STATUS_TOOL:
                call_id = str(arguments.get("call_id"))
                wait = self._patience if arguments.get("wait") is True else 0
                return _answer(call_id, await self._status(caller, call_id, wait))
            if call.name not in self._tools:
                raise InputError(f"There is no such tool. There are: {', '.join(self._tools)}.")
            return await self._call(caller, call.name, arguments, dict(call.meta or {}))
        except InputError as error:
            return _reply({"status": "invalid", "message": str(error)}, is_error=True)
        except Problem as problem:
            if problem.status == 503:
                message = f"{problem} Sending the same call again is safe."
                return _reply({"status": "unavailable", "message": message}, is_error=True)
            reason = {"code": problem.code, "message": str(problem)}
            return _reply(
                {"status": "refused", "message": _REFUSED, "reason": reason}, is_error=True
            )

    async def _call(
        self, caller: Caller, tool: str, arguments: dict[str, Any], meta: dict[str, Any]
    ) -> types.CallToolResult:
        earlier_id, words = arguments.pop(REPEAT_OF, None), arguments.pop(USER_WORDS, None)
        operation = {"tool": tool, "arguments": arguments, "proposed_by": "model"}
        # The host has the user's own words. The model can only retell them.
        fields = {"operation": operation, "text": meta.get(WORDS_META) or words or None}
        envelope = checked(Envelope, fields | {"request_id": f"{PREFIX}{new_id()}-0"})
        if not self._tools[tool].read_only:
            stem = await self._stem(caller, tool, arguments, meta.get(KEY_META))
            count = 0
            if earlier_id:
                match = _CALL_ID.fullmatch(str(earlier_id))
                if match is None or match[1] != stem:
                    raise InputError(f"{REPEAT_OF} must be the call_id of this very call. Omit it.")
                earlier = await self._status(caller, earlier_id)
                if earlier is None:
                    raise InputError(f"{REPEAT_OF} names a call that is not known. Omit it.")
                if not earlier.final:
                    return _answer(earlier_id, earlier, repeated=True)
                count = int(match[2])
            envelope = envelope.model_copy(update={"request_id": f"{stem}-{count + 1}"})
        call_id = envelope.request_id
        result, repeated = await self._backend.send(envelope, caller, self._patience)
        if result.status == "conflict":
            # The id holds the tool and its arguments, so this is a retry in other words.
            return _answer(call_id, await self._status(caller, call_id), repeated=True)
        return _answer(call_id, result, repeated=repeated)

    async def _stem(self, caller: Caller, tool: str, arguments: dict[str, Any], key: Any) -> str:
        """Audit holds the id, which must confirm no guess at the arguments.

        So it is salted, and it differs by caller: else anyone could make the guessed call and
        compare the ids. A deployment with no salt must go on making the ids that it always has.
        """
        who, salt = caller.identity, await self._backend.id_salt()
        scope = (salt, who.tenant, who.id) if salt else ("mcp/1",)
        return PREFIX + keys.digest(*scope, tool, keys.canonical(arguments), key)[:32]

    async def _status(self, caller: Caller, call_id: str, wait: float = 0) -> Result | None:
        if not _CALL_ID.fullmatch(call_id):
            raise InputError("call_id must be one that an earlier answer gave.")
        return await self._backend.status(caller.identity, call_id, wait)


def _offer(entry: tuple[str, Tool]) -> types.Tool:
    name, tool = entry
    schema = tool.arguments
    if not tool.read_only:
        ours = {USER_WORDS: _WORDS_SCHEMA, REPEAT_OF: _REPEAT_SCHEMA}
        schema = schema | {"properties": schema["properties"] | ours}
    return types.Tool(
        name=name,
        description=tool.description,
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=tool.read_only, idempotent_hint=True),
    )


def _answer(call_id: str, result: Result | None, *, repeated: bool = False) -> types.CallToolResult:
    if result is None:
        message = (
            "No result is known: the call is still under way, too old, or was never made. "
            "Do not do it another way. Ask again, or send the very same call again."
        )
        return _reply(
            {"status": "no_result", "final": False, "call_id": call_id, "message": message}
        )
    call = result.calls[-1] if result.calls else None
    status: str = "in_progress" if result.status == "accepted" else result.status
    if call and call.verdict == "DENY" and status == "refused":
        status = "denied"  # Whether the router or the gateway applied the policy is all one here.
    message = _NOT_ENDED.get(status) or _ENDED.get(status, _REFUSED)
    amended = call is not None and call.amended_from is not None
    if amended:
        message += f" {_AMENDED}"
    if repeated and result.final:
        message = (
            f"Nothing ran now: an identical call ended at {result.at:%Y-%m-%d %H:%M:%S %Z}. "
            f"Its result: {message} Only if it must be done once more, call again with "
            f"{REPEAT_OF} set to this call_id."
        )
    reason = result.reason or (call and call.reason)
    facts = {
        "status": status,
        "final": result.final,
        "call_id": call_id,
        "message": message,
        "repeated": repeated,
        "reason": reason and reason.model_dump(),
        "approval_id": result.approval_id,
        "output": call and call.output,
        "reply": result.reply,
        "arguments": call.arguments if call and amended else None,
        "amended_from": call and call.amended_from,
    }
    return _reply(facts, is_error=status != "completed" and status not in _NOT_ENDED)


def _reply(facts: dict[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(type="text", text=json.dumps(facts, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=facts, is_error=is_error)
