"""The example desks for real targets, in memory, with their calls going to real servers."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml

from tests.support.jobs import job
from tests.support.targets import imported, live
from tidegate._support.cache import cache_dir
from tidegate._support.processes import Child, free_port
from tidegate.adapters.importing import drift

EXAMPLES = Path(__file__).parents[2] / "examples"
STRIPE_MOCK = "github.com/stripe/stripe-mock@v0.203.0"
FILES_SERVER = "@modelcontextprotocol/server-filesystem@2026.8.31"


def install(program, *command, **environment):
    """Installed once, in Tidegate's cache."""
    if not program.exists():
        if not shutil.which(command[0]):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{command[0]} is missing.")
        subprocess.run(command, env=os.environ | environment, check=True)
    return program


@contextmanager
def serving(command, port, log):
    with Child("target", command, log=log) as child:
        while True:
            assert child.returncode is None, child.output()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def stripe(tmp_path, monkeypatch):
    folder = cache_dir() / STRIPE_MOCK.rpartition("/")[2]
    program = install(folder / "stripe-mock", "go", "install", STRIPE_MOCK, GOBIN=str(folder))
    port = free_port()
    # Without the second address, it listens for HTTPS on every interface.
    command = [program, "-http-addr", f"127.0.0.1:{port}", "-https-addr", "127.0.0.1:0"]
    with serving(command, port, tmp_path / "log") as url:
        monkeypatch.setenv("STRIPE_URL", url)
        monkeypatch.setenv("STRIPE_API_KEY", "sk_test_123")
        yield


@pytest.mark.heavy
@pytest.mark.timeout(600)
async def test_stripe_refunds_up_to_what_is_left_of_a_charge(stripe, monkeypatch):
    # Every charge of stripe-mock is for 100 cents, with nothing refunded.
    refund = {"charge": "ch_123", "amount_cents": 60, "reason": "duplicate"}
    async with live(EXAMPLES / "stripe") as world:
        result = await world.call("refund_charge", refund)
        [call] = result.calls
        assert (result.status, call.output["object"], call.output["amount"]) == (
            "completed",
            "refund",
            60,
        )
        result = await world.call("refund_charge", refund | {"amount_cents": 101}, request_id="b")
        assert result.status == "denied"
        assert "more than is left" in result.reason.message
        question = job(refund, action="ask", tool="refund_charge")
        answer = await world.runner.run(question.model_copy(update={"first_reply": {"id": "re_7"}}))
        assert (answer.status, answer.output["id"]) == ("succeeded", "re_7")
    monkeypatch.setenv("STRIPE_API_KEY", "not_a_key")
    async with live(EXAMPLES / "stripe") as world:
        assert (await world.call("refund_charge", refund)).reason.code == "facts_unavailable"
        report = await world.runner.run(job(refund, tool="refund_charge"))
    assert (report.status, report.error) == ("failed", "HTTP 401")
    assert "Bearer [secret]" in report.explanation


@pytest.fixture
def tickets(tmp_path, monkeypatch):
    port, folder = free_port(), EXAMPLES / "fastapi-service"
    command = [sys.executable, "-m", "uvicorn", "service:app", "--app-dir", folder]
    with serving([*command, "--port", str(port)], port, tmp_path / "log") as url:
        monkeypatch.setenv("TICKETS_URL", url)
        with urlopen(f"{url}/openapi.json") as reply:
            (tmp_path / "openapi.json").write_bytes(reply.read())
        yield tmp_path / "openapi.json"


async def test_an_imported_fastapi_service_runs_as_it_was_printed(tickets):
    desk = EXAMPLES / "fastapi-service" / "tidegate.yaml"
    printed = imported("--openapi", tickets, "--trust-reads")
    assert yaml.safe_load(printed) == yaml.safe_load(desk.read_text())
    ticket = {"subject": "Lamp", "priority": "high", "contact": {"name": "Kim", "email": None}}
    async with live(desk) as world:
        opened = await world.call("open_ticket", ticket | {"notify": True})
        assert opened.calls[0].output == {"number": 1, "notified": True}
        read = await world.call("get_ticket", {"number": 1}, request_id="b")
        assert read.calls[0].output == ticket
        again = await world.call("open_ticket", ticket, request_id="c")
    assert (again.status, again.reason.message) == (
        "failed",
        "The target refused the call: HTTP 422: A ticket with this subject is open already.",
    )


@pytest.fixture
def notes(tmp_path, monkeypatch):
    folder = cache_dir() / FILES_SERVER.rpartition("/")[2]
    program = folder / "node_modules" / ".bin" / "mcp-server-filesystem"
    install(program, "npm", "install", "--ignore-scripts", "--prefix", folder, FILES_SERVER)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.setenv("NOTES_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.heavy
async def test_an_imported_third_party_mcp_server_writes_reads_and_has_not_drifted(notes):
    desk = EXAMPLES / "mcp-files" / "tidegate.yaml"
    options = ["--only", "read_text_file", "--only", "write_file", "--trust-reads"]
    printed = await asyncio.to_thread(imported, "--mcp", f"mcp-server-filesystem {notes}", *options)
    kept = desk.read_text().replace("${NOTES_DIR}", str(notes))
    tools = yaml.safe_load(printed)["tools"]
    for name in ("head", "tail"):
        del tools["read_text_file"]["arguments"]["properties"][name]
    for name, tool in yaml.safe_load(kept)["tools"].items():
        assert tool == tools[name] | {"description": tool["description"]}
    path = str(notes / "1842.txt")
    async with live(desk) as world:
        missing = await world.call("read_text_file", {"path": path}, request_id="a")
        assert (missing.status, len(world.entries("dispatch"))) == ("failed", 1)
        assert "no such file" in missing.reason.message
        await world.call("write_file", {"path": path, "content": "Called back."})
        read = await world.call("read_text_file", {"path": path}, request_id="b")
    assert read.calls[0].output == {"content": (notes / "1842.txt").read_text()}
    assert read.calls[0].output == {"content": "Called back."}
    found = await asyncio.to_thread(list, drift.findings(world.desk.tools, notes))
    assert [level for level, _ in found] == ["ok"]
