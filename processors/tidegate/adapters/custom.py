"""Users' adapters: found by entry point, and held to the deadline whatever they do."""

import asyncio
from collections.abc import Coroutine
from copy import deepcopy
from importlib.metadata import entry_points
from typing import Any

from tidegate.adapters.protocol import Adapter, AskingAdapter, Call, Reply
from tidegate.core.desk.adapters import Custom
from tidegate.errors import InputError

ENTRY_POINT_GROUP = "tidegate.adapters"


def load(settings: Custom) -> Adapter:
    """The entry point is a callable, such as a class, that takes the options as keywords."""
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if settings.name not in installed.names:
        raise InputError(
            f"no installed package has an adapter named {settings.name!r} in the entry point "
            f"group {ENTRY_POINT_GROUP} (found: {', '.join(sorted(installed.names)) or 'none'})"
        )
    try:
        adapter = installed[settings.name].load()(**settings.options)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"the adapter {settings.name!r} could not be made: {error}") from error
    if not isinstance(adapter, Adapter):
        raise InputError(f"the adapter {settings.name!r} needs the methods send and aclose")
    return adapter


class Supervised:
    """Runs each call as a task of its own, which is left behind if it ignores cancellation."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._tasks: set[asyncio.Task[Reply]] = set()

    async def send(self, call: Call) -> Reply:
        # A retry must send what was authorized, whatever this attempt does to its arguments.
        call.arguments = deepcopy(call.arguments)
        return await self._supervise(self._adapter.send(call))

    async def ask(self, call: Call) -> Reply:
        if not isinstance(self._adapter, AskingAdapter):
            return Reply("unknown", error="the adapter has no method ask")
        return await self._supervise(self._adapter.ask(call))

    async def aclose(self) -> None:
        await self._adapter.aclose()

    async def _supervise(self, work: Coroutine[Any, Any, Reply]) -> Reply:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled() or not isinstance(reply := task.result(), Reply):
            return Reply("unknown", error="the adapter returned no Reply")
        return reply

    def _forget(self, task: asyncio.Task[Reply]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Or asyncio would log its text, which may quote the arguments.
