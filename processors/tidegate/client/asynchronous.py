"""The client for asyncio."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from tidegate.client import matching, payloads
from tidegate.client.erasures import Erasures, HistoryFeed
from tidegate.client.errors import WaitTimeoutError
from tidegate.client.feed import AsyncFeed
from tidegate.client.inbox import Inbox
from tidegate.client.link import Link
from tidegate.client.payloads import Token
from tidegate.client.switchboard import Switchboard
from tidegate.events import Approval, Command, CommandResult, Envelope, Result
from tidegate.events.erasure import erased_result
from tidegate.settings import Settings, load_settings

DEFAULT_TIMEOUT = 60.0
_RECENT_OFFSETS = 2_000


class AsyncClient:
    """It connects on first use, and any number of tasks of one event loop may share it.

    Without `settings`, they are loaded as the command line loads them. `token` is for `jwt` mode:
    a token, or a function that gives a current one. A call's own `token` wins over it.
    """

    def __init__(self, settings: Settings | None = None, *, token: Token | None = None) -> None:
        self._link = Link(settings or load_settings())
        self._token = token
        self._results = Switchboard[Result](self._link, "results")
        self._answers = Switchboard[CommandResult](self._link, "command-results")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(self._results.close(), self._answers.close(), self._link.close())

    async def submit(
        self, envelope: Envelope | Mapping[str, Any], *, token: Token | None = None
    ) -> None:
        """Publish a request, and return once Kafka has it."""
        envelope = payloads.checked(Envelope, envelope)
        await self._link.publish("requests", envelope.request_id, envelope, self._headers(token))

    async def request(
        self,
        envelope: Envelope | Mapping[str, Any],
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        until_pending: bool = False,
        on_result: Callable[[Result], object] | None = None,
        token: Token | None = None,
    ) -> Result:
        """Publish a request, and wait for its final result or a `conflict`.

        A retry gives the original's result. With `until_pending`, a wait for a person ends this
        one too. `on_result` sees every result on the way, `duplicate` among them.
        """
        submission = matching.Submission(payloads.checked(Envelope, envelope), payloads.new_id())
        marked, headers = submission.envelope, self._headers(token)
        async with self._results.listen(marked.request_id) as following:
            await self._link.publish("requests", marked.request_id, marked, headers)
            give_up = _in(timeout)
            while not (submission.latest and matching.ends_wait(submission.latest, until_pending)):
                try:
                    async with asyncio.timeout_at(give_up):
                        heard = await following()
                except TimeoutError:
                    raise _no_result(marked, submission.latest, timeout) from None
                if (result := submission.take(heard)) and on_result:
                    on_result(result)
            return submission.latest

    async def status(
        self, request_id: str, principal_id: str, tenant: str | None = None, *, wait: float = 0
    ) -> Result | None:
        """A request's latest result, or None. It publishes nothing, and reads one partition.

        If that result is not final, it waits up to `wait` seconds for one that is.
        """
        erasures = Erasures()
        await erasures.read(self._link)
        latest: Result | None = None

        def note(result: Result | None) -> None:
            nonlocal latest
            theirs = result and (result.tenant, result.principal_id) == (tenant, principal_id)
            if result and theirs and result.status != "conflict":
                latest = matching.unmarked(result.original or result)

        # Most questions are about recent requests, and those need only the end of the partition.
        for last in (_RECENT_OFFSETS, None):
            feed = AsyncFeed[Result](
                self._link, "results", from_start=True, last=last, key=request_id
            )
            async with feed:
                while batch := await feed.catch_up():
                    for record in batch:
                        note(record.event)
                if latest or last is None:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(wait):
                            while not (latest and latest.final):
                                note((await anext(feed)).event)
                    break
        return erased_result(latest) if latest and erasures.covers(latest) else latest

    async def command(
        self,
        command: Command | Mapping[str, Any],
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        token: Token | None = None,
    ) -> CommandResult:
        """Publish a command, and wait for its answer. A mapping may leave out `command_id`."""
        if isinstance(command, Mapping):
            command = {"command_id": payloads.new_id(), **command}
        sent, headers = payloads.checked(Command, command), self._headers(token)
        async with self._answers.listen(sent.command_id) as following:
            await self._link.publish("commands", sent.command_id, sent, headers)
            try:
                async with asyncio.timeout(timeout):
                    while not matching.answers(sent, answer := await following()):
                        pass
            except TimeoutError:
                raise WaitTimeoutError(
                    f"Command {sent.command_id!r} had no answer in {timeout:g} s. It is published "
                    "and may yet be carried out. Check that `tidegate run` is running."
                ) from None
            return answer

    def follow(
        self, topic: str, *, from_start: bool = False, until_end: bool = False
    ) -> AsyncFeed[Any]:
        """Read a topic, named without its prefix. `until_end` reads what it holds, and stops."""
        if topic in ("results", "approvals") and (from_start or until_end):
            return HistoryFeed(self._link, topic, until_end=until_end)
        return AsyncFeed(self._link, topic, from_start=from_start, until_end=until_end)

    def results(self, *, from_start: bool = False, until_end: bool = False) -> AsyncFeed[Result]:
        return self.follow("results", from_start=from_start, until_end=until_end)

    def approvals(self, *, from_start: bool = True, until_end: bool = False) -> AsyncFeed[Approval]:
        """A record with no event and no problem says that the approval in its key is forgotten."""
        return self.follow("approvals", from_start=from_start, until_end=until_end)

    async def inbox(self) -> list[Approval]:
        """All that waits for a person now, in the order of `Inbox.pending`."""
        inbox = Inbox()
        async with AsyncFeed[Approval](self._link, "approvals", until_end=True) as feed:
            async for record in feed:
                inbox.apply(record)
        return inbox.pending()

    def _headers(self, token: Token | None) -> dict[str, bytes]:
        return payloads.headers(self._token if token is None else token)


def _in(seconds: float | None) -> float | None:
    return None if seconds is None else asyncio.get_running_loop().time() + seconds


def _no_result(envelope: Envelope, last: Result | None, timeout: float | None) -> WaitTimeoutError:
    if last is None:
        state = "Check that `tidegate run` is running, and that its tool is not paused."
    else:
        state = f"Its status is {last.status}."
    return WaitTimeoutError(
        f"Request {envelope.request_id!r} had no final result in {timeout:g} s. {state} It is "
        "published and may yet run: to go on waiting, send it again under the same id.",
        last,
    )
