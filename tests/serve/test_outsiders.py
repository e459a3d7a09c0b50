"""`tidegate serve` with software that others wrote: Keycloak, Schemathesis and agent frameworks."""

import asyncio
import json
import os
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.door import agent, caller, serving, tool_environment
from tests.support.keycloak import AGENT_ID
from tests.support.running_desk import refunds, running_desk
from tidegate.serve.mcp import STATUS_TOOL
from tidegate.serve.mcp_http import PRINCIPAL_META

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

EXAMPLES = Path(__file__).parents[2] / "examples" / "agents"
WAIT = {"wait": 60}


@pytest.fixture(scope="module")
def site(bootstrap_servers, tmp_path_factory, keycloak):
    identity = keycloak.settings(delegates=[{"id": AGENT_ID, "roles": ["support", "customer"]}])
    folder = tmp_path_factory.mktemp("desk")
    with running_desk(bootstrap_servers, folder, identity=identity) as desk, serving(desk) as door:
        yield SimpleNamespace(desk=desk, url=door.url, token=keycloak.token)
        assert "Traceback" not in door.output()


@pytest.fixture(scope="module")
def python():
    requirements = ("-r", EXAMPLES / "requirements.txt", "openai-agents==0.30.0")
    return tool_environment("agents", *requirements) / "python"


@pytest.fixture
async def model():
    """A scripted model: it calls the refund that the user spells out, then repeats the status."""

    async def complete(request):
        last = (await request.json())["messages"][-1]
        text = last["content"]
        text = text if isinstance(text, str) else text[0]["text"]
        if last["role"] == "tool":
            message = {"content": f"The refund is {json.loads(text)['status']}."}
        else:
            function = {"name": "refund_order", "arguments": text}
            message = {"tool_calls": [{"id": "call-1", "type": "function", "function": function}]}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant"} | message}
        about = {"id": "c", "object": "chat.completion", "created": 1, "model": "scripted"}
        return web.json_response(about | {"choices": [choice]})

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    async with TestServer(app) as server:
        yield str(server.make_url(""))


@pytest.fixture
def run(site, python, model, tmp_path):
    """Run an agent as agent-4, in a process of its own, and give what it prints."""
    env = os.environ | {"DESK_URL": site.url, "DESK_TOKEN": site.token("agent-4")}
    env |= {"MODEL": "scripted", "OPENAI_BASE_URL": model, "OPENAI_API_KEY": "none"}
    env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}

    async def run(*arguments):
        options = {"env": env, "cwd": tmp_path, "capture_output": True, "text": True}
        ran = await asyncio.to_thread(subprocess.run, [python, *arguments], **options)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    return run


async def settled(call, answer, meta=None):
    while answer["status"] == "in_progress":
        answer = await call(STATUS_TOOL, meta, call_id=answer["call_id"], wait=True)
    return answer


async def decide(site, type, approval_id):
    async with caller(site.url, site.token("sup-1")) as http:
        command = {"type": type, "approval_id": approval_id}
        assert (await http.post("/v1/commands", json=command, params=WAIT)).json()["accepted"]


