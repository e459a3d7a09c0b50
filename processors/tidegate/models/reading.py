"""A chat model's reply as text for the customer, or as proposals. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jsonschema_rs
import orjson

from tidegate.chat import ChatReply, ToolRequest
from tidegate.core.desk import Limits
from tidegate.core.desk.drafts import turn_problem
from tidegate.core.desk.tools import Tool
from tidegate.decisions.providers import wire
from tidegate.decisions.providers.thinking import without_thinking
from tidegate.events import keys
from tidegate.events.models import Proposal
from tidegate.models.guards import strings_in
from tidegate.models.memos import CallMemo, Memo, encodable
from tidegate.models.placeholders import Placeholders
from tidegate.models.question_context import FailedError
from tidegate.models.toolbox import SEARCH

_MAX_TOOL_NAME = 256
_MOST_ENCODINGS = 3
_NUMBER = re.compile(r"[1-9][0-9]{0,18}")
# How the chat templates of Qwen, Llama, Mistral, DeepSeek, Kimi, Claude and gpt-oss begin a call.
_CALL_MARK = re.compile(
    r"<[|｜/]{0,2}(?:\w+:|DSML[|｜])?"
    r"(?:tool[_▁]?call|tool_use|function[_ ]?call|function=|invoke\s|python_tag)"
    r"|\[TOOL_(?:CALLS|REQUEST)\]|to=functions\.|```tool_(?:code|call)",
    re.IGNORECASE,
)
_NAME_KEY = r"""["'](?:name|tool|tool_name|function|action|recipient_name)\\?["']\s*:\s*\\?["']"""
_ARGUMENTS_KEY = re.compile(r"""["'](?:arguments|parameters|args|action_input)\\?["']\s*:""")


@dataclass(frozen=True, slots=True)
class Said:
    text: str
    as_written: str
    """With its placeholders, as the model may be shown it again."""


@dataclass(frozen=True, slots=True)
class Proposed:
    """`memo.calls` has an entry for each of `proposals`."""

    proposals: list[Proposal]
    memo: Memo

    def without(self, tool: str) -> "Proposed":
        kept = [i for i, proposal in enumerate(self.proposals) if proposal.tool != tool]
        calls = [self.memo.calls[index] for index in kept]
        if calls and not calls[0].echo:
            # Gemini signs only a turn's first call, and wants the signature back on the first.
            calls[0] = calls[0].model_copy(update={"echo": self.memo.calls[0].echo})
        memo = self.memo.model_copy(update={"calls": calls})
        return Proposed([self.proposals[index] for index in kept], memo)


class Reader:
    def __init__(self, limits: Limits, tools: Mapping[str, Tool]) -> None:
        self._limits = limits
        self._tools = tools
        name = f"(?:{'|'.join(map(re.escape, [SEARCH, *tools]))})"
        self._names_a_tool = re.compile(
            rf"""{_NAME_KEY}(?:functions\.)?{name}\\?["']"""
            rf"""|\b{name}(?:["']?\s*(?::\s*)?\{{\s*["'}}]|\(\s*(?:\w+\s*=|[{{"')]))"""
        )

    def read(self, reply: ChatReply, placeholders: Placeholders) -> Said | Proposed:
        """Text that comes with tool calls is only their preamble, and is dropped."""
        if reply.finish_reason == "length":
            message = "The chat model's reply was cut off at its token limit."
            raise FailedError("reply_cut_off", message)
        if reply.finish_reason == "content_filter":
            raise FailedError("model_refused", "The chat model refused to answer.")
        if reply.tool_calls:
            return self._proposed(reply, placeholders)
        written = without_thinking(encodable(reply.text or "")).strip()
        self._check(written, [])
        if self._holds_a_call(written):
            raise _unparseable("was written into the reply's text")
        text = placeholders.restore(written)
        self._check(text, [])
        return Said(text, written)

    def _proposed(self, reply: ChatReply, placeholders: Placeholders) -> Proposed:
        """Identical calls become one."""
        found: dict[str, tuple[Proposal, CallMemo]] = {}
        for request in reply.tool_calls:
            written = _proposal(request)
            self._check(None, [written])  # Before anything walks arguments of any depth.
            if any(without_thinking(each) != each for each in strings_in(written.arguments)):
                # Dropping it would change an argument, which a person should do.
                raise _unparseable("has thinking in its arguments")
            proposal = self._restored(written, placeholders)
            key = keys.digest(proposal.tool, keys.canonical(proposal.arguments))
            if key in found:
                found[key][1].times += 1
            else:
                noted = CallMemo(id=encodable(request.id), echo=encodable(dict(request.echo)))
                found[key] = proposal, noted
                self._check(None, [each for each, _ in found.values()])
        memo = Memo(echo=encodable(dict(reply.echo)), calls=[noted for _, noted in found.values()])
        return Proposed([proposal for proposal, _ in found.values()], memo)

    def _restored(self, written: Proposal, placeholders: Placeholders) -> Proposal:
        arguments = placeholders.restore(written.arguments)
        if arguments != written.arguments and (tool := self._tools.get(written.tool)):
            _mend_numbers(arguments, tool, placeholders)
        return Proposal(tool=written.tool, arguments=arguments)

    def _holds_a_call(self, text: str) -> bool:
        is_json_call = re.search(_NAME_KEY, text) and _ARGUMENTS_KEY.search(text)
        return bool(is_json_call or _CALL_MARK.search(text) or self._names_a_tool.search(text))

    def _check(self, text: str | None, proposals: Sequence[Proposal]) -> None:
        if problem := turn_problem(self._limits, text, proposals):
            raise FailedError(problem.code, problem.message)


def _proposal(request: ToolRequest) -> Proposal:
    if not (0 < len(request.name) <= _MAX_TOOL_NAME and request.name.isprintable()):
        raise _unparseable("names no tool")
    arguments: Any = request.arguments
    # Some servers encode the model's JSON text as JSON again.
    for _ in range(_MOST_ENCODINGS):
        if isinstance(arguments, str):
            try:
                arguments = orjson.loads(arguments.strip() or "{}")
            except orjson.JSONDecodeError:
                raise _unparseable("has arguments that are not JSON") from None
    if not isinstance(arguments, dict):
        raise _unparseable("has arguments that are not a JSON object")
    return Proposal(tool=request.name, arguments=arguments)


def _mend_numbers(arguments: dict[str, Any], tool: Tool, placeholders: Placeholders) -> None:
    """A placeholder is text, even where the schema wants the number that it stands for."""
    validator = jsonschema_rs.validator_for(tool.arguments, offline=True)
    for error in list(validator.iter_errors(arguments)):
        text, path = error.instance, error.instance_path
        if isinstance(text, str) and _NUMBER.fullmatch(text) and placeholders.stands_for(text):
            holder = wire.at(arguments, *path[:-1])
            holder[path[-1]] = int(text)
            if any(each.instance_path == path for each in validator.iter_errors(arguments)):
                holder[path[-1]] = text


def _unparseable(problem: str) -> FailedError:
    return FailedError("call_unparseable", f"The chat model's tool call {problem}.")
