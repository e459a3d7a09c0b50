"""Requests and replies of the Chat Completions API, as its many servers speak it. Pure."""

import json
from collections.abc import Sequence
from typing import Any

from tidegate.chat.model import ChatReply, Message, ToolRequest
from tidegate.chat.tools import stand_ins
from tidegate.decisions import FailureKind, ProviderError
from tidegate.decisions.providers import wire
from tidegate.settings.draft import ChatModelSettings

# What servers want back in later turns: DeepSeek and Kimi, OpenRouter, LiteLLM, and Gemini.
_MESSAGE_ECHO = ("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content")
_CALL_ECHO = ("extra_content", "provider_specific_fields", "thought_signature")
# How OpenRouter and Mistral, vLLM and DeepSeek end a reply that they broke off, with HTTP 200.
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


def request(
    settings: ChatModelSettings, messages: Sequence[Message], tools: Sequence[Message]
) -> dict[str, Any]:
    # Left out unless set, since many models reject one or the other.
    tuning = settings.model_dump(include={"temperature", "reasoning_effort"}, exclude_none=True)
    body = {"model": settings.model, "messages": messages, **tuning, **settings.extra_body}
    if tools:
        return body | {"tools": tools}
    if called := stand_ins(messages):
        return body | {"tools": called, "tool_choice": "none"}
    return body


def read(body: wire.JsonObject) -> ChatReply:
    message = wire.at(body, "choices", 0, "message")
    if not isinstance(message, dict):
        raise ProviderError(FailureKind.UNPARSEABLE, "The reply has no message.", wire.CHECK_URL)
    calls = message.get("tool_calls") or []
    finish = wire.text(body, "choices", 0, "finish_reason")
    if finish in _BROKEN_OFF:
        cause = "The server failed while the model was writing."
        raise ProviderError(FailureKind.UNAVAILABLE, cause, transient=True)
    if wire.is_refusal(message):
        finish = "content_filter"
    return ChatReply(
        text=wire.content_of(message),
        tool_calls=[_call(call) for call in (calls if isinstance(calls, list) else [calls])],
        # Mistral has a word of its own for a reply that filled the model's context.
        finish_reason="length" if finish == "model_length" else finish,
        model=wire.model_of(body),
        usage=wire.chat_usage(body),
        echo=_fields(message, _MESSAGE_ECHO),
    )


def _call(call: Any) -> ToolRequest:
    """A call of the wrong shape is passed on as one that cannot be parsed, and still paid for."""
    arguments = wire.at(call, "function", "arguments")
    return ToolRequest(
        wire.text(call, "function", "name") or "",
        arguments if isinstance(arguments, str) else json.dumps(arguments),
        wire.text(call, "id"),
        _fields(call, _CALL_ECHO),
    )


def _fields(value: Any, names: Sequence[str]) -> dict[str, Any]:
    return {name: value[name] for name in names if wire.at(value, name) is not None}
