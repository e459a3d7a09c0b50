"""One reader of a topic of answers, shared by every wait."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic

from tidegate.client.feed import AsyncFeed, E
from tidegate.client.link import Link
from tidegate.errors import TidegateError


class Switchboard(Generic[E]):
    def __init__(self, link: Link, topic: str) -> None:
        self._link = link
        self._topic = topic
        self._lines: dict[bytes, list[asyncio.Queue[E | Exception]]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def listen(self, key: str) -> AsyncIterator[Callable[[], Awaitable[E]]]:
        """Gives a function that awaits the key's next event. None after entry is missed."""
        async with self._lock:
            if self._reader is None or self._reader.done():
                # Records that nobody waits for are not even decoded.
                feed = AsyncFeed[E](self._link, self._topic, wanted=self._lines.__contains__)
                self._reader = asyncio.create_task(self._read(await feed.__aenter__()))
                await asyncio.sleep(0)  # A task cancelled before it begins would not close it.
        line: asyncio.Queue[E | Exception] = asyncio.Queue()

        async def following() -> E:
            if isinstance(item := await line.get(), Exception):
                raise item
            return item

        lines = self._lines.setdefault(key.encode(), [])
        lines.append(line)
        try:
            yield following
        finally:
            lines.remove(line)
            if not lines:
                del self._lines[key.encode()]

    async def _read(self, feed: AsyncFeed[E]) -> None:
        failure: Exception = TidegateError("The client was closed during the wait.")
        try:
            async for record in feed:
                for line in self._lines.get((record.key or "").encode(), ()):
                    line.put_nowait(
                        record.event or TidegateError(f"An answer cannot be read: {record.problem}")
                    )
        except Exception as error:  # It is raised in every wait.
            failure = error
        finally:
            self._reader = None
            for lines in self._lines.values():
                for line in lines:
                    line.put_nowait(failure)
            await feed.__aexit__()

    async def close(self) -> None:
        if reader := self._reader:
            reader.cancel()
            await asyncio.wait([reader])
