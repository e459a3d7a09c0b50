"""A pydantic-ai agent that pauses while a person approves its call, and goes on in a new process.

python with_pydantic_ai.py THREAD "Refund 500 cents of order 1842."
python with_pydantic_ai.py THREAD
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, DeferredToolResults, ModelRetry
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelMessagesTypeAdapter

STATUS_TOOL = "tidegate_call_status"


async def defer_until_final(context, call_tool, name, arguments):
    """The model gets only final answers, so it cannot take a waiting call for a finished one."""
    words = {"dev.tidegate/user-words": context.prompt}
    answer = await call_tool(name, arguments, metadata=words)
    if not answer["final"]:
        raise CallDeferred(metadata={"call_id": answer["call_id"]})
    return answer


desk = MCPToolset(
    os.environ.get("DESK_URL", "http://127.0.0.1:8380") + "/mcp",
    headers={"Authorization": f"Bearer {os.environ['DESK_TOKEN']}"},
    process_tool_call=defer_until_final,
)
agent = Agent(
    f"openai-chat:{os.environ['MODEL']}", toolsets=[desk], output_type=[str, DeferredToolRequests]
)


async def status(call_id: str) -> dict:
    try:
        return await desk.direct_call_tool(STATUS_TOOL, {"call_id": call_id, "wait": True})
    except ModelRetry as error:  # A rejection comes as an error, with the answer as its text.
        return json.loads(error.message)


async def go_on(paused: dict):
    """The rest of the run, or None if a call still waits."""
    outcomes = {key: await status(**call) for key, call in paused["calls"].items()}
    if not all(outcome.get("final") for outcome in outcomes.values()):
        return None
    return await agent.run(
        message_history=ModelMessagesTypeAdapter.validate_json(paused["messages"]),
        deferred_tool_results=DeferredToolResults(calls=outcomes),
    )


def main(thread: str, prompt: str | None = None) -> str:
    saved = Path(f"{thread}.json")
    run = asyncio.run(agent.run(prompt) if prompt else go_on(json.loads(saved.read_text())))
    if run and isinstance(run.output, str):
        return run.output
    if run:
        messages = run.all_messages_json().decode()
        saved.write_text(json.dumps({"messages": messages, "calls": run.output.metadata}))
    return "Waiting for a person."


print(main(*sys.argv[1:]))
