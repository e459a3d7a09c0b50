"""Questions for the model workers, and a chat model that plays a script."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

from tidegate.chat import ChatModel, ChatReply, ToolRequest
from tidegate.events import keys
from tidegate.events.models import DraftQuestion, RouteQuestion
from tidegate.settings import EXAMPLE_DESK, Settings, load_settings

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
QUICK = {"attempts": 3, "backoff": "1ms"}


def desk(decision=None, draft=None, **overrides):
    """The example desk's tools and routes, with only the given model settings."""
    example = load_settings(EXAMPLE_DESK, **overrides)
    sections = {
        "decision": {"outage": QUICK, **(decision or {})},
        "draft": {"outage": QUICK, **(draft or {})},
    }
    return Settings.model_validate(dict(example) | sections)


def _fields(text, seconds, fields):
    asked_at = fields.pop("asked_at", None) or datetime.now(UTC)
    return {
        "request_key": keys.request_key(None, text, "r-1"),
        "question_hash": keys.digest(text),
        "text": text,
        "answer_by": asked_at + timedelta(seconds=seconds),
        "trace": TRACE,
        **fields,
    }


def route_question(text="Where is order 1842?", seconds=200, **fields):
    return RouteQuestion(**_fields(text, seconds, fields))


def draft_question(text="Write the apology for order 1842", seconds=200, **fields):
    return DraftQuestion(**_fields(text, seconds, fields))


def question_from(tenant, requester, text, make=draft_question, **fields):
    key = keys.request_key(tenant, requester, text)
    return make(text, request_key=key, tenant_key=keys.digest(tenant), **fields)


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def calls(tool, *arguments):
    """A reply that calls the tool once for each of `arguments`, given as JSON text or a value."""
    texts = [each if isinstance(each, str) else json.dumps(each) for each in arguments]
    return ChatReply(None, [ToolRequest(tool, text) for text in texts], "tool_calls")


class ScriptedChat(ChatModel):
    """Plays its lines in order and repeats the last: text, a reply, an error or seconds to hang."""

    name = model = "scripted"

    def __init__(self, *lines, **attributes):
        self.lines = lines
        self.seen = []
        vars(self).update(attributes)

    async def complete(self, messages, tools):
        line = self.lines[min(len(self.seen), len(self.lines) - 1)]
        self.seen.append((list(messages), [tool["function"]["name"] for tool in tools]))
        if isinstance(line, Exception):
            raise line
        if isinstance(line, int):
            await asyncio.sleep(line)
        return ChatReply(line) if isinstance(line, str) else line

    @property
    def offered(self):
        return [tools for _, tools in self.seen]

    @property
    def prompt(self):
        return json.dumps(self.seen[-1][0], ensure_ascii=False)


class GatedChat(ScriptedChat):
    """Echoes the text. One that starts with "slow" waits for the gate."""

    def __init__(self):
        super().__init__()
        self.gate = asyncio.Event()
        self.asked = Counter()

    async def complete(self, messages, tools):
        text = messages[-1]["content"]
        self.asked[text] += 1
        if text.startswith("slow"):
            await self.gate.wait()
        return ChatReply(text)
