"""The whole pipeline in memory, on the production logic, for testing your own desk.

with Pipeline("desk/tidegate.yaml") as pipeline:
    result = pipeline.request({"request_id": "r-1", "principal": ..., "operation": ...})

No tool is ever really called, and time jumps only when told to.
"""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, cast

import orjson

from tidegate.adapters import Adapter, Call, Reply
from tidegate.adapters.runner import JobRunner
from tidegate.chat import ChatModel, ChatReply, Message, ToolRequest
from tidegate.client import payloads
from tidegate.core.desk.tools import Tool
from tidegate.core.memory import Driver
from tidegate.core.topology import topology
from tidegate.decisions import Decider, Provider
from tidegate.errors import InputError
from tidegate.events import Approval, Command, CommandResult, Effect, Envelope, Result
from tidegate.events.models import Question, RouteQuestion
from tidegate.models import Worker, build_decision_worker, build_draft_worker
from tidegate.settings import Settings, load_policy, load_settings

__all__ = ["AsyncPipeline", "Pipeline", "ScriptedChat"]

StandIn = Adapter | Callable[[Call], Any]

_YIELDS = "is a generator, whose body would never run. Return the output instead of yielding it."


class ScriptedChat(ChatModel):
    """Each turn is a reply, or a list of `{"tool", "arguments"}` to propose. The last repeats."""

    name = model = "scripted"

    def __init__(self, *turns: str | Sequence[Mapping[str, Any]]) -> None:
        if not turns:
            raise InputError("A scripted chat model needs at least one turn.")
        self._turns = turns
        self.prompts: list[Sequence[Message]] = []

    async def complete(self, messages: Sequence[Message], tools: Sequence[Message]) -> ChatReply:
        turn = self._turns[min(len(self.prompts), len(self._turns) - 1)]
        self.prompts.append(list(messages))
        if isinstance(turn, str):
            return ChatReply(turn, model=self.model)
        calls = [ToolRequest(c["tool"], orjson.dumps(c["arguments"]).decode()) for c in turn]
        return ChatReply(None, calls, "tool_calls", self.model)


class _Function:
    """A target that is a function. It remembers its replies, so it can be asked.

    The runner turns whatever an adapter raises into an unknown outcome. So a mistake that shows
    only in what the function returns is kept in `mistakes`, for the pipeline to raise.
    """

    def __init__(self, function: Callable[[Call], Any], mistakes: list[InputError]) -> None:
        self._function = function
        self._mistakes = mistakes
        self._replies: dict[str, Reply] = {}

    async def send(self, call: Call) -> Reply:
        self._replies[call.dedup_key] = Reply("unknown", error="the stand-in raised")
        given = self._function(call)
        while inspect.isawaitable(given):
            given = await given
        if inspect.isgenerator(given) or inspect.isasyncgen(given):
            self._mistakes.append(_refusal(call.tool, _YIELDS))
        else:
            reply = given if isinstance(given, Reply) else Reply("succeeded", given)
            self._replies[call.dedup_key] = reply
        return self._replies[call.dedup_key]

    async def ask(self, call: Call) -> Reply:
        return self._replies.get(call.dedup_key, Reply("not_found"))

    async def aclose(self) -> None:
        pass


def _as_adapter(name: str, tool: Tool, stand_in: Any, mistakes: list[InputError]) -> Adapter:
    """Refuse a stand-in that would never run, since its test could pass without it."""
    if tool.adapter.kind == "event":
        raise _refusal(
            name,
            "would never run: Tidegate publishes an event tool's call, and calls no target. "
            f'Leave it out, and read the calls with events("effects.{name}").',
        )
    # `isinstance` would take any mock for an adapter, because a mock has every attribute.
    if "send" in dir(stand_in):
        if problem := _adapter_problem(stand_in, tool):
            raise _refusal(name, problem)
        return cast(Adapter, stand_in)
    if problem := _function_problem(stand_in):
        raise _refusal(name, problem)
    return _Function(stand_in, mistakes)


def _adapter_problem(adapter: Any, tool: Tool) -> str | None:
    if inspect.isclass(adapter):
        return f"is a class. Pass an instance: {adapter.__name__}()."
    if inspect.isgenerator(adapter):
        return _YIELDS
    if inspect.iscoroutine(adapter):
        return "is a coroutine. Pass the function itself, without calling it."
    needed = ["send", "aclose", *(["ask"] if tool.promise == "can_be_asked" else [])]
    if missing := [method for method in needed if not hasattr(adapter, method)]:
        return f"is an adapter with no method {missing[0]}."
    for method in (name for name in ("send", "ask") if hasattr(adapter, name)):
        if problem := _function_problem(getattr(adapter, method)):
            return f"has a method {method} that {problem}"
    return None


def _function_problem(function: Any) -> str | None:
    if not callable(function):
        return "cannot be called. For a fixed output, pass `lambda call: output`."
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return _YIELDS
    try:
        inspect.signature(function, follow_wrapped=False).bind("call")
    except TypeError:
        return "must take one argument, the Call. The tool's arguments are in `call.arguments`."
    except ValueError:
        pass  # Some built-in functions, such as `print`, do not say what they take.
    return None


def _refusal(tool: str, problem: str) -> InputError:
    return InputError(f"The stand-in for {tool} {problem}")