@pytest.mark.parametrize(("way", "order_id"), [("own tokens", "100101"), ("delegate", "100102")])
async def test_users_of_one_agent_service_are_each_judged_as_themselves(
    site, keycloak, way, order_id
):
    async def call(user, tool, **arguments):
        role = "customer" if user == "cust-17" else "support"
        token, meta = site.token(user), None
        if way == "delegate":
            token, meta = keycloak.agent_token(), {PRINCIPAL_META: {"id": user, "roles": [role]}}
        async with agent(site.url, token) as service:
            return await settled(service, await service(tool, meta, **arguments), meta)

    refund = {"order_id": order_id, "amount_cents": 100}
    first = await call("agent-4", "refund_order", **refund)
    assert (await call("agent-5", STATUS_TOOL, call_id=first["call_id"]))["status"] == "no_result"
    second = await call("agent-5", "refund_order", **refund)
    assert (second["status"], second["repeated"]) == ("pending_approval", False)
    assert (await call("cust-17", "refund_order", **refund))["status"] == "denied"
    for answer, user in ((first, "agent-4"), (second, "agent-5")):
        assert site.desk.first("approvals", approval_id=answer["approval_id"]).principal_id == user

    await decide(site, "approve", first["approval_id"])
    await decide(site, "reject", second["approval_id"])
    for user, status, mine, theirs in (
        ("agent-4", "completed", first, second),
        ("agent-5", "rejected", second, first),
    ):
        async with caller(site.url, site.token(user)) as http:
            own = await http.get(f"/v1/requests/{mine['call_id']}", params=WAIT)
            assert (await http.get(f"/v1/requests/{theirs['call_id']}")).status_code == 404
        assert (own.json()["principal_id"], own.json()["status"]) == (user, status)
    assert refunds(site.desk, order_id) == [100]


async def test_a_token_for_another_service_of_the_same_issuer_is_refused(site):
    async with caller(site.url, site.token("sup-1", "other-service")) as http:
        refused = await http.post("/mcp", json={})
    assert (refused.status_code, refused.json()["detail"]) == (
        401,
        "The token is for another audience.",
    )


@pytest.mark.parametrize(
    ("example", "order_id", "decision", "outcome"),
    [
        ("with_pydantic_ai.py", "100111", "approve", "completed"),
        ("with_pydantic_ai.py", "100112", "reject", "rejected"),
        ("with_langgraph.py", "100113", "approve", "completed"),
        ("with_langgraph.py", "100114", "reject", "rejected"),
    ],
)
async def test_an_example_agent_pauses_for_approval_and_goes_on_in_a_new_process(
    site, run, example, order_id, decision, outcome
):
    refund, program = {"order_id": order_id, "amount_cents": 100}, EXAMPLES / example
    assert await run(program, "thread", json.dumps(refund)) == "Waiting for a person."
    if decision == "approve":
        assert await run(program, "thread") == "Waiting for a person."
    item = site.desk.first("approvals", arguments=refund)
    assert refunds(site.desk, order_id) == []
    await decide(site, decision, item.approval_id)
    site.desk.final(item.request_id)
    assert await run(program, "thread") == f"The refund is {outcome}."
    assert refunds(site.desk, order_id) == ([100] if decision == "approve" else [])


WITH_OPENAI_AGENTS = """
import asyncio, os, sys
from agents.mcp import MCPServerStreamableHttp

async def main():
    headers = {"Authorization": "Bearer " + os.environ["DESK_TOKEN"]}
    params = {"url": os.environ["DESK_URL"] + "/mcp", "headers": headers}
    async with MCPServerStreamableHttp(params) as desk:
        result = await desk.call_tool("get_order", {"order_id": "1844"})
        print(result.structuredContent["status"])

asyncio.run(main())
"""


async def test_a_slow_call_is_answered_before_openai_agents_gives_up(site, run):
    site.desk.shop.fail("/orders/1844", until=(release := threading.Event()))
    try:
        assert await run("-c", WITH_OPENAI_AGENTS) == "in_progress"
    finally:
        release.set()


SCHEMATHESIS = """
# Without this, it would wait up to five minutes for requests that were never sent.
[parameters]
"query.wait" = 0
"""


def test_schemathesis_finds_no_failure_and_no_breach_of_the_document(site, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS)
    command = [
        *(tool_environment("schemathesis", "schemathesis==4.32.5") / "schemathesis", "run"),
        *(f"{site.url}/openapi.json", "--header", f"Authorization: Bearer {site.token('sup-2')}"),
        # One thread, because Python 3.11's `ast.parse`, which it calls, can fail on several.
        *("--checks", "all", "--seed", "1", "--max-examples", "20", "--workers", "1"),
        *("--request-timeout", "60", "--suppress-health-check", "all"),
        # A stream has no end for it to wait for.
        *("--exclude-path-regex", "^/v1/events/"),
    ]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
