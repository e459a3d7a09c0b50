"""Carry out the dispatcher's jobs. Whatever an adapter does, a job ends in a report, on time.

A fault is `unsent` only while the adapter vouches that nothing has left. Otherwise it is `unknown`.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tidegate.adapters import custom
from tidegate.adapters.credentials import Credentials, Keyring
from tidegate.adapters.protocol import Adapter, AskingAdapter, Call, Reply, TooLateError
from tidegate.adapters.rest import RestAdapter
from tidegate.core.desk.adapters import Custom, Mcp, Rest
from tidegate.core.desk.tools import Tool
from tidegate.core.dispatcher.delivery import NEVER_STARTED
from tidegate.errors import InputError
from tidegate.events.calls import Job, Report

__all__ = ["JobRunner", "cause_of"]

_log = logging.getLogger(__name__)
_tracer = trace.get_tracer("tidegate")
_propagator = TraceContextTextMapPropagator()
_ERROR_CHARACTERS = 200
_EXPLANATION_CHARACTERS = 500
_LONGEST_WAIT = timedelta(days=3650)
_TOO_LATE = "it was too late to send"
_SEND_STATUSES = ("succeeded", "pending", "failed", "unsent", "unknown")
_STATUSES = {"send": _SEND_STATUSES, "ask": (*_SEND_STATUSES, "not_found")}


class JobRunner:
    """Make it anywhere, and use it on one event loop. `adapters` replace tools' own, by name.

    Secrets' files are found from `base_dir`.
    """

    def __init__(
        self,
        tools: Mapping[str, Tool],
        *,
        output_bytes: int,
        base_dir: Path = Path(),
        adapters: Mapping[str, Adapter] | None = None,
    ) -> None:
        self._timeouts = {name: tool.timeout.total_seconds() for name, tool in tools.items()}
        self._reads = {name for name, tool in tools.items() if tool.read_only}
        self._adapters: dict[str, Any] = {}
        keyring = Keyring(base_dir)
        processes: dict[str, Any] = {}
        for name, tool in tools.items():
            try:
                if adapters and name in adapters:
                    self._adapters[name] = custom.Supervised(adapters[name])
                elif adapter := _declared_adapter(tool, output_bytes, keyring, processes):
                    self._adapters[name] = adapter
            except (InputError, ValueError) as error:
                raise InputError(f"tools.{name}.adapter: {error}") from error

    async def run(self, job: Job) -> Report:
        effect = job.effect
        call = Call(
            tool=effect.tool,
            arguments=effect.arguments,
            dedup_key=effect.dedup_key,
            request_id=effect.request_id,
            principal_id=effect.principal_id,
            tenant=effect.tenant,
            attempt=job.attempt,
            deadline=effect.deadline,
            send_by=job.send_by,
            traceparent=effect.traceparent,
            first_reply=job.first_reply,
            for_facts=effect.read_for is not None,
        )
        # Even a span that records nothing has a cost, and this is the hot path.
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            reply = await self._attempt(job, call)
        else:
            reply = await self._traced_attempt(job, call)
        error, wait = reply.error, reply.retry_after
        # What was read for facts reaches neither the requester nor a model.
        words = None if call.for_facts else reply.explanation
        return Report(
            dedup_key=effect.dedup_key,
            action=job.action,
            attempt=job.attempt,
            status=reply.status,
            output=reply.output,
            explanation=_one_line(str(words)) if words else None,
            retry_after=min(wait, _LONGEST_WAIT) if isinstance(wait, timedelta) else None,
            error=str(error)[:_ERROR_CHARACTERS].encode(errors="replace").decode()
            if error
            else None,
        )

    async def aclose(self) -> None:
        closing = (adapter.aclose() for adapter in self._adapters.values())
        results = await asyncio.gather(*closing, return_exceptions=True)
        for name, result in zip(self._adapters, results, strict=True):
            if isinstance(result, BaseException):
                _log.warning("The adapter of %s did not close: %s", name, cause_of(result))

    async def _traced_attempt(self, job: Job, call: Call) -> Reply:
        with _tracer.start_as_current_span(
            f"execute_tool {call.tool}",
            context=_propagator.extract({"traceparent": call.traceparent}),
            attributes={
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call.tool,
                "gen_ai.tool.call.id": job.effect.audit_key,
                "tidegate.tool.action": job.action,
                "tidegate.tool.attempt": job.attempt,
            },
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            carrier = {"traceparent": call.traceparent}
            _propagator.inject(carrier)
            call.traceparent = carrier["traceparent"]
            reply = await self._attempt(job, call)
            span.set_attribute("tidegate.tool.status", reply.status)
            if reply.status not in ("succeeded", "pending", "not_found"):
                span.set_attribute("error.type", reply.status)
                span.set_status(trace.StatusCode.ERROR)
            return reply

    async def _attempt(self, job: Job, call: Call) -> Reply:
        adapter = self._adapters.get(call.tool)
        if adapter is None:
            return Reply("unsent", error="this worker has no adapter for the tool")
        if time.time() > job.send_by.timestamp():
            return Reply("unsent", error=NEVER_STARTED)
        seconds = self._timeouts[call.tool]
        try:
            async with asyncio.timeout(seconds) as limit:
                reply: Reply = await (adapter.send if job.action == "send" else adapter.ask)(call)
        except Exception as error:
            call._end()
            if not limit.expired():
                cause = cause_of(error)
            else:
                cause = f"no {'reply' if call.may_have_left else 'connection'} in {seconds:g} s"
            return Reply("unknown" if call.may_have_left else "unsent", error=cause)
        if reply.status not in _STATUSES["ask" if call.tool in self._reads else job.action]:
            return Reply("unknown", error=f"the adapter gave no valid status for a {job.action}")
        return reply


def _declared_adapter(
    tool: Tool, output_bytes: int, keyring: Keyring, processes: dict[str, Any]
) -> Adapter | None:
    """None for an event tool, which the dispatcher publishes in its own transaction.

    `processes` are the stdio servers so far. Tools with the same command and secrets share one.
    """
    # A server can close an idle connection just as a request goes out on it, which looks like a
    # lost reply. Where that cannot be mended by sending again, each call connects afresh.
    keep_alive = tool.promise in ("read_only", "honours_keys")
    match tool.adapter:
        case Rest() as settings:
            settings.check_arguments(tool.arguments)
            credentials = Credentials(settings, keyring)
            return RestAdapter(
                settings,
                credentials,
                keep_alive=keep_alive,
                read_only=tool.read_only,
                output_bytes=output_bytes,
            )
        case Mcp() as settings:
            # The SDK takes a second to import.
            from tidegate.adapters.mcp import McpAdapter
            from tidegate.adapters.mcp_server import McpServer

            settings.check_arguments(tool.arguments)
            server = McpServer(settings, keyring, keep_alive=keep_alive)
            if settings.command:
                server = processes.setdefault(settings.server_id, server)
            return McpAdapter(settings, server, read_only=tool.read_only)
        case Custom() as settings:
            adapter = custom.load(settings)
            if tool.can_be_asked and not isinstance(adapter, AskingAdapter):
                raise InputError(f"can_be_asked needs a method ask, which {settings.name!r} lacks")
            return custom.Supervised(adapter)
    return None


def _one_line(text: str) -> str:
    """Bounded, and with nothing that a terminal would act on."""
    start = text[: _EXPLANATION_CHARACTERS * 4]
    line = " ".join("".join(each if each.isprintable() else " " for each in start).split())
    is_whole = len(line) <= _EXPLANATION_CHARACTERS and len(start) == len(text)
    return line if is_whole else line[: _EXPLANATION_CHARACTERS - 1] + "…"


def cause_of(error: BaseException) -> str:
    """The type alone: an exception's text may quote a URL, a header or the arguments."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return _TOO_LATE if isinstance(error, TooLateError) else type(error).__name__
