"""The client for code without an event loop: `AsyncClient`, on a thread of its own."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Generic, Self, TypeVar

from tidegate.client.asynchronous import DEFAULT_TIMEOUT, AsyncClient
from tidegate.client.feed import AsyncFeed, E, Record
from tidegate.client.payloads import Token
from tidegate.errors import TidegateError
from tidegate.events import Approval, Command, CommandResult, Envelope, Result
from tidegate.settings import Settings

T = TypeVar("T")


class _Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="tidegate-client", daemon=True
        )
        self._thread.start()

    @property
    def stopped(self) -> bool:
        return self._loop.is_closed()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self.stopped or threading.current_thread() is self._thread:
            work.close()
            raise TidegateError("The client is closed, or was called from its own callback.")
        # The task inherits this thread's context, and with it the current span.
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def stop(self) -> None:
        self.run(_cancel_other_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _cancel_other_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class Feed(Generic[E]):
    """`AsyncFeed`, for `with` and `for`."""

    def __init__(self, loop: _Loop, feed: AsyncFeed[E]) -> None:
        self._loop = loop
        self._feed = feed

    def __enter__(self) -> Self:
        self._loop.run(self._feed.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        if not self._loop.stopped:
            self._loop.run(self._feed.__aexit__())

    @property
    def caught_up(self) -> bool:
        return self._feed.caught_up

    def catch_up(self) -> list[Record[E]]:
        return self._loop.run(self._feed.catch_up())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Record[E]:
        try:
            return self._loop.run(self._feed.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


class Client:
    """It has the methods of `AsyncClient`, and any number of threads may share it.

    `on_result` and a `token` function run on the client's thread, and must not call the client.
    """

    def __init__(self, settings: Settings | None = None, *, token: Token | None = None) -> None:
        self._client = AsyncClient(settings, token=token)
        self._loop = _Loop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.stopped:
            self._loop.run(self._client.close())
            self._loop.stop()

    def submit(self, envelope: Envelope | Mapping[str, Any], *, token: Token | None = None) -> None:
        self._loop.run(self._client.submit(envelope, token=token))

    def request(
        self,
        envelope: Envelope | Mapping[str, Any],
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        until_pending: bool = False,
        on_result: Callable[[Result], object] | None = None,
        token: Token | None = None,
    ) -> Result:
        return self._loop.run(
            self._client.request(
                envelope,
                timeout=timeout,
                until_pending=until_pending,
                on_result=on_result,
                token=token,
            )
        )

    def status(
        self, request_id: str, principal_id: str, tenant: str | None = None, *, wait: float = 0
    ) -> Result | None:
        return self._loop.run(self._client.status(request_id, principal_id, tenant, wait=wait))

    def command(
        self,
        command: Command | Mapping[str, Any],
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        token: Token | None = None,
    ) -> CommandResult:
        return self._loop.run(self._client.command(command, timeout=timeout, token=token))

    def follow(self, topic: str, *, from_start: bool = False, until_end: bool = False) -> Feed[Any]:
        feed = self._client.follow(topic, from_start=from_start, until_end=until_end)
        return Feed(self._loop, feed)

    def results(self, *, from_start: bool = False, until_end: bool = False) -> Feed[Result]:
        return self.follow("results", from_start=from_start, until_end=until_end)

    def approvals(self, *, from_start: bool = True, until_end: bool = False) -> Feed[Approval]:
        return self.follow("approvals", from_start=from_start, until_end=until_end)

    def inbox(self) -> list[Approval]:
        return self._loop.run(self._client.inbox())
