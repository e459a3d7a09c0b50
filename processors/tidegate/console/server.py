"""Starting and stopping the web application, as `tidegate console` and `tidegate serve` do."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from tidegate.console.board import Board
from tidegate.console.guard import Guard
from tidegate.console.routes import Routes
from tidegate.events import Principal
from tidegate.serve.app import create_app
from tidegate.serve.backend import Backend
from tidegate.serve.callers import Door, Picker, Tokens
from tidegate.serve.entrance import Entrance
from tidegate.serve.hosting import bind, listening
from tidegate.serve.mcp_http import McpEndpoint
from tidegate.settings import Settings

# A short history is read before the first call. A long one goes on loading behind the calls.
_LOADING_SECONDS = 10


def serve(
    settings: Settings,
    *,
    port: int | None = None,
    host: str | None = None,
    demo_principals: Sequence[Principal] | None = None,
) -> AbstractAsyncContextManager[str]:
    """Serve the console for the length of the block, and give its URL. Port 0 takes a free one.

    With `demo_principals`, whoever reaches it may act as any of them, and may send requests.
    """
    address = (host or settings.console.host, settings.console.port if port is None else port)
    return _serving(settings, address, demo_principals, api=False, console=True)


def serve_api(
    settings: Settings, *, port: int | None = None, host: str | None = None, console: bool = True
) -> AbstractAsyncContextManager[str]:
    """Serve the HTTP API, MCP and the console for the length of the block, and give the URL."""
    address = (host or settings.serve.host, settings.serve.port if port is None else port)
    return _serving(settings, address, None, api=True, console=console)


@asynccontextmanager
async def _serving(
    settings: Settings,
    address: tuple[str, int],
    demo_principals: Sequence[Principal] | None,
    *,
    api: bool,
    console: bool,
) -> AsyncIterator[str]:
    door: Door = (
        Tokens(settings, for_programs=api)
        if demo_principals is None
        else Picker(settings, demo_principals)
    )
    # The console alone has an approver's rights on Kafka, and those do not include requests.
    takes_requests = api or demo_principals is not None
    topics = ["approvals", "command-results"]
    topics += ["results"] * takes_requests + ["admitted"] * api
    backend = Backend(settings, topics)
    watch = backend.policy.watch  # A broken policy must stop the start, and not a call.
    entrance = Entrance(backend, door)
    routes = Routes(backend, door, Board(settings.console)) if console else None
    checks = [lambda: routes.reader.problem] if routes else []
    app = create_app(entrance, takes_requests=takes_requests, checks=checks)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(bind(*address))
        stack.enter_context(watch.running())
        await stack.enter_async_context(backend.running())
        if routes:
            app.include_router(routes.router(), include_in_schema=False)
            app.add_middleware(Guard, settings.console.origins, public_api=api)
            await stack.enter_async_context(routes.reader.running())
        if takes_requests:
            await stack.enter_async_context(McpEndpoint(entrance).mounted(app))
        url = await stack.enter_async_context(listening(app, listener))
        stack.callback(backend.end_waits)
        async with backend.patience(_LOADING_SECONDS):
            await backend.follower.loaded.wait()
        yield url