class AsyncPipeline:
    """`tools` stand in for targets, by name: an adapter, or a function, plain or async, from a
    `Call` to its output or a `Reply`. Any other tool succeeds with no output. `decider` and `chat`
    stand in for the desk's models. Principals are taken on trust.
    """

    def __init__(
        self,
        desk: Settings | Path | str | None = None,
        *,
        tools: Mapping[str, StandIn] | None = None,
        decider: Decider | Provider | None = None,
        chat: ChatModel | None = None,
    ) -> None:
        self._settings = settings = desk if isinstance(desk, Settings) else load_settings(desk)
        if unknown := set(tools or ()) - set(settings.tools):
            raise InputError(f"The desk has no tool named {min(unknown)}.")
        self._mistakes: list[InputError] = []
        adapters: dict[str, Adapter] = {
            name: _Function(lambda _: None, self._mistakes) for name in settings.tools
        }
        for name, stand_in in (tools or {}).items():
            adapters[name] = _as_adapter(name, settings.tools[name], stand_in, self._mistakes)
        self._runner = JobRunner(
            settings.tools, output_bytes=settings.limits.output_bytes, adapters=adapters
        )
        self._driver = Driver(settings, load_policy(settings))
        self._decider, self._chat = decider, chat
        self._workers: dict[type[Question], Worker[Any, Any]] = {}
        self._skipped = timedelta(0)
        self._stack = AsyncExitStack()
        self._stack.push_async_callback(self._runner.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._stack.aclose()

    async def request(self, envelope: Envelope | Mapping[str, Any]) -> Result | None:
        """Run until nothing more happens without a person or time. The latest result, if any."""
        sent = payloads.checked(Envelope, envelope)
        await self._publish("requests", sent)
        return self.result(sent.request_id)

    async def command(self, command: Command | Mapping[str, Any]) -> CommandResult | None:
        """Its answer, if it has one yet. A mapping may leave out `command_id`."""
        if isinstance(command, Mapping):
            command = {"command_id": payloads.new_id(), **command}
        sent = payloads.checked(Command, command)
        await self._publish("commands", sent)
        answers: list[CommandResult] = self.events("command-results")
        return next((a for a in reversed(answers) if a.command_id == sent.command_id), None)

    async def advance(self, time: timedelta) -> None:
        """Let time pass: retries, deadlines and expiry happen in their order."""
        until = self._now() + time
        while (due := self._driver.next_timer) is not None and due <= until:
            await self._skip_to(due)
        await self._skip_to(until)

    def result(self, request_id: str) -> Result | None:
        results: list[Result] = self.events("results")
        return next((r for r in reversed(results) if r.request_id == request_id), None)

    def inbox(self) -> list[Approval]:
        latest: dict[str, Approval] = {card.approval_id: card for card in self.events("approvals")}
        return [card for card in latest.values() if card.state == "pending"]

    def effects(self) -> list[Effect]:
        """Every call that the gateway has released, but for the reads that it made for facts."""
        return [effect for effect in self.events("outbox") if effect.read_for is None]

    def events(self, topic: str) -> list[Any]:
        """All that was written to a topic, named without its prefix."""
        tools = self._settings.tools
        known = [name for name in topology().topics if not name.startswith("effects.")]
        known += [f"effects.{name}" for name in tools if tools[name].adapter.kind == "event"]
        # An empty list would let a test that expects no events pass on a typing error.
        if topic not in known:
            raise InputError(f"There is no topic {topic!r}. Use one of: {', '.join(known)}.")
        return list(self._driver.events(topic))

    def _now(self) -> datetime:
        # Adapters compare `send_by` with the real clock, so this one must never fall behind it.
        return max(datetime.now(UTC) + self._skipped, self._driver.now)

    async def _skip_to(self, moment: datetime) -> None:
        self._skipped += max(moment - self._now(), timedelta(0))
        self._driver.now = max(moment, self._driver.now)
        await self._settle()

    async def _publish(self, topic: str, event: Envelope | Command) -> None:
        self._driver.now = self._now()
        self._driver.publish(topic, event.model_dump_json().encode())
        await self._settle()

    async def _settle(self) -> None:
        driver = self._driver
        while True:
            driver.now = self._now()
            driver.run()
            if driver.jobs:
                driver.report(await self._runner.run(driver.jobs.popleft()))
                if self._mistakes:
                    raise self._mistakes.pop()
            elif driver.questions:
                question = driver.questions.popleft()
                driver.answer(await (await self._worker_for(question)).answer(question))
            else:
                return

    async def _worker_for(self, question: Question) -> Worker[Any, Any]:
        """Built on first use, so that a test of operations loads no model."""
        if type(question) not in self._workers:
            settings, decider = self._settings, self._decider
            worker: Worker[Any, Any] = (
                build_decision_worker(settings, decider=decider, clock=self._now)
                if isinstance(question, RouteQuestion)
                else build_draft_worker(settings, chat=self._chat, decider=decider, clock=self._now)
            )
            self._workers[type(question)] = await self._stack.enter_async_context(worker)
        return self._workers[type(question)]


class Pipeline:
    """`AsyncPipeline` for tests that have no event loop."""

    def __init__(
        self,
        desk: Settings | Path | str | None = None,
        *,
        tools: Mapping[str, StandIn] | None = None,
        decider: Decider | Provider | None = None,
        chat: ChatModel | None = None,
    ) -> None:
        self._inner = inner = AsyncPipeline(desk, tools=tools, decider=decider, chat=chat)
        self._loop = asyncio.Runner()
        self.result, self.inbox = inner.result, inner.inbox
        self.effects, self.events = inner.effects, inner.events

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._loop:
            self._loop.run(self._inner.close())

    def request(self, envelope: Envelope | Mapping[str, Any]) -> Result | None:
        return self._loop.run(self._inner.request(envelope))

    def command(self, command: Command | Mapping[str, Any]) -> CommandResult | None:
        return self._loop.run(self._inner.command(command))

    def advance(self, time: timedelta) -> None:
        self._loop.run(self._inner.advance(time))
