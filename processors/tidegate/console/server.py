"""Starting and stopping the console."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from tidegate.client.link import Link
from tidegate.console.board import Board
from tidegate.console.people import Picker, Tokens
from tidegate.console.routes import Routes
from tidegate.errors import InputError
from tidegate.events import Principal
from tidegate.settings import Settings, load_policy

_REACHED_AT = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@asynccontextmanager
async def serve(
    settings: Settings,
    *,
    port: int | None = None,
    host: str | None = None,
    demo_principals: Sequence[Principal] | None = None,
) -> AsyncIterator[str]:
    """Serve the console for the length of the block, and give its URL. Port 0 takes a free one.

    With `demo_principals`, whoever reaches it may act as any of them, and may send requests.
    """
    door = Tokens(settings) if demo_principals is None else Picker(settings, demo_principals)
    host = host or settings.console.host
    port = settings.console.port if port is None else port
    async with AsyncExitStack() as stack:
        policy, link = load_policy(settings), Link(settings)
        stack.push_async_callback(link.close)
        routes = Routes(settings, policy, door, Board(settings.console), link)
        await stack.enter_async_context(routes.reader.running())
        # An access log would hold the ids of people and their requests.
        runner = web.AppRunner(routes.application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            message = f"The console cannot listen on {host}:{port}: {error.strerror}."
            raise InputError(message) from None
        name = _REACHED_AT.get(host, host)
        yield f"http://{f'[{name}]' if ':' in name else name}:{runner.addresses[0][1]}"
