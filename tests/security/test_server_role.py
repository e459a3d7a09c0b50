"""`serve`, the console and `mcp`, each with exactly the rights that `topics acls` prints."""

import asyncio
import json
import re

import mcp
import pytest
from typer.testing import CliRunner

from tests.support.door import caller
from tests.support.pipeline import PATIENCE, Pipeline
from tests.support.secured import ROOT, bindings
from tests.support.services import Issuer
from tidegate.cli import topics
from tidegate.console.server import serve, serve_api
from tidegate.events import Principal
from tidegate.kafka.cluster import Cluster
from tidegate.serve.mcp_local import local_server
from tidegate.settings import load_settings

pytestmark = [pytest.mark.broker, pytest.mark.heavy]

REFUSED = {"request_id": "r", "operation": {"tool": "no_such_tool"}, "text": "Do the thing"}


async def eventually(http, path, holds):
    async with asyncio.timeout(PATIENCE):
        while not holds(found := (await http.get(path)).json()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    return found


def grant(desk, *words):
    words = ["acls", *words, "--json", "--config", str(desk.config)]
    rows = [json.loads(row) for row in CliRunner().invoke(topics.app, words).stdout.splitlines()]
    # A console's user has the rights of two roles. A third shows it topics that it cannot read.
    rows += [json.loads(re.sub("-(auditor|status)", "-approver", json.dumps(row))) for row in rows]
    root = Cluster(desk.settings)
    for answer in root.admin.create_acls(list(set(bindings(rows)))).values():
        root.wait(answer)


async def test_the_printed_rights_are_enough(secured, topic_prefix, tmp_path):
    def settings_of(role):
        return load_settings(desk.config, kafka=secured.login(f"tidegate-{role}"))

    with Issuer() as issuer:
        sections = {"kafka": secured.login(ROOT), "identity": issuer.settings()}
        with Pipeline(secured.sasl_address, topic_prefix, tmp_path, **sections) as desk:
            grant(desk, "server", "approver", "auditor", "status", "producer")
            desk.start("intake", "router")
            token, page = issuer.token("sue", ["supervisor"]), "/api/request?principal=sue&id=r"

            async with serve_api(settings_of("server"), port=0) as url, caller(url, token) as sue:
                sent = await sue.post("/v1/requests?wait=60", json=REFUSED)
                assert sent.json()["status"] == "refused"
                pause = {"type": "pause", "tool": "get_order"}
                assert (await sue.post("/v1/commands?wait=60", json=pause)).json()["accepted"]
                await eventually(sue, page, lambda found: found.get("text") == REFUSED["text"])
                assert (await sue.get("/readyz")).json() == {"problem": None}

            async with serve(settings_of("approver"), port=0) as url, caller(url, token) as sue:
                pulse = await eventually(sue, "/api/pulse", lambda found: not found["loading"])
                shown = (await sue.get(page)).json()
                assert (pulse["problem"], shown["status"], shown["text"]) == (None, "refused", None)

            opened = local_server(settings_of("producer"), Principal(id="sue"), token, patience=60)
            async with opened as server, mcp.Client(server) as agent:
                answer = await agent.call_tool("get_order", {"order_id": "not a number"})
                assert answer.structured_content["status"] == "denied"
                answer = await agent.call_tool("add_note", {"order_id": "not a number"})
                assert answer.structured_content["status"] == "denied"
