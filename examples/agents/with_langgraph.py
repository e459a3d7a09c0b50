"""A LangGraph agent that pauses while a person approves its call, and goes on in a new process.

python with_langgraph.py THREAD "Refund 500 cents of order 1842."
python with_langgraph.py THREAD
"""

import asyncio
import os
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import interrupt

DESK = {
    "transport": "streamable_http",
    "url": os.environ.get("DESK_URL", "http://127.0.0.1:8380") + "/mcp",
    "headers": {"Authorization": f"Bearer {os.environ['DESK_TOKEN']}"},
}


async def interrupt_until_final(request, call_tool):
    """When the graph goes on, LangGraph makes the call again.

    That is safe: Tidegate runs an identical write once, and answers with how it stands.
    """
    result = await call_tool(request)
    if not result.isError and not result.structuredContent["final"]:
        interrupt(result.structuredContent)
    return result


async def main(thread: str, prompt: str | None = None) -> None:
    desk = MultiServerMCPClient({"desk": DESK}, tool_interceptors=[interrupt_until_final])
    async with AsyncSqliteSaver.from_conn_string("threads.sqlite") as saver:
        tools = await desk.get_tools()
        agent = create_agent(f"openai:{os.environ['MODEL']}", tools, checkpointer=saver)
        start = {"messages": [("user", prompt)]} if prompt else None
        state = await agent.ainvoke(start, {"configurable": {"thread_id": thread}})
    print("Waiting for a person." if "__interrupt__" in state else state["messages"][-1].text)


asyncio.run(main(*sys.argv[1:]))
