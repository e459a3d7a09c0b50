"""OpenAI's Responses API, from and to the forms of Chat Completions. Pure.

Nothing is stored at OpenAI, so a turn's reasoning comes back encrypted, and is sent again with
the calls that it led to.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from tidegate.chat.model import ChatReply, Message, ToolRequest
from tidegate.decisions import FailureKind, ProviderError
from tidegate.decisions.providers import wire
from tidegate.settings.draft import ChatModelSettings

ITEMS = "response_items"
"""The echo of a turn: its output in order, each call without its name and arguments."""


def request(
    settings: ChatModelSettings, messages: Sequence[Message], tools: Sequence[Message]
) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": settings.model,
        "input": [item for message in messages for item in _items(message)],
        "max_output_tokens": settings.max_tokens,
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if tools:
        # Strict mode would make the model fill in every optional argument.
        body["tools"] = [{"type": "function", **t["function"], "strict": False} for t in tools]
    if settings.temperature is not None:
        body["temperature"] = settings.temperature
    if settings.reasoning_effort:
        body["reasoning"] = {"effort": settings.reasoning_effort}
    return body | settings.extra_body


def _items(message: Message) -> Iterator[dict[str, Any]]:
    if message["role"] == "tool":
        call_id, output = message["tool_call_id"], message["content"]
        yield {"type": "function_call_output", "call_id": call_id, "output": output}
        return
    if message.get("content") is not None:
        yield {"role": message["role"], "content": message["content"]}
    calls = {
        call["id"]: {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    }
    reasoning = []
    for item in message.get(ITEMS, ()):
        if item["type"] == "reasoning":
            reasoning.append(item)
        elif item["type"] == "message" or item["call_id"] in calls:
            # The API refuses reasoning without the item after it, so that of a merged call goes.
            yield from reasoning
            yield item if item["type"] == "message" else item | calls.pop(item["call_id"])
            reasoning = []
        else:
            reasoning = []
    yield from calls.values()


def read(body: wire.JsonObject) -> ChatReply:
    output = body.get("output")
    if body.get("status") == "failed":
        cause = "The server failed while the model was writing."
        raise ProviderError(FailureKind.UNAVAILABLE, cause, transient=True)
    if not isinstance(output, list):
        raise ProviderError(FailureKind.UNPARSEABLE, "The reply has no output.", wire.CHECK_URL)
    messages = [item for item in output if wire.at(item, "type") == "message"]
    # Commentary is what the model says on its way to an answer.
    said = [wire.content_of(item) or "" for item in messages if item.get("phase") != "commentary"]
    calls = [
        ToolRequest(
            wire.text(item, "name") or "",
            wire.text(item, "arguments") or "",
            wire.text(item, "call_id"),
        )
        for item in output
        if wire.at(item, "type") == "function_call"
    ]
    finish = "tool_calls" if calls else "stop"
    if body.get("status") == "incomplete":
        filtered = wire.at(body, "incomplete_details", "reason") == "content_filter"
        finish = "content_filter" if filtered else "length"
    if any(map(wire.is_refusal, messages)):
        finish = "content_filter"
    echo = {ITEMS: [kept for item in output if (kept := _kept(item))]}
    return ChatReply("\n\n".join(said), calls, finish, wire.model_of(body), wire.usage(body), echo)


def _kept(item: Any) -> dict[str, Any] | None:
    match wire.at(item, "type"):
        case "function_call":
            ids = {"id": item["id"]} if item.get("id") else {}
            return {"type": "function_call", "call_id": wire.text(item, "call_id"), **ids}
        case "reasoning" if item.get("encrypted_content") or item.get("content"):
            return {key: value for key, value in item.items() if key != "status"}
        case "message":
            return dict(item)
    return None
