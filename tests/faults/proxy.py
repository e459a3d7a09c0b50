"""A loopback proxy in front of the brokers, which can interfere with one commit request (EndTxn).

| Mishap     | The request | The client |
| delay      | arrives after `seconds` | waits, and times out |
| lost_reply | arrives at once | is cut off before the reply, and sends it again |
| late_copy  | arrives in the middle of the next transaction | is cut off, and sends it again |

It also cuts the connection of any request whose API key is in `cutting`, and leaves the next
request of each key in `losing` unanswered for good. On a severed route nothing passes either way,
and all of it arrives late, as over a network that comes back.
"""

import asyncio
import re
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from anyio.from_thread import start_blocking_portal

from tidegate._support.processes import LOOPBACK, free_port

PRODUCE, LIST_OFFSETS, JOIN_GROUP, HEARTBEAT, END_TXN = 0, 2, 11, 12, 26
# Time for the broker to append the records that went before a late copy.
_APPEND_SECONDS = 0.05


@dataclass(eq=False)
class Mishap:
    """`owner` is how the transactional id starts. A late copy lets `records` batches go first."""

    kind: str
    owner: str
    seconds: float = 0
    records: int = 0
    transactional_id: bytes | None = None
    route: tuple | None = None
    copy: bytes | None = None
    done: bool = False
    answer: int | None = None
    """The broker's error code for a request that the proxy delivered itself."""


class Proxy:
    """`routes` gives each route's target port, and `ports` the proxy's own.

    `asked` collects the route and API key of each request.
    """

    def __init__(self, routes):
        self.ports = {}
        self.asked = set()
        self.cutting, self.losing = set(), set()
        self._routes = routes
        self._severed, self._held_up = set(), set()
        self._mishaps = []
        self._writers = set()
        self._running = ExitStack()

    def __enter__(self):
        portal = self._running.enter_context(start_blocking_portal())
        self._running.enter_context(portal.wrap_async_context_manager(self._serving()))
        return self

    def __exit__(self, *_):
        self._running.close()

    def arm(self, kind, owner, **how):
        mishap = Mishap(kind, owner, **how)
        self._mishaps.append(mishap)
        return mishap

    def disarm(self, mishap):
        self._mishaps.remove(mishap)

    @contextmanager
    def severing(self, routes):
        """Yields the routes on which something has had to wait."""
        self._severed, self._held_up = routes, set()
        try:
            yield self._held_up
        finally:
            self._severed = set()

    @asynccontextmanager
    async def _serving(self):
        servers = []
        for route in self._routes:
            port = next(port for port in iter(free_port, None) if port not in self._routes.values())
            connect, self.ports[route] = partial(self._connect, route), port
            servers.append(await asyncio.start_server(connect, LOOPBACK, port, backlog=512))
        try:
            yield
        finally:
            for server in servers:
                server.close()
            for writer in self._writers:
                writer.transport.abort()

    async def _connect(self, route, requests, client):
        writers = {client}
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                replies, broker = await self._reach_broker(route)
                writers.add(broker)
                self._writers |= writers
                back = asyncio.create_task(self._pass_replies(route, replies, client))
                try:
                    while await self._lets_pass(route, request := await _frame(requests)):
                        broker.write(request)
                        await broker.drain()
                finally:
                    back.cancel()
        finally:
            self._writers -= writers
            for writer in writers:
                writer.close()

    async def _pass_replies(self, route, replies, client):
        with suppress(OSError):
            while data := await replies.read(1 << 18):
                await self._while_severed(route)
                client.write(data)
                await client.drain()
        client.close()

    async def _while_severed(self, route):
        while route in self._severed:
            self._held_up.add(route)
            await asyncio.sleep(0.05)

    async def _reach_broker(self, route):
        try:
            return await asyncio.open_connection(LOOPBACK, self._routes[route])
        except OSError:
            # Clients back off from a refusal, but not from a connection that opens and closes.
            await asyncio.sleep(1)
            raise

    async def _lets_pass(self, route, request):
        """False cuts the connection."""
        await self._while_severed(route)
        api = int.from_bytes(request[4:6])
        self.asked.add((route, api))
        if api in self.losing:
            self.losing.remove(api)
            await asyncio.Event().wait()
        for mishap in list(self._mishaps):
            if api == END_TXN and mishap.transactional_id is None:
                if found := re.search(re.escape(mishap.owner.encode()) + b"[0-9a-f]{32}", request):
                    mishap.transactional_id, mishap.route = found[0], route
                    await self._intercept(mishap, request)
                    return mishap.kind == "delay"
            elif api == PRODUCE and mishap.copy and mishap.transactional_id in request[:256]:
                mishap.records -= 1
                if mishap.records < 0:
                    copy, mishap.copy = mishap.copy, None
                    await asyncio.sleep(_APPEND_SECONDS)
                    await self._deliver(mishap, copy)
        return api not in self.cutting

    async def _intercept(self, mishap, request):
        if mishap.kind == "delay":
            await asyncio.sleep(mishap.seconds)
            mishap.done = True
        elif mishap.kind == "lost_reply":
            await self._deliver(mishap, request)
        else:
            mishap.copy = request

    async def _deliver(self, mishap, request):
        replies, broker = await asyncio.open_connection(LOOPBACK, self._routes[mishap.route])
        try:
            broker.write(request)
            reply = await _frame(replies)
        finally:
            broker.close()
        # Length, correlation id and throttle time come first. Version 3 adds a byte of tags.
        at = 12 + (int.from_bytes(request[6:8]) >= 3)
        mishap.answer, mishap.done = int.from_bytes(reply[at : at + 2], signed=True), True


async def _frame(reader):
    length = await reader.readexactly(4)
    return length + await reader.readexactly(int.from_bytes(length))
