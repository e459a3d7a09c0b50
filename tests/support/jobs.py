"""Tools, jobs and runners for tests of the adapters."""

from contextlib import aclosing
from datetime import UTC, datetime, timedelta

from tidegate.adapters.runner import JobRunner
from tidegate.core.desk.tools import Tool
from tidegate.events.calls import Effect, Job

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def tool(adapter, *required, **settings):
    arguments = {"properties": {name: {} for name in required}, "required": list(required)}
    defaults = {"description": "A tool.", "arguments": arguments, "timeout": "60s"}
    return Tool.model_validate(defaults | {"adapter": adapter} | settings)


def job(arguments=None, *, action="send", send_within=60, **effect):
    now = datetime.now(UTC)
    defaults = {"tool": "it", "dedup_key": "key-1", "request_id": "r-1", "principal_id": "agent-4"}
    return Job(
        effect=Effect(
            **defaults | effect,
            arguments=arguments or {},
            policy_hash="hash",
            traceparent=TRACEPARENT,
            at=now,
        ),
        action=action,
        attempt=1,
        send_by=now + timedelta(seconds=send_within),
    )


def running(it=None, *, adapters=None, output_bytes=1000, **tools):
    """A runner for `async with`. The first tool is named "it", as jobs expect by default."""
    tools |= {"it": it} if it else {}
    return aclosing(JobRunner(tools, output_bytes=output_bytes, adapters=adapters))


async def run_once(it, *arguments, **how):
    async with running(it) as runner:
        return await runner.run(job(*arguments, **how))


def rest(url, *required, promise="none", timeout="60s", **adapter):
    return tool({"kind": "rest", "url": url} | adapter, *required, promise=promise, timeout=timeout)
