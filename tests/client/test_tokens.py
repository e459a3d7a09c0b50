"""`jwt` mode, where only the token says who sends. The records here are JSON, not Avro."""

import asyncio

import mcp
import pytest

from tests.support.pipeline import operation, refund
from tests.support.running_desk import running_desk
from tests.support.services import Issuer
from tidegate.client import AsyncClient, Client
from tidegate.serve.mcp import STATUS_TOOL
from tidegate.serve.mcp_local import local_server


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture(scope="module")
def desk(bootstrap_servers, tmp_path_factory, issuer):
    settings = {"identity": issuer.settings(claims={"tenant": "org"}), "encoding": "json"}
    with running_desk(bootstrap_servers, tmp_path_factory.mktemp("desk"), **settings) as running:
        yield running


async def test_each_token_gets_its_own_result_under_a_shared_id(desk, issuer):
    tokens = [issuer.token(name, ["support"], org="acme") for name in ("ann", "bob")]
    envelope = operation("same", "get_order", None, order_id="1842")
    async with AsyncClient(desk.settings) as client:
        waits = (client.request(envelope, token=token) for token in [*tokens, "not-a-token", None])
        results = await asyncio.gather(*waits)
    assert [(r.tenant, r.principal_id, r.reason and r.reason.code) for r in results] == [
        ("acme", "ann", None),
        ("acme", "bob", None),
        (None, None, "invalid_token"),
        (None, None, "no_principal"),
    ]


def test_a_retry_and_a_command_need_no_principal(desk, issuer):
    envelope = refund("held", 20_000, principal=None)
    with Client(
        desk.settings, token=lambda: issuer.token("ann", ["support"], org="acme")
    ) as client:
        pending = client.request(envelope, until_pending=True)
        approve = {"type": "approve", "approval_id": pending.approval_id}
        assert client.command(approve, token="not-a-token").reason.code == "invalid_token"
        boss = issuer.token("sue", ["supervisor"], org="acme")
        assert client.command(approve, token=boss).accepted
        assert client.request(envelope).status == "completed"


def test_the_command_line_sends_a_token_and_never_prints_it(tidegate, issuer, tmp_path):
    token = issuer.token("ann", ["support"], org="acme")
    (path := tmp_path / "token").write_bytes(f"\ufeff{token}\r\n".encode())
    get = ("send", "--tool", "get_order", "--arg", "order_id=1842", "--id", "by-token")
    assert "checks tokens" in tidegate(*get, "--as", "ann").err
    assert "ann of acme" in tidegate(*get, "--token-file", path).out
    watched = tidegate("watch", "requests", "--until-end", "--json").out
    assert "by-token" in watched
    assert token not in watched


async def test_an_agent_learns_only_of_its_own_calls(desk, issuer):
    async def call(name, tool, **arguments):
        token = issuer.token(name, ["support"], org="acme")
        async with (
            local_server(desk.settings, None, token, patience=25) as server,
            mcp.Client(server) as agent,
        ):
            return (await agent.call_tool(tool, arguments)).structured_content

    call_id = (await call("one", "refund_order", order_id="1843", amount_cents=5))["call_id"]
    assert (await call("one", STATUS_TOOL, call_id=call_id))["status"] == "pending_approval"
    assert (await call("two", STATUS_TOOL, call_id=call_id))["status"] == "no_result"
