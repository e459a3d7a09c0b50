"""Deadlines that pass when the test says so, however slow the machine is.

Give the code under test a long timeout, and let `timed_out` run it out.
"""

import asyncio
import time
from types import SimpleNamespace

LONG = 60


async def timed_out(work, once):
    """The result of `work`, whose event loop leaps `LONG` seconds ahead when `once()` holds."""
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
    while not (once() or task.done()):  # noqa: ASYNC110 (other threads set these)
        await asyncio.sleep(0.005)
    before = loop.time
    loop.time = lambda: before() + LONG
    return await task


def too_late_to_send(monkeypatch, once):
    """To an adapter, every `send_by` has passed from when `once()` holds."""
    clock = SimpleNamespace(time=lambda: time.time() + (2 * LONG if once() else 0))
    monkeypatch.setattr("tidegate.adapters.protocol.time", clock)
