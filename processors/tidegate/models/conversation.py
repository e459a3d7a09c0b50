"""Earlier calls as chat messages, and a chat model's reply as text or proposals. Pure."""

from collections.abc import Sequence
from typing import Any

import orjson

from tidegate.chat import ChatReply, Message, ToolRequest
from tidegate.core.desk import Limits
from tidegate.core.desk.drafts import turn_problem
from tidegate.events import Call
from tidegate.events.models import Proposal
from tidegate.models.question_context import FailedError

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
    proposals = [_proposal(request) for request in reply.tool_calls]
    # Half a surrogate pair cannot be encoded.
    text = (reply.text or "").encode(errors="replace").decode().strip()
    if problem := turn_problem(limits, text, proposals):
        raise FailedError(problem.code, problem.message)
    if not proposals and "<tool_call>" in text:
        raise _unparseable("was written into the reply's text")
    return proposals or text


def _proposal(request: ToolRequest) -> Proposal:
    if not (0 < len(request.name) <= _MAX_TOOL_NAME and request.name.isprintable()):
        raise _unparseable("names no tool")
    try:
        arguments = orjson.loads(request.arguments.strip() or "{}")
    except orjson.JSONDecodeError:
        raise _unparseable("has arguments that are not JSON") from None
    if not isinstance(arguments, dict):
        raise _unparseable("has arguments that are not a JSON object")
    return Proposal(tool=request.name, arguments=arguments)


def _unparseable(problem: str) -> FailedError:
    return FailedError("call_unparseable", f"The chat model's tool call {problem}.")
