"""A loopback proxy in front of the broker, which can interfere with one commit request (EndTxn).

| Mishap     | The request | The client |
| delay      | arrives after `seconds` | waits, and times out |
| lost_reply | arrives at once | is cut off before the reply, and sends it again |
| late_copy  | arrives in the middle of the next transaction | is cut off, and sends it again |

It also cuts the connection of any request whose API key is in `cutting`.
"""

import asyncio
import re
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from anyio.from_thread import start_blocking_portal

from tidegate._support.processes import LOOPBACK, free_port

PRODUCE, LIST_OFFSETS, END_TXN = 0, 2, 26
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
    copy: bytes | None = None
    done: bool = False
    answer: int | None = None
    """The broker's error code for a request that the proxy delivered itself."""


class Proxy:
    def __init__(self, broker_port):
        self.port = free_port()
        self.cutting = set()
        self._broker_port = broker_port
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

    @asynccontextmanager
    async def _serving(self):
        server = await asyncio.start_server(self._connect, LOOPBACK, self.port, backlog=512)
        try:
            yield
        finally:
            server.close()
            for writer in self._writers:
                writer.transport.abort()

    async def _connect(self, requests, client):
        writers = {client}
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                replies, broker = await self._reach_broker()
                writers.add(broker)
                self._writers |= writers
                back = asyncio.create_task(_pass_replies(replies, client))
                try:
                    while await self._lets_pass(request := await _frame(requests)):
                        broker.write(request)
                        await broker.drain()
                finally:
                    back.cancel()
        finally:
            self._writers -= writers
            for writer in writers:
                writer.close()

    async def _reach_broker(self):
        try:
            return await asyncio.open_connection(LOOPBACK, self._broker_port)
        except OSError:
            # Clients back off from a refusal, but not from a connection that opens and closes.
            await asyncio.sleep(1)
            raise

    async def _lets_pass(self, request):
        """False cuts the connection."""
        api = int.from_bytes(request[4:6])
        for mishap in list(self._mishaps):
            if api == END_TXN and mishap.transactional_id is None:
                if found := re.search(re.escape(mishap.owner.encode()) + b"[0-9a-f]{32}", request):
                    mishap.transactional_id = found[0]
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
        replies, broker = await asyncio.open_connection(LOOPBACK, self._broker_port)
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


async def _pass_replies(replies, client):
    with suppress(OSError):
        while data := await replies.read(1 << 18):
            client.write(data)
            await client.drain()
    client.close()
