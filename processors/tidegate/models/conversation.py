"""Earlier calls as chat messages. Pure."""

from collections.abc import Sequence
from typing import Any

import orjson

from tidegate.chat import Message
from tidegate.events import Call
from tidegate.events.models import Proposal
from tidegate.models.memos import Memo

Exchange = tuple[Proposal, dict[str, Any]]
"""A call, and what the model is told became of it."""

_NOT_RUN = (
    "An earlier call of this turn did not succeed, so this one was not made. "
    "Do not say that either was done."
)
_AMENDED = "An approver changed these arguments. Report these values, and not those you proposed."


def result_of(call: Call) -> dict[str, Any]:
    """An unknown outcome is told as unknown, and a call that never ran as not run."""
    result: dict[str, Any] = {"outcome": call.outcome or "not run"}
    if call.reason:
        result["reason"] = _NOT_RUN if call.reason.code == "not_run" else call.reason.message
    if call.output is not None:
        result["output"] = call.output
    return result


def remarks_on(call: Call, times: int) -> dict[str, Any]:
    """How the call that was judged differs from what the model asked for."""
    remarks: dict[str, Any] = {}
    if call.amended_from:
        changed = {name: call.arguments.get(name) for name in call.amended_from}
        remarks["amended"] = {"note": _AMENDED, "arguments": changed}
    if times > 1:
        fate = "It ran once." if call.outcome else "It counted as one call."
        remarks["repeated"] = f"You made this call {times} times in one turn. {fate}"
    return remarks


def as_proposed(call: Call) -> dict[str, Any]:
    """The arguments before any approver changed them. One that an approver added was null."""
    earlier = call.amended_from or {}
    added = {name for name, value in earlier.items() if value is None}
    return {name: value for name, value in (call.arguments | earlier).items() if name not in added}


def as_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def round_of(
    earlier: Sequence[Message], exchanges: Sequence[Exchange], memo: Memo
) -> list[Message]:
    """One turn of calls, to follow the `earlier` messages."""
    taken = {message.get("tool_call_id") for message in earlier}
    calls, results = [], []
    for index, (call, result) in enumerate(exchanges):
        noted = memo.call(index)
        call_id = noted.id
        if not call_id or call_id in taken:
            # Nine letters and digits, the only form that every server takes.
            call_id = f"c{len(earlier):05}{index:03}"
        taken.add(call_id)
        function = {"name": call.tool, "arguments": as_json(call.arguments)}
        calls.append({**noted.echo, "id": call_id, "type": "function", "function": function})
        results.append({"role": "tool", "tool_call_id": call_id, "content": as_json(result)})
    turn = {**memo.echo, "role": "assistant", "content": None, "tool_calls": calls}
    return [turn, *results] if calls else []
