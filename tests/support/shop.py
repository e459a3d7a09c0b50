"""The example shop on a thread of its own, with faults that a test can switch on.

shop.fail("/refunds", drop_reply=True)           # the next refund commits, and no reply comes
shop.fail("/refunds", status=503, times=3)       # the next three are turned away
shop.fail("/refunds", status=500, commit=True)   # it commits, then answers 500
shop.fail("/shipments/cancel", delay=3)          # it commits, then answers 3 s late
shop.fail("/refunds", drop_reply=True, times=None, rate=0.05)   # one in twenty, seeded
"""

import asyncio
import random
import threading
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from tidegate._support.processes import LOOPBACK, free_port
from tidegate.local.shop import Store, create_app, serving


@dataclass
class Fault:
    path: str
    """The exact path, or a prefix if it ends in `*`."""
    times: int | None = 1
    """None means until `heal()`."""
    rate: float = 1.0
    status: int | None = None
    drop_reply: bool = False
    delay: float = 0
    """Seconds between the effect and the reply."""
    delay_before: float = 0
    """Seconds before the effect."""
    until: threading.Event | None = None
    """Hold the reply until this is set."""
    commit: bool | None = None
    """Whether the effect happens. By default it does, unless there is a `status`."""
    hits: int = 0

    def covers(self, path):
        spent = self.times is not None and self.hits >= self.times
        matches = path.startswith(self.path[:-1]) if self.path[-1] == "*" else path == self.path
        return matches and not spent


@dataclass(frozen=True)
class Seen:
    method: str
    path: str
    headers: dict


class FaultyShop:
    def __init__(self, directory, port=None, *, seed=0):
        self.directory = Path(directory)
        self.port = port or free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.requests = []
        self._faults = []
        self._random = random.Random(seed)
        self._running = ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(portal.wrap_async_context_manager(self._serving()))
            self._running = stack.pop_all()

    def stop(self):
        """Close the port. `start()` opens it again on the same ledger."""
        self._running.close()

    def fail(self, path, **how):
        fault = Fault(path, **how)
        self._faults = [*self._faults, fault]
        return fault

    def heal(self):
        self._faults = []

    def ledger(self, kind=None):
        """Rows as `GET /ledger` gives them. Kinds are refund, cancel_shipment and note."""
        with closing(Store(self.directory)) as store:
            return [row for row in store.ledger() if kind in (None, row["kind"])]

    @asynccontextmanager
    async def _serving(self):
        with closing(Store(self.directory)) as store:
            app = create_app(store, middlewares=[self._misbehave])
            async with serving(app, LOOPBACK, self.port):
                yield

    @web.middleware
    async def _misbehave(self, request, handler):
        self.requests.append(Seen(request.method, request.raw_path, request.headers))
        covering = (fault for fault in self._faults if fault.covers(request.path))
        fault = next((fault for fault in covering if self._random.random() < fault.rate), None)
        if fault is None:
            return await handler(request)
        fault.hits += 1
        await request.read()
        await asyncio.sleep(fault.delay_before)
        commit = fault.status is None if fault.commit is None else fault.commit
        response = await handler(request) if commit else web.Response(status=503)
        await asyncio.sleep(fault.delay)
        while fault.until and not fault.until.is_set():  # noqa: ASYNC110 (set by another thread)
            await asyncio.sleep(0.01)
        if fault.drop_reply and request.transport:
            request.transport.abort()
        return web.Response(status=fault.status) if fault.status else response
