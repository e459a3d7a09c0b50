"""`tidegate serve` beside a `Pipeline`, and callers of it."""

import json
import re
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager, contextmanager

import httpx2
import mcp
from filelock import FileLock
from mcp.client.streamable_http import streamable_http_client

from tidegate._support.cache import cache_dir
from tidegate._support.processes import Child


@contextmanager
def serving(desk, *options):
    """A server's process, with its `url`."""
    command = [sys.executable, "-m", "tidegate", "serve", "--config", desk.config, "--port", "0"]
    log = desk.directory / f"serve-{uuid.uuid4().hex[:6]}.log"
    with Child("tidegate serve", [*command, *options], log=log, env=desk.env) as server:
        desk.until_ready(server)
        server.url = re.search(r"(http://\S+)/v1", server.output())[1]
        yield server


def caller(url, token, person=None, **headers):
    """An HTTP client with this token. A delegate gives the `person` for whom it speaks."""
    headers = {"Authorization": f"Bearer {token}"} | headers
    if person:
        headers["Tidegate-Principal"] = json.dumps(person)
    return httpx2.AsyncClient(base_url=url, headers=headers, timeout=100)


@asynccontextmanager
async def agent(url, token, person=None):
    """A function that calls an MCP tool, and gives the answer."""
    async with (
        caller(url, token, person) as http,
        mcp.Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
    ):

        async def call(tool, meta=None, **arguments):
            return (await client.call_tool(tool, arguments, meta=meta)).structured_content

        yield call


def tool_environment(name, *requirements):
    """The `bin` of an environment for tools whose libraries would displace Tidegate's own."""
    home = cache_dir() / "environments" / f"{name}-{sys.implementation.cache_tag}"
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"):
        create = ["uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, home]
        install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", home]
        # Away from the project, whose pins uv would apply.
        for command in (create, [*install, *requirements]):
            subprocess.run(command, cwd=home.parent, check=True)
    return home / "bin"
