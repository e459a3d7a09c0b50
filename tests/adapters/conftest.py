from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer


@pytest.fixture
async def target():
    """A server that keeps each request, and answers with `target.answer(request)`."""
    target = SimpleNamespace(seen=[], answer=lambda request: web.json_response({}))

    async def handle(request):
        peer = request.transport.get_extra_info("peername")
        target.seen.append(SimpleNamespace(request=request, body=await request.read(), peer=peer))
        return target.answer(request)

    async with RawTestServer(handle) as server:
        target.url = f"http://127.0.0.1:{server.port}"
        yield target
