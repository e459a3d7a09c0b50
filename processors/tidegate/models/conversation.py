"""Earlier calls as chat messages, and a chat model's reply as text or proposals. Pure."""

from collections.abc import Sequence
from typing import Any

import orjson

from tidegate.chat import ChatReply, Message, ToolRequest
from tidegate.core.desk import Limits
from tidegate.events import Call
from tidegate.events.keys import json_size
from tidegate.events.models import Proposal
from tidegate.models.errand import FailedError

Exchange = tuple[Proposal, dict[str, Any]]
"""A call, and what the model is told became of it."""

_MAX_TOOL_NAME = 256


def result_of(call: Call) -> dict[str, Any]:
    """An unknown outcome is told as unknown, and a call that never ran as not run."""
    result: dict[str, Any] = {"outcome": call.outcome or "not run"}
    if call.reason:
        result["reason"] = call.reason.message
    if call.output is not None:
        result["output"] = call.output
    return result


def as_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def round_of(number: int, exchanges: Sequence[Exchange]) -> list[Message]:
    """One turn of calls. The model's own call ids are not kept, so they are made anew."""
    if not exchanges:
        return []
    # Nine letters and digits, the only form that every server takes.
    ids = [f"call{number:03}{index:02}" for index in range(len(exchanges))]
    calls = [
        {
            "id": call_id,
            "type": "function",
            "function": {"name": call.tool, "arguments": as_json(call.arguments)},
        }
        for call_id, (call, _) in zip(ids, exchanges, strict=True)
    ]
    results = [
        {"role": "tool", "tool_call_id": call_id, "content": as_json(result)}
        for call_id, (_, result) in zip(ids, exchanges, strict=True)
    ]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def read(reply: ChatReply, limits: Limits) -> str | list[Proposal]:
    """Text that comes with tool calls is only their preamble, and is dropped."""
    if reply.finish_reason == "length":
        raise FailedError("reply_cut_off", "The chat model's reply was cut off at its token limit.")
    if reply.finish_reason == "content_filter":
        raise FailedError("model_refused", "The chat model refused to answer.")
    if len(reply.tool_calls) > limits.calls_per_turn:
        message = f"The chat model proposed more than {limits.calls_per_turn} calls in one turn."
        raise FailedError("too_many_calls", message)
    if reply.tool_calls:
        return [_proposal(request, limits) for request in reply.tool_calls]
    # Half a surrogate pair cannot be encoded.
    text = (reply.text or "").encode(errors="replace").decode().strip()
    if not text:
        raise FailedError("reply_empty", "The chat model's reply was empty.")
    if "<tool_call>" in text:
        raise _unparseable("was written into the reply's text")
    if json_size(text) > limits.reply_bytes:
        message = f"The chat model's reply is longer than {limits.reply_bytes:,} bytes."
        raise FailedError("reply_too_large", message)
    return text


def _proposal(request: ToolRequest, limits: Limits) -> Proposal:
    if not (0 < len(request.name) <= _MAX_TOOL_NAME and request.name.isprintable()):
        raise _unparseable("names no tool")
    try:
        arguments = orjson.loads(request.arguments.strip() or "{}")
    except orjson.JSONDecodeError:
        raise _unparseable("has arguments that are not JSON") from None
    if not isinstance(arguments, dict):
        raise _unparseable("has arguments that are not a JSON object")
    if _deeper_than(arguments, limits.nesting) or json_size(arguments) > limits.arguments_bytes:
        raise FailedError(
            "arguments_too_large",
            f"The chat model proposed arguments past {limits.arguments_bytes:,} bytes "
            f"or {limits.nesting} levels of nesting.",
        )
    return Proposal(tool=request.name, arguments=arguments)


def _deeper_than(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(item, levels - 1) for item in items)


def _unparseable(problem: str) -> FailedError:
    return FailedError("call_unparseable", f"The chat model's tool call {problem}.")
